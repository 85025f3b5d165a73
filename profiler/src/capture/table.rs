//! Empties the probes' in-kernel table of histograms, which [`profiler_common::table`] describes, into
//! a profile.

use std::{borrow::Cow, collections::HashMap, sync::atomic::Ordering::SeqCst};

use anyhow::{Context, Result};
use aya::maps::{Array, ArrayOfMaps, MapData, PerCpuArray, PerCpuValues};
use bytemuck::Zeroable;
use profiler_common::{
    buckets::PER_OCTAVE,
    config::Config,
    control,
    table::{Cell, Identity, Overflow},
    tag::Outcome,
};

use super::{
    control::ControlBlock,
    grouping,
    labeler::Labeler,
    probes::{Plain, Probes},
    process, shared,
    stream::{RowId, Stream},
};
use crate::model::{GroupId, Label, Loss, Names, Profile, Row, family::Owner};

/// The half of the double-buffered in-kernel table that the probes have just stopped filling. It must
/// be drained before the halves are switched again.
#[must_use]
pub struct Half(pub usize);

/// The profiler's side of the in-kernel table in which the probes sum timed operations.
pub struct Table {
    control: ControlBlock,
    cells: MapData,
    identities: MapData,
    overflow: PerCpuArray<MapData, Plain<Overflow>>,
    barrier: ArrayOfMaps<MapData, Array<MapData, u32>>,
    barrier_value: Array<MapData, u32>,
    cell_capacity: usize,
    identity_capacity: usize,
}

impl Table {
    pub fn new(probes: &mut Probes, control: ControlBlock, config: &Config) -> Result<Self> {
        Ok(Self {
            control,
            cells: probes.take_raw_map("CELLS")?,
            identities: probes.take_raw_map("IDENTITIES")?,
            overflow: probes.take_map("OVERFLOW")?.try_into()?,
            barrier: probes.take_map("BARRIER")?.try_into()?,
            barrier_value: Array::create(1, 0)?,
            cell_capacity: config.cell_capacity as usize,
            identity_capacity: config.identity_capacity as usize,
        })
    }

    /// Returns once every probe that was running has finished. The kernel waits for that, through an RCU grace
    /// period, before it completes an update of a map of maps.
    pub fn wait_for_running_probes(&mut self) -> Result<()> {
        self.barrier.set(0, &self.barrier_value, 0).context("cannot wait for the probes")
    }

    /// Whether the half of the double-buffered table that the probes are writing is over a third full.
    /// The threshold is low because draining takes a while.
    pub fn is_filling_up(&self) -> bool {
        let half = self.control.epoch().load(SeqCst) as usize & 1;
        self.control.cells_used(half).load(SeqCst) as usize > self.cell_capacity / 3
            || self.control.identities_used(half).load(SeqCst) as usize > self.identity_capacity / 3
    }

    /// Makes the probes fill the other half of the double-buffered table, which starts a new epoch.
    pub fn switch_halves(&self) -> Half {
        Half(self.control.epoch().fetch_add(1, SeqCst) as usize & 1)
    }

    /// Moves one half of the double-buffered in-kernel table into a profile. Returns how many
    /// operations it held.
    pub fn drain(
        &mut self,
        Half(half): Half,
        labeler: &mut Labeler,
        profile: &mut Profile,
    ) -> Result<u64> {
        self.wait_for_running_probes()?;
        let cells_used = self.control.cells_used(half).swap(0, SeqCst) as usize;
        let identities_used = self.control.identities_used(half).swap(0, SeqCst) as usize;
        for loss in control::Loss::ALL {
            let count = self.control.take_loss(loss);
            match loss {
                // Events lost to a full table are counted from the `OVERFLOW` map, so that their count
                // and their time fall in the same reporting interval.
                control::Loss::TableFull => {}
                control::Loss::ThreadState => profile.lose(Loss::ThreadState, count),
                control::Loss::NewThread => {
                    profile.lose(Loss::ThreadState, count);
                    profile.lose(Loss::NewThreads, count);
                }
                control::Loss::Unpaired => profile.lose(Loss::Unpaired, count),
                control::Loss::Transition => profile.lose(Loss::Transitions, count),
                control::Loss::NoRoom => profile.lose(Loss::NoRoom, count),
                control::Loss::Stacks => profile.lose(Loss::Stacks, count),
                control::Loss::ThreadTime => profile.lose(Loss::ThreadTime, count),
            }
        }

        let (mut owners, mut operations, mut thread_names) = (Vec::new(), 0, HashMap::new());
        let (first, count) =
            (half * self.identity_capacity, identities_used.min(self.identity_capacity));
        shared::visit(&self.identities, first, count, |identity: &Identity| {
            let (id, names) = labeler.group(&mut { *identity });
            profile.groups.add_time(&id, &names, &identity.time);
            thread_names.insert(identity.tid, grouping::name(identity.thread_name));
            owners.push((id, names));
        })?;
        let (first, count) = (half * self.cell_capacity, cells_used.min(self.cell_capacity));
        shared::visit(&self.cells, first, count, |cell: &Cell| {
            let row = labeler.row(cell.tag.stream(), cell.subject, cell.tag.part());
            let Some(RowId { key, part }) = row else { return };
            let family = key.family;
            let add = |row: &mut Row| {
                let count = add_cell(row, cell, part);
                // Application-specific rows, such as wait events, repeat syscalls that have already
                // been counted.
                operations += if family.is_listed() { count } else { 0 };
                if cell.waker_votes != 0 {
                    let name = thread_names
                        .entry(cell.waker)
                        .or_insert_with(|| process::thread_name(cell.waker));
                    row.add_waker(cell.waker, name, cell.waker_votes.into());
                }
            };
            match family.owner {
                Owner::Cpu => add(profile.cpus.entry(cell.owner).or_default().rows.entry(key)),
                Owner::Thread => {
                    if let Some((id, names)) = owners.get(cell.owner as usize) {
                        profile.groups.update(id, names, key, add);
                    }
                }
            }
        })?;
        // A thread registers in the probes' table again after a rename, so the last identity has the
        // newest name.
        for (id, names) in &owners {
            profile.groups.rename(id, names);
        }
        if cells_used > self.cell_capacity || identities_used > self.identity_capacity {
            operations += self.drain_overflow(half, &labeler.streams, profile)?;
        }
        Ok(operations)
    }

    /// Moves the sums of the operations that found the probes' table full into the `[other]` row for
    /// their kind.
    fn drain_overflow(
        &mut self,
        half: usize,
        streams: &[&Stream],
        profile: &mut Profile,
    ) -> Result<u64> {
        let mut operations = 0;
        for (stream_index, stream) in streams.iter().enumerate() {
            let index = Overflow::index(stream_index, half);
            let cpus = self.overflow.get(&index, 0)?;
            self.overflow.set(
                index,
                PerCpuValues::try_from(vec![Plain(Overflow::zeroed()); cpus.len()])?,
                0,
            )?;
            for (number, Plain(cpu)) in cpus.iter().enumerate() {
                let mut sum = Row { restarts: cpu.restarts, ..Row::default() };
                sum.latency.add_buckets(0, cpu.counts, cpu.total_ns, cpu.max_ns);
                sum.add_errors(0, cpu.errors);
                sum.unfinished.add(cpu.unfinished, cpu.unfinished_ns);
                (sum.blocked_ns, sum.runqueue_ns) = (cpu.waits.blocked_ns, cpu.waits.runqueue_ns);
                if !sum.has_ended_operations() {
                    continue;
                }
                operations += sum.latency.count();
                profile.lose(Loss::MapFull, (sum.latency.count() + sum.unfinished.count).max(1));
                let key = stream.family.key(Label::OTHER);
                match stream.family.owner {
                    Owner::Cpu => {
                        profile.cpus.entry(number as u32).or_default().rows.entry(key).add(&sum)
                    }
                    Owner::Thread => {
                        profile
                            .groups
                            .update(&GroupId::Other, &Names::default(), key, |row| row.add(&sum))
                    }
                }
            }
        }
        Ok(operations)
    }
}

/// Adds one of the probes' histogram entries to a report row, and returns how many finished operations
/// it held.
fn add_cell(row: &mut Row, cell: &Cell, part: Option<Cow<'static, str>>) -> u64 {
    let counts = cell.counts.map(u64::from);
    let count = counts.iter().sum();
    if cell.tag.errno() != 0 {
        row.add_errors(cell.tag.errno() as u16, count);
    }
    match cell.tag.outcome() {
        Outcome::Finished => {
            row.latency.add_buckets(
                cell.tag.octave() * PER_OCTAVE,
                counts,
                cell.total_ns,
                cell.max_ns,
            );
            row.blocked_ns += cell.waits.blocked_ns;
            row.uninterruptible_ns +=
                if cell.tag.is_uninterruptible() { cell.waits.blocked_ns } else { 0 };
            row.runqueue_ns += cell.waits.runqueue_ns;
            if let Some(part) = part {
                row.parts.entry(part).or_default().add(count, cell.total_ns);
            }
            return count;
        }
        Outcome::Unfinished => row.unfinished.add(count, cell.total_ns),
        Outcome::Restarted => row.restarts += count,
        Outcome::FailedLate => {}
    }
    0
}
