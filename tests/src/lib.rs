//! What the kernel tests, the benchmark and the demo share.

pub mod postgres;
pub mod process;
pub mod watch;
