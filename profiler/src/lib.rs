//! An eBPF profiler that shows where a Linux server's system time goes.
//!
//! `docs/architecture.md` describes the modules and the one direction in which they depend on each
//! other. The library exists for the binary and its tests, and is no public interface.
#![doc(hidden)]
#![cfg_attr(not(test), warn(clippy::expect_used, clippy::panic, clippy::unwrap_used))]
// `println!` panics when its reader has gone.
#![cfg_attr(not(test), warn(clippy::print_stderr, clippy::print_stdout))]

mod arch;
mod capture;
mod cli;
mod collectors;
#[cfg(test)]
mod fuzz;
mod machine;
pub mod model;
mod postgres;
mod presets;
mod recorder;
pub mod registry;
pub mod render;
pub mod report;
mod stacks;
mod watch;

/// Runs the command that the arguments of this process give.
pub fn run() -> std::process::ExitCode {
    cli::run()
}
