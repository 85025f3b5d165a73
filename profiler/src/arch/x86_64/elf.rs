//! The facts about ELF files that are specific to x86-64.

use profiler_common::stack::PAGE;

/// The type of the relocation that makes the dynamic linker add the load address to a pointer.
pub const RELATIVE_RELOCATION: u32 = object::elf::R_X86_64_RELATIVE;

/// An upper bound, in bytes, on the size of the vDSO that the kernel maps into each process.
pub const MAX_VDSO_BYTES: u64 = 4 * PAGE as u64;
