//! The manual and the examples stay true.

mod examples;
mod links;
