//! The limits on the memory that stack processing takes, whatever programs are traced.
//!
//! No part of a binary is copied or mapped unless it is compressed. What stays in memory is indexes
//! and caches, and each kind has its limit here. `docs/flamegraphs.md` lists them for users, and the
//! `binaries` part of the benchmark checks their sum against the whole profiler's memory.

/// The limits, in bytes. A cache that is full drops entries, which costs only time. The other limits
/// cost names or frames when they are reached, and the output says so.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The indexes of symbol tables, at 8 bytes for each function, and decompressed MiniDebugInfo.
    pub symbol_tables: usize,
    /// The indexes of DWARF's compilation units, and decompressed DWARF sections.
    pub dwarf: usize,
    /// The indexes of the unwind tables of binaries that have no `.eh_frame_hdr`.
    pub unwind_indexes: usize,
    /// The indexes of JIT compilers' perf maps.
    pub perf_maps: usize,
    /// The cache of single functions' unwind tables.
    pub unwind_cache: usize,
    /// Each of the two caches of parsed DWARF: abbreviations, and the functions of compilation units.
    pub dwarf_cache: usize,
    /// The cache of the frames at each address.
    pub frame_cache: usize,
    /// The cache of processes' mappings.
    pub address_spaces: usize,
    /// The samples that wait for the symbolizer.
    pub backlog: usize,
    /// The distinct stacks and names of one recording.
    pub stacks: usize,
}

impl Limits {
    /// The limits of `watch`, which stays running beside a server.
    pub const CONTINUOUS: Self = Self::in_units_of(1_000_000);
    /// The limits of every other command.
    pub const SINGLE_CAPTURE: Self = Self { stacks: 64_000_000, ..Self::in_units_of(4_000_000) };

    const fn in_units_of(bytes: usize) -> Self {
        Self {
            symbol_tables: 16 * bytes,
            dwarf: 12 * bytes,
            unwind_indexes: 4 * bytes,
            perf_maps: 4 * bytes,
            unwind_cache: 5 * bytes,
            dwarf_cache: 2 * bytes,
            frame_cache: 4 * bytes,
            address_spaces: 8 * bytes,
            backlog: 3 * bytes,
            stacks: 8 * bytes,
        }
    }
}
