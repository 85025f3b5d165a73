//! The reader's side of the table that [`profiler_common::table`] describes.

use std::{borrow::Cow, collections::HashMap, fs, mem::offset_of, sync::atomic::Ordering::SeqCst};

use anyhow::{Context, Result};
use aya::maps::{Array, ArrayOfMaps, MapData, PerCpuArray, PerCpuValues};
use bytemuck::Zeroable;
use profiler_common::{
    buckets::PER_OCTAVE,
    config::Config,
    table::{self, Cell, Control, Identity, Kind, Outcome, Overflow},
};

use super::{
    Grouping,
    label::{Label, Labels},
    probes::{Plain, Probes},
    shared::{self, Words},
};
use crate::model::{GroupId, Loss, Names, Profile, Row, name_from_bytes};

/// The half that the probes have just left, which must be drained before the next turn.
#[must_use]
pub struct Half(usize);

pub struct Table {
    pub control: Words,
    cells: MapData,
    identities: MapData,
    overflow: PerCpuArray<MapData, Plain<Overflow>>,
    barrier: ArrayOfMaps<MapData, Array<MapData, u32>>,
    barrier_value: Array<MapData, u32>,
    cell_capacity: usize,
    identity_capacity: usize,
}

impl Table {
    pub fn new(probes: &mut Probes, config: &Config) -> Result<Self> {
        let control = Words::map(&probes.take_raw_map("CONTROL")?, size_of::<Control>())?;
        control.at(offset_of!(Control, epoch), 0).store(1, SeqCst);
        let this = Self {
            control,
            cells: probes.take_raw_map("CELLS")?,
            identities: probes.take_raw_map("IDENTITIES")?,
            overflow: probes.take_map("OVERFLOW")?.try_into()?,
            barrier: probes.take_map("BARRIER")?.try_into()?,
            barrier_value: Array::create(1, 0)?,
            cell_capacity: config.cell_capacity as usize,
            identity_capacity: config.identity_capacity as usize,
        };
        this.rewind();
        Ok(this)
    }

    pub fn open(&self, start_ns: u64) {
        self.control.at(offset_of!(Control, start_ns), 0).store(start_ns, SeqCst);
    }

    /// On return, every probe knows of the end.
    pub fn close(&mut self, end_ns: u64) -> Result<()> {
        self.control.at(offset_of!(Control, end_ns), 0).store(end_ns, SeqCst);
        self.wait_for_running_probes()
    }

    /// Makes it ready to be opened again.
    pub fn rewind(&self) {
        self.open(u64::MAX);
        self.control.at(offset_of!(Control, end_ns), 0).store(u64::MAX, SeqCst);
    }

    pub fn set_errand(&self, errand: u64) {
        self.control.at(offset_of!(Control, errand), 0).store(errand, SeqCst);
    }

    pub fn set_attached(&self, is_attached: bool) {
        self.control.at(offset_of!(Control, is_attached), 0).store(is_attached.into(), SeqCst);
    }

    pub fn set_tick(&self, tick_ns: u32) {
        self.control.at(offset_of!(Control, tick_ns), 0).store(tick_ns.into(), SeqCst);
    }

    fn wait_for_running_probes(&mut self) -> Result<()> {
        self.barrier.set(0, &self.barrier_value, 0).context("cannot wait for the probes")
    }

    /// Whether the half in use is filling up. Draining takes a while, so this says so early.
    pub fn is_crowded(&self) -> bool {
        let half = self.control.at(offset_of!(Control, epoch), 0).load(SeqCst) as usize & 1;
        let used = |counter| self.control.at(counter, half).load(SeqCst) as usize;
        used(offset_of!(Control, cells_used)) > self.cell_capacity / 3
            || used(offset_of!(Control, identities_used)) > self.identity_capacity / 3
    }

    /// Turns the probes to the other half.
    pub fn turn(&self) -> Half {
        Half(self.control.at(offset_of!(Control, epoch), 0).fetch_add(1, SeqCst) as usize & 1)
    }

    /// Moves a half into the profile. Returns how many operations it held.
    pub fn drain(
        &mut self,
        Half(half): Half,
        grouping: Grouping,
        labels: &mut Labels,
        profile: &mut Profile,
    ) -> Result<u64> {
        self.wait_for_running_probes()?;
        let take = |counter, index| self.control.at(counter, index).swap(0, SeqCst);
        let cells_used = take(offset_of!(Control, cells_used), half) as usize;
        let identities_used = take(offset_of!(Control, identities_used), half) as usize;
        for loss in table::Loss::ALL {
            match (loss, take(offset_of!(Control, lost), loss as usize)) {
                // Counted from the sums themselves, so that it falls in the same interval.
                (table::Loss::TableFull, _) => {}
                (table::Loss::ThreadState, count) => profile.lose(Loss::ThreadState, count),
                (table::Loss::Unpaired, count) => profile.lose(Loss::Unpaired, count),
                (table::Loss::Transition, count) => profile.lose(Loss::Transitions, count),
                (table::Loss::Stacks, count) => profile.lose(Loss::Stacks, count),
                (table::Loss::ThreadTime, count) => profile.lose(Loss::ThreadTime, count),
            }
        }

        let (mut owners, mut operations, mut thread_names) = (Vec::new(), 0, HashMap::new());
        let (first, count) =
            (half * self.identity_capacity, identities_used.min(self.identity_capacity));
        shared::visit(&self.identities, first, count, |identity: &Identity| {
            let mut identity = *identity;
            labels.servers.complete(identity.pid, &mut identity.member);
            let (id, names) = grouping.of(&identity, &labels.servers);
            profile.groups.add_time(&id, &names, &identity.time);
            thread_names.insert(identity.tid, super::grouping::name(identity.thread_name));
            owners.push((id, names));
        })?;
        let (first, count) = (half * self.cell_capacity, cells_used.min(self.cell_capacity));
        shared::visit(&self.cells, first, count, |cell: &Cell| {
            let Some(&kind) = Kind::ALL.get(cell.tag.kind_index()) else { return };
            let (Label { operation, part }, mut cell) = match kind {
                Kind::Query => {
                    (super::postgres::query_label(cell.subject, cell.tag.errno()), *cell)
                }
                _ => (labels.of(kind, cell.subject), *cell),
            };
            if kind == Kind::Query {
                cell.tag = cell.tag.without_errno();
            }
            let add = |row: &mut Row| {
                let count = add_cell(row, &cell, part);
                // These are syscalls again.
                operations += if matches!(kind, Kind::Wait | Kind::Query) { 0 } else { count };
                if cell.waker_votes != 0 {
                    let name = thread_names
                        .entry(cell.waker)
                        .or_insert_with(|| name_of_thread(cell.waker));
                    row.add_waker(cell.waker, name, cell.waker_votes.into());
                }
            };
            if kind.is_per_cpu() {
                add(profile.cpus.entry(cell.owner).or_default().rows.entry(operation));
            } else if let Some((id, names)) = owners.get(cell.owner as usize) {
                profile.groups.update(id, names, operation, add);
            }
        })?;
        // Threads check in again after a rename, so the last name is the newest.
        for (id, names) in &owners {
            profile.groups.rename(id, names);
        }
        if cells_used > self.cell_capacity || identities_used > self.identity_capacity {
            operations += self.drain_overflow(half, profile)?;
        }
        Ok(operations)
    }

    fn drain_overflow(&mut self, half: usize, profile: &mut Profile) -> Result<u64> {
        let mut operations = 0;
        for &kind in Kind::ALL {
            let index = 2 * kind as u32 + half as u32;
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
                let operation = Label::overflow(kind).operation;
                match kind.is_per_cpu() {
                    true => profile
                        .cpus
                        .entry(number as u32)
                        .or_default()
                        .rows
                        .entry(operation)
                        .add(&sum),
                    false => profile.groups.update(
                        &GroupId::Other,
                        &Names::default(),
                        operation,
                        |row| row.add(&sum),
                    ),
                }
            }
        }
        Ok(operations)
    }
}

/// Empty if it has gone.
fn name_of_thread(tid: u32) -> String {
    let name = fs::read(format!("/proc/{tid}/comm")).unwrap_or_default();
    name_from_bytes(name.strip_suffix(b"\n").unwrap_or_default())
}

/// Returns how many finished operations the cell held.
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
            row.uninterruptible_ns += if cell.tag.is_held() { cell.waits.blocked_ns } else { 0 };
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
