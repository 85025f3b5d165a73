//! The declarations of the collectors, with one file for each probe module in `profiler-ebpf`.
//!
//! To add a collector, write its file here with a constant `ALL` that lists its [`Collector`], and add
//! the file's name to `register!` below. Commands, recordings and outputs find it from there.
//!
//! `cargo fmt` does not see modules that a macro declares, so format these files by running
//! `rustfmt --edition 2024 profiler/src/collectors/*.rs`.

use crate::capture::Collector;

macro_rules! register {
    ($($module:ident,)*) => {
        $(pub mod $module;)*

        /// Every collector (set of probes) that is not specific to an application, in the order in
        /// which they are attached.
        pub fn all() -> Vec<&'static Collector> {
            [$($module::ALL),*].concat()
        }
    };
}

register! {
    interrupts,
    scheduler,
    syscalls,
    futex,
    faults,
    stalls,
    dirty_throttling,
    disk,
    sync_waits,
    locks,
    net,
    shootdowns,
    funcs,
    stacks,
    waits,
}
