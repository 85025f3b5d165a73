//! The context that the kernel passes to a task iterator, and the output through which it reports.

use aya_ebpf::helpers::{bpf_seq_write, bpf_snprintf};
use profiler_common::sampler::NAME_BYTES;

use crate::kernel::{Object, Task};

/// The kernel's format for the name of the function or variable that holds an address.
#[unsafe(link_section = ".rodata")]
static SYMBOL_FORMAT: [u8; 4] = *b"%ps\0";

/// `struct bpf_iter__task`, whose layout is part of the kernel's interface to iterators.
#[repr(C)]
pub struct Context {
    meta: *const Meta,
    task: *mut u8,
}

/// The start of `struct bpf_iter_meta`.
#[repr(C)]
struct Meta {
    seq: *mut u8,
}

impl Context {
    /// The task that is being visited, or `None` in the call that ends a pass.
    #[inline(always)]
    pub fn task(&self) -> Option<Task> {
        Object::new(self.task).map(Task)
    }

    /// Sends the name of a kernel address. Asking the kernel for the few names that are needed saves the time
    /// and the memory that all of `/proc/kallsyms` takes.
    #[inline(never)]
    pub fn write_name(&self, mut address: u64) {
        let mut name = [0_u64; NAME_BYTES / 8];
        let (to, format) = (name.as_mut_ptr().cast(), SYMBOL_FORMAT.as_ptr().cast());
        // SAFETY: the verifier checks the format, and that both lengths lie inside their variables.
        unsafe { bpf_snprintf(to, NAME_BYTES as u32, format, &raw mut address, 8) };
        self.write(&name, NAME_BYTES);
    }

    /// Sends the first bytes of a value to the reader of the iterator.
    #[inline(always)]
    pub fn write<T>(&self, value: &T, bytes: usize) {
        // SAFETY: the kernel gives a task iterator a valid `meta` pointer, and the verifier checks
        // that the bytes can be read.
        unsafe { bpf_seq_write((*self.meta).seq.cast(), (&raw const *value).cast(), bytes as u32) };
    }
}
