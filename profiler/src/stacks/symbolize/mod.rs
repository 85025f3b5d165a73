//! The second stage of stack processing: from code addresses to function names.
//!
//! `symbolizer` builds and sums the stacks. It gets kernel names from `kernel`, the names of JIT code
//! from `perf_map`, and all other names from `symbols`, which reads a private `symbol_file` for each
//! binary and debug file. `remedies` tells the user how to get the names that are missing.

mod budget;
mod debug_files;
mod debuginfod;
mod dwarf_depth;
mod kernel;
mod kernel_activity;
mod memory_file;
mod perf_map;
mod remedies;
mod sections;
mod symbol_file;
mod symbolizer;
mod symbols;

pub use self::symbolizer::{Labels, Symbolized, Symbolizer};
