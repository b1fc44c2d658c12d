//! Tests of the real binary, with real providers and servers.

mod one_shot;
