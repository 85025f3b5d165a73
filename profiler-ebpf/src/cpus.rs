//! Each CPU's state. The interrupt probes write most of it; the accounting of thread time and the stack sampler
//! read it.

use aya_ebpf::helpers::bpf_get_smp_processor_id;
use profiler_common::cpu::{Cpu, FIRST_OFFSET};

use crate::{atomic, config::config, control};

/// The state of a CPU. It is not in a per-CPU map, because the task iterator reads other CPUs' totals.
#[inline(always)]
fn numbered(number: u32) -> Option<&'static mut Cpu> {
    // SAFETY: the loader puts the state of each possible CPU after the control block, and the verifier checks
    // that every access lies inside that map.
    (number < config!(possible_cpus)).then(|| unsafe {
        &mut *control::address().add(FIRST_OFFSET).cast::<Cpu>().add(number as usize)
    })
}

#[inline(always)]
pub fn current_number() -> u32 {
    // SAFETY: this BPF helper only returns the current CPU's number, and takes no pointer.
    unsafe { bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn current() -> Option<&'static mut Cpu> {
    numbered(current_number())
}

/// All of a CPU's interrupt time since the capture's start.
#[inline(always)]
pub fn interrupt_ns(cpu: &Cpu) -> u64 {
    atomic::load(&cpu.hard_ns) + atomic::load(&cpu.soft_ns)
}

/// Like [`interrupt_ns`], for the CPU with the given number.
#[inline(always)]
pub fn interrupt_total_ns(cpu: u32) -> u64 {
    numbered(cpu).map_or(0, |cpu| interrupt_ns(cpu))
}

/// Whether the current CPU is in a hardirq, and which softirq it is in, if any.
#[inline(always)]
pub fn interrupts_in_progress() -> (bool, Option<u64>) {
    current().map_or((false, None), |cpu| {
        (cpu.hard.since_ns != 0, (cpu.soft.since_ns != 0).then_some(cpu.soft.subject))
    })
}
