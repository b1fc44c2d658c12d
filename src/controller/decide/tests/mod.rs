//! `decide` and the real loop, against a small model of Git, a cloud and the database.
//!
//! A history is a script. A reconciliation follows each `;` and the end, and `,` joins events
//! without one. [`World::happen`](world::World::happen) lists the events.

mod cloud;
mod database;
mod executor;
mod invariants;
mod rules;
mod runner;
mod simulation;
mod world;
