//! Aplomb keeps infrastructure true to the `.tf` files in Git.
//!
//! The product is the `aplomb` binary. `docs/architecture.md` describes the parts.

mod lang;
mod settings;
mod source;
mod store;
mod value;
