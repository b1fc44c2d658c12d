//! Tests of the real binary, with real providers and servers.

mod layers;
mod one_shot;
