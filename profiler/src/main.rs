//! An eBPF profiler that shows where a Linux server's system time goes.
//!
//! `docs/architecture.md` describes the modules and the one direction in which they depend on each
//! other.
#![cfg_attr(not(test), warn(clippy::expect_used, clippy::panic, clippy::unwrap_used))]
// `println!` panics when its reader has gone.
#![cfg_attr(not(test), warn(clippy::print_stderr, clippy::print_stdout))]

mod capture;
mod cli;
#[cfg(test)]
mod fuzz;
mod machine;
mod postgres;
mod profile;
mod recorder;
mod render;
mod report;
mod stacks;
mod watch;

fn main() -> std::process::ExitCode {
    machine::keep_to_built_in_name_services();
    cli::run()
}
