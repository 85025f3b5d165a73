//! Access to the control block: memory shared with the profiler, which says whether the capture is open
//! and counts what the probes lose.

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    btf_maps::Array,
    helpers::{bpf_get_current_pid_tgid, bpf_ktime_get_ns},
};
use profiler_common::{
    config::PLACEHOLDER,
    control::{Control, Loss},
};

use crate::{atomic, global::global};

/// An array that the profiler maps into its own memory. The loader sets the real length.
pub type SharedArray<T> = Array<T, 1, { BPF_F_MMAPABLE as usize }>;

#[inline(always)]
pub fn entry<T>(array: &SharedArray<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: the pointer is to a value in a BPF array map, and the kernel frees the map only after
    // every program that uses it.
    array.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}

/// The address of the memory that starts with the control block. The loader makes this one instruction refer
/// to the map's only element, which spares every event a lookup.
#[inline(always)]
pub fn address() -> *mut u8 {
    let address;
    // SAFETY: the instruction only sets a register.
    unsafe {
        core::arch::asm!(
            "{} = {} ll",
            out(reg) address,
            const PLACEHOLDER,
            options(nomem, nostack, preserves_flags),
        );
    }
    address
}

#[inline(always)]
pub fn get() -> &'static mut Control {
    // SAFETY: the address is that of a value in a BPF array map, and the kernel frees the map only after
    // every program that uses it.
    unsafe { &mut *address().cast() }
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: this BPF helper only reads the clock, and takes no pointer.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn is_open(control: &Control) -> bool {
    atomic::load(&control.start_ns) != u64::MAX && atomic::load(&control.end_ns) == u64::MAX
}

/// Whether the capture is open, and was already at `since_ns`.
#[inline(always)]
pub fn is_open_since(control: &Control, since_ns: u64) -> bool {
    since_ns >= atomic::load(&control.open_since_ns)
}

/// Counts a lost event, unless it occurs before the capture's start or after its end.
#[inline(always)]
pub fn lose_if_open(loss: Loss) {
    if is_open(get()) {
        lose(loss);
    }
}

#[inline(always)]
pub fn lose(loss: Loss) {
    count_loss(loss as u32);
}

global! {
    /// Counts a lost event, and notes the thread of the first for `-v`. Nearly every program includes
    /// this function, and one log message here would add 300 instructions to the load of each.
    fn count_loss(; loss: u32) {
        let Some(lost) = get().lost.get_mut(loss as usize) else {
            return;
        };
        // The profiler counts the events lost to a full table from the `OVERFLOW` map, so CPUs need not
        // contend for this counter after the first.
        let is_needless = loss == Loss::TableFull as u32 && atomic::load(&lost.count) != 0;
        if !is_needless && atomic::add(&mut lost.count, 1) == 0 {
            atomic::store(&mut lost.first_tid, (bpf_get_current_pid_tgid() as u32).into());
        }
    }
}
