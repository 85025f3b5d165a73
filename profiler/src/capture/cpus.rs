//! The profiler's side of the state that the probes keep for each CPU, which [`profiler_common::cpu`] describes.

use std::{
    mem::offset_of,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::Result;
use profiler_common::{
    cpu::{Cpu, FIRST_OFFSET},
    meter::{Class, Meter},
};

use super::{probes::Probes, shared::Words};

/// The state of every CPU, mapped into this process. Clones refer to the same memory.
#[derive(Clone)]
pub struct Cpus(Words);

impl Cpus {
    pub fn new(probes: &Probes) -> Result<Self> {
        Ok(Self(Words::map(&probes.control, probes.control.info()?.value_size() as usize)?))
    }

    fn each(&self) -> impl Iterator<Item = &[AtomicU64]> {
        self.0.all()[FIRST_OFFSET / 8..].chunks_exact(size_of::<Cpu>() / 8)
    }

    /// Sums the member at a byte offset in [`Meter`] over all CPUs, for one class of probes.
    pub fn meter_total(&self, class: Class, member: usize) -> u64 {
        let offset = offset_of!(Cpu, meters) + class as usize * size_of::<Meter>() + member;
        self.each().map(|cpu| cpu[offset / 8].load(Relaxed)).sum()
    }

    /// Clears all that the interrupt probes have noted. They must be detached.
    pub fn clear_interrupts(&self) {
        for cpu in self.each() {
            let (totals, levels) =
                (&cpu[..offset_of!(Cpu, meters) / 8], &cpu[offset_of!(Cpu, hard) / 8..]);
            totals.iter().chain(levels).for_each(|word| word.store(0, Relaxed));
        }
    }
}
