//! Runs the real binary on a real kernel, against answers that come from outside it.
//!
//! All of these need root, so plain `cargo test` ignores them; `cargo xtask test` runs them. Those
//! in a module `guest`, `stress` or `irreversible` trace or change the whole machine, and run only inside QEMU.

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
mod watch;
mod watch_fleet;
mod watch_history;
