//! Single sign-on, and approvals that take several people.

mod approvals;
mod in_a_browser;
mod wrong_answers;
