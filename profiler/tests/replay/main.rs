//! Tests the findings, `diff` and every output on recordings of real runs. Nothing here needs root.
//!
//! `cargo xtask recordings` regenerates the files in `recordings/`. After a change that is meant to
//! alter an output, run `INSTA_UPDATE=always cargo test --test replay`, and read `git diff`.

mod cases;
mod diffs;
mod estimates;
mod explanations;
mod findings;
mod harness;
mod outputs;
mod pprof;
mod privacy;
mod waits;
