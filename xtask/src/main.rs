//! Everything that building, testing and measuring the profiler needs beyond cargo.

mod bench;
mod boots;
mod demo;
mod dist;
mod ebpf;
mod guest;
mod kernel_tests;
mod lint;
mod packages;
mod recordings;
mod run;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Each task installs what it needs, and says so.")]
enum Task {
    /// Profile a backend of a throwaway PostgreSQL under pgbench
    Demo,
    /// Run the gate: the tests that need no kernel, then counts and invariants on the host and in QEMU guests
    Test(test::Options),
    /// Stage each finding again, and replace the recordings that the tests replay
    Recordings,
    /// Capture whole guests under stress-ng and CPU hotplug, on three kernels
    Stress,
    /// Build a static tarball and a .deb in target/dist
    Dist,
    /// Run a shell script as root in a QEMU guest that sees this machine's files
    Guest { kernel: guest::Series, script: String },
    /// Check formatting, lints and scripts
    Lint,
    /// Compile the probes into the committed object
    Ebpf,
    /// Measure the cost beside other tools, and fail if a target is missed
    Bench(bench::Options),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test(options) => test::run(&options),
        Task::Recordings => recordings::update(),
        Task::Guest { kernel, script } => guest::run(kernel, "", &script).map(drop),
        Task::Stress => test::stress(),
        Task::Dist => dist::build_static().and_then(|binary| dist::pack(&binary)).map(drop),
        Task::Lint => lint::run(),
        Task::Ebpf => ebpf::update(),
        Task::Bench(options) => bench::run(&options),
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    u8::from(result.is_err()).into()
}
