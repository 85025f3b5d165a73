//! The context that the kernel passes to a task iterator, and the output through which it reports.

use aya_ebpf::helpers::bpf_seq_write;

use crate::kernel::{Object, Task};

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

    /// Sends the first bytes of a value to the reader of the iterator.
    #[inline(always)]
    pub fn write<T>(&self, value: &T, bytes: usize) {
        // SAFETY: the kernel gives a task iterator a valid `meta` pointer, and the verifier checks
        // that the bytes can be read.
        unsafe { bpf_seq_write((*self.meta).seq.cast(), (&raw const *value).cast(), bytes as u32) };
    }
}
