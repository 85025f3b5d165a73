//! What the kernel tests, the benchmark and the demo share.

pub mod postgres;
pub mod process;
pub mod watch;

/// Names a folder in which the tests of findings save their captures.
pub const RECORDINGS: &str = "PROFILER_RECORDINGS";
