//! The manual and the examples stay true.

mod examples;
pub mod guide;
mod guides;
mod links;
