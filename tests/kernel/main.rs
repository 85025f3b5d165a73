//! Runs the real binary on a real kernel, against answers that come from outside it.
//!
//! All of these need root, so plain `cargo test` ignores them. The reason in each `#[ignore]` is the
//! command that runs the test, and where: on the host, in the QEMU guests, or in both.
//! CONTRIBUTING.md says how to choose.

mod commands;
mod compaction;
mod counting;
mod diagnosis;
mod edges;
mod faults;
mod futex;
mod graph;
mod guest;
mod harness;
mod interrupts;
mod irreversible;
mod ledger;
mod obstacles;
mod outputs;
mod overwrites;
mod peers;
mod pictures;
mod postgres;
mod postgres_findings;
mod production;
mod recordings;
mod stacks;
mod stress;
mod symbols;
mod targets;
mod user_memory;
mod watch;
mod watch_fleet;
mod watch_history;
