//! The x86-64 implementation of the `arch` interface, with one file per topic.

pub mod emulator;
