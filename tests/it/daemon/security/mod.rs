//! The promises of `docs/security.md`.

mod hidden;
mod keys;
mod marker;
mod sandbox;
mod tls;
mod tools;
