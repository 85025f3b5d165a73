//! An eBPF profiler that shows where a Linux server's system time goes.
//!
//! `docs/architecture.md` describes the modules and the one direction in which they depend on each
//! other. The library exists for the binary and its tests, and is not a public interface.
#![doc(hidden)]
#![cfg_attr(not(test), warn(clippy::expect_used, clippy::panic, clippy::unwrap_used))]
// `println!` panics if the reader of standard output has exited, so output goes through `cli/console.rs`.
#![cfg_attr(not(test), warn(clippy::print_stderr, clippy::print_stdout))]

pub mod analysis;
mod arch;
mod capture;
mod cli;
mod collectors;
pub mod diff;
pub mod document;
pub mod explain;
#[cfg(test)]
mod fuzz;
mod machine;
pub mod model;
mod postgres;
mod presets;
pub mod query;
mod recorder;
pub mod registry;
pub mod render;
pub mod report;
mod sampling;
mod stacks;
mod top;
pub mod view;
mod watch;
mod words;

pub use self::watch::history;

/// Runs the command that this process's arguments name.
pub fn run() -> std::process::ExitCode {
    cli::run()
}
