//! The second stage of stack processing: from code addresses to function names.
//!
//! `symbolizer` builds and sums the stacks. It gets kernel names from `kernel`, the names of JIT code
//! from `perf_map`, and all other names from `symbols`, which searches the `dwarf` and each
//! `symbol_table` that `symbol_file` loads. `remedies` tells the user how to get the names that are missing.

mod debug_files;
mod debuginfod;
mod debuginfod_urls;
mod dwarf;
mod dwarf_units;
mod kernel;
mod kernel_activity;
mod names;
mod perf_map;
mod remedies;
mod symbol_file;
mod symbol_table;
mod symbolizer;
mod symbols;
mod variables;

pub use self::{
    kernel::{KernelSymbols, is_probe_frame},
    symbolizer::{Labels, Symbolized, Symbolizer},
    variables::variable_at,
};
