//! Each CPU's interrupt state. The interrupt probes write it; the accounting of thread time and the
//! stack sampler read it.

use aya_ebpf::{btf_maps::Array, helpers::bpf_get_smp_processor_id, macros::btf_map};
use profiler_common::cpu::Cpu;

use crate::{
    atomic,
    control::{SharedArray, entry},
};

/// The interrupt state of every CPU. This is not a per-CPU map, because the task iterator reads other
/// CPUs' totals.
#[btf_map]
static CPUS: SharedArray<Cpu> = Array::new();

#[inline(always)]
pub fn current_number() -> u32 {
    // SAFETY: this BPF helper only returns the current CPU's number, and takes no pointer.
    unsafe { bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn current() -> Option<&'static mut Cpu> {
    entry(&CPUS, current_number())
}

/// All of a CPU's interrupt time since the capture's start.
#[inline(always)]
pub fn interrupt_total_ns(cpu: u32) -> u64 {
    entry(&CPUS, cpu)
        .map_or(0, |cpu| atomic::load(&cpu.hard.total_ns) + atomic::load(&cpu.soft.total_ns))
}

/// Whether the current CPU is in a hardirq, and which softirq it is in, if any.
#[inline(always)]
pub fn interrupts_in_progress() -> (bool, Option<u64>) {
    current().map_or((false, None), |cpu| {
        (cpu.hard.since_ns != 0, (cpu.soft.since_ns != 0).then_some(cpu.soft.subject))
    })
}
