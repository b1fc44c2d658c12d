//! The dashboard and the event stream.

mod access;
mod events;
mod in_a_browser;
mod statements;
mod trouble;
