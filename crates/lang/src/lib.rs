//! Values, the language, modules and state. Nothing here starts a process or uses the network.
//!
//! It is a part of the `aplomb` binary, and promises no stable interface.

pub mod lang;
pub mod module;
#[cfg(test)]
mod round_trips;
pub mod state;
pub mod value;
