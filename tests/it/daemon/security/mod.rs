//! The promises of `docs/security.md`.

mod keys;
mod marker;
mod tls;
