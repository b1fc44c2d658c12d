//! Tests of the real binary, with real providers and servers.

// Clippy allows this in tests, but not in their support code.
#![allow(clippy::unwrap_used)]

mod daemon;
mod deploy;
mod layers;
mod manual;
mod modules;
mod one_shot;
mod parity;
mod registry;
