//! Reads the kernel state whose form depends on the processor architecture.
//!
//! The rest of the probes use only these functions, and the register fields that
//! [`profiler_common::layout`] gives neutral names.

#[cfg(bpf_target_arch = "x86_64")]
mod x86_64;

#[cfg(bpf_target_arch = "x86_64")]
pub use self::x86_64::{
    IRQ_WORK_VECTOR, MAX_KERNEL_STACK_BYTES, callers_stack_pointer, entered_by_syscall,
    interrupted_kernel, interrupted_syscall_return, is_in_compat_call, is_static,
    is_syscall_unfinished,
};
