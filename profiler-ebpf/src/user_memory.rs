//! The only reads of a traced process's memory.
//!
//! On some kernels such a read can hang the machine, so each one here first checks that the loader
//! has allowed it. `clippy.toml` forbids the helpers everywhere else.
#![expect(clippy::disallowed_methods, reason = "each call is behind `is_allowed`")]

use aya_ebpf::helpers::{bpf_probe_read_user, generated};
use profiler_common::stack::PAGE;

use crate::config::config;

/// The verifier knows the answer, and removes the reads if it is no.
#[inline(always)]
fn is_allowed() -> bool {
    config!(reads_user_memory) != 0
}

/// `None` if reads are not allowed, or if the page is not in memory, as in a new child that has not
/// touched it. `T` must be integers.
#[inline(always)]
pub fn read<T>(address: u64) -> Option<T> {
    if !is_allowed() {
        return None;
    }
    // SAFETY: the helper checks the address, and any bytes are a `T`.
    unsafe { bpf_probe_read_user(address as *const T).ok() }
}

/// Returns 1 if the page was copied, and 0 if not. A branch on that would double the verifier's work
/// with each page.
///
/// # Safety
///
/// `to` must have room for a page.
#[inline(always)]
pub unsafe fn copy_page(to: *mut [u8; PAGE], from: u64) -> u64 {
    if !is_allowed() {
        return 0;
    }
    // SAFETY: the caller gives the room, and the helper checks the address.
    let error = unsafe { generated::bpf_probe_read_user(to.cast(), PAGE as u32, from as *const _) };
    !error as u64 >> 63
}
