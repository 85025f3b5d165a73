//! Adds timed operations to the in-kernel table of histograms that [`profiler_common::table`] describes.
//!
//! The table treats every kind of operation (stream) alike. A sample's tag names its kind, and says
//! whether a thread or a CPU owns it.

use aya_ebpf::{
    btf_maps::{Array, ArrayOfMaps, PerCpuArray},
    macros::btf_map,
};
use profiler_common::{
    buckets::{self, PER_OCTAVE},
    control::{Control, Loss},
    table::{CHAINS, Cell, CellIndex, Identity, NONE, Overflow, Waits},
    tag::{Outcome, Owner, StreamId, Tag},
    thread::{Open, Thread},
};

use crate::{
    atomic,
    config::config,
    control::{self, SharedArray, entry},
    cpus,
    global::global,
    kernel::Task,
    threads,
};

#[btf_map]
static CELLS: SharedArray<Cell> = Array::new();
#[btf_map]
static IDENTITIES: SharedArray<Identity> = Array::new();
/// The sums of operations that found the probes' table full. The loader sets the length: two for each
/// kind of operation.
#[btf_map]
static OVERFLOW: PerCpuArray<Overflow, 1> = PerCpuArray::new();
/// A map that no probe uses. The profiler updates it in order to wait for the probes, because the kernel
/// finishes an update of a map of maps only when every running probe has returned.
#[btf_map]
static BARRIER: ArrayOfMaps<Array<u32, 1>, 1> = ArrayOfMaps::new();

/// The most cells (histogram entries) that are searched in one hash chain. After that a new cell is
/// taken, and the profiler adds the duplicates up.
const MAX_CHAIN: usize = 12;

/// How much detail the probes keep about an operation's duration.
#[repr(u64)]
#[derive(Clone, Copy)]
pub enum Detail {
    /// The duration goes into a histogram, which takes one table entry for each power of two that occurs.
    Histogram,
    /// Only the count, total and maximum are kept, in one table entry whatever the duration.
    TotalOnly,
}

/// One timed operation, on its way into the probes' table of histograms.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sample {
    pub tag: Tag,
    /// The id of the thread that ended the operation's wait, or zero.
    pub waker: u32,
    pub subject: u64,
    pub elapsed_ns: u64,
    pub waits: Waits,
    pub detail: Detail,
}

impl Sample {
    #[inline(always)]
    pub const fn new(tag: Tag, subject: u64, elapsed_ns: u64) -> Self {
        Self { tag, waker: 0, subject, elapsed_ns, waits: Waits::NONE, detail: Detail::Histogram }
    }

    /// The measurement of the part of an operation that lies inside the capture, or `None` if no part does.
    #[inline(always)]
    pub fn of_span(
        control: &Control,
        stream: StreamId,
        Open { since_ns, subject }: Open,
        until_ns: u64,
        waits: Waits,
    ) -> Option<Self> {
        let (start_ns, end_ns) = (atomic::load(&control.start_ns), atomic::load(&control.end_ns));
        if until_ns < start_ns || since_ns > end_ns {
            return None;
        }
        let is_inside = since_ns >= start_ns && until_ns <= end_ns;
        let outcome = if is_inside { Outcome::Finished } else { Outcome::Unfinished };
        let elapsed_ns = until_ns.min(end_ns).saturating_sub(since_ns.max(start_ns));
        Some(Self { waits, ..Self::new(Tag::new(stream, outcome, 0), subject, elapsed_ns) })
    }

    #[inline(always)]
    fn bucket(&self) -> usize {
        match self.detail {
            Detail::Histogram => buckets::index(self.elapsed_ns),
            Detail::TotalOnly => 0,
        }
    }
}

/// Adds a timed operation to the current thread's histograms, or to the current CPU's if operations of
/// its kind are charged to CPUs. Only the first cell of the hash chain is tried without a call.
#[inline(always)]
pub fn record(control: &Control, cells: &mut CellIndex, sample: Sample) {
    if !add_to_first_cell(atomic::load(&control.epoch), cells, &sample) {
        // The search gets a copy, so that the common path can keep the sample in registers.
        record_rare(cells, &mut { sample });
    }
}

global! {
    /// Does the same as [`record`] without being inlined, for operations that are rare. It makes no copy
    /// of the sample, because the verifier allows only 512 bytes of stack to a whole chain of calls.
    pub fn record_rare(cells: &mut CellIndex, sample: &mut Sample;) {
        let epoch = atomic::load(&control::get().epoch);
        if !add_to_first_cell(epoch, cells, sample) && !add_to_existing_cell(epoch, cells, sample) {
            add_to_new_cell(cells, sample, epoch);
        }
    }
}

/// Records an operation of the current thread that ended at `until_ns`, as far as it lies inside the capture.
#[inline(always)]
pub fn record_span(
    cells: &mut CellIndex,
    stream: StreamId,
    open: Open,
    until_ns: u64,
    waits: Waits,
) {
    let control = control::get();
    if let Some(sample) = Sample::of_span(control, stream, open, until_ns, waits) {
        record(control, cells, sample);
    }
}

/// Records an operation of a thread other than the current one. That thread must be unable to run
/// meanwhile, as at the context switch to it, because its histogram entries have no lock.
#[inline(always)]
pub fn record_for(control: &Control, task: Task, thread: &mut Thread, sample: &mut Sample) {
    let epoch = atomic::load(&control.epoch);
    if thread.cells.epoch != epoch {
        register_thread(epoch, task, &mut thread.cells);
    }
    record_without_registering(&mut thread.cells, sample, epoch);
}

global! {
    /// Records an operation, or adds it to the overflow sums if its thread or CPU could not be
    /// registered in the table's current generation, `epoch`.
    fn record_without_registering(cells: &mut CellIndex, sample: &mut Sample; epoch: u64) {
        if !add_to_existing_cell(epoch, cells, sample) {
            add_or_overflow(epoch, cells, cells.epoch == epoch, sample);
        }
    }
}

/// Does the same as [`add_to_existing_cell`], but tries only the first cell of the hash chain.
#[inline(always)]
fn add_to_first_cell(epoch: u64, cells: &mut CellIndex, sample: &Sample) -> bool {
    let bucket = sample.bucket();
    let tag = sample.tag.with_octave(bucket / PER_OCTAVE);
    if cells.epoch == epoch
        && let Some(cell) = entry(&CELLS, *chain(cells, tag, sample.subject))
        && has_room_for(cell, tag, sample.subject, bucket)
    {
        add(cell, bucket, sample);
        return true;
    }
    false
}

/// Adds a timed operation to the matching cell (histogram entry) of its thread or CPU. Returns false if
/// there is none with room.
///
/// The cell moves to the front of its hash chain, because each cell that a search passes is a cache miss. Inlining
/// this function would add its stack to that of the deepest chain of calls, which has none to spare.
#[inline(never)]
fn add_to_existing_cell(epoch: u64, cells: &mut CellIndex, sample: &Sample) -> bool {
    if cells.epoch != epoch {
        return false;
    }
    let bucket = sample.bucket();
    let tag = sample.tag.with_octave(bucket / PER_OCTAVE);
    let first = chain(cells, tag, sample.subject);
    let (mut index, mut previous) = (*first, NONE);
    for _ in 0..MAX_CHAIN {
        let Some(cell) = entry(&CELLS, index) else { break };
        if has_room_for(cell, tag, sample.subject, bucket) {
            add(cell, bucket, sample);
            if let Some(previous) = entry(&CELLS, previous) {
                previous.next =
                    core::mem::replace(&mut cell.next, core::mem::replace(first, index));
            }
            return true;
        }
        (previous, index) = (index, cell.next);
    }
    false
}

#[inline(always)]
fn has_room_for(cell: &Cell, tag: Tag, subject: u64, bucket: usize) -> bool {
    cell.tag == tag && cell.subject == subject && cell.counts[bucket % PER_OCTAVE] != u32::MAX
}

#[inline(always)]
fn add(cell: &mut Cell, bucket: usize, sample: &Sample) {
    cell.counts[bucket % PER_OCTAVE] += 1;
    cell.total_ns += sample.elapsed_ns;
    if sample.elapsed_ns > cell.max_ns {
        cell.max_ns = sample.elapsed_ns;
    }
    cell.waits.blocked_ns += sample.waits.blocked_ns;
    cell.waits.runqueue_ns += sample.waits.runqueue_ns;
    if sample.waker != 0 {
        if cell.waker_votes == 0 {
            cell.waker = sample.waker;
        }
        cell.waker_votes =
            cell.waker_votes.wrapping_add_signed(if cell.waker == sample.waker { 1 } else { -1 });
    }
}

/// The index of the first cell in a hash chain. The octaves of one histogram have neighbouring chains, so they
/// never collide, and their indexes share a cache line.
#[inline(always)]
fn chain(cells: &mut CellIndex, tag: Tag, subject: u64) -> &mut u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let hash = (subject ^ u64::from(tag.without_octave().0) << 32).wrapping_mul(GOLDEN_RATIO);
    &mut cells.chains[((hash >> (64 - CHAINS.ilog2())) as usize + tag.octave()) % CHAINS]
}

global! {
    /// Adds a timed operation to a new cell (histogram entry). It first registers the current thread or
    /// CPU, if that has not been done since the table's halves were last switched.
    fn add_to_new_cell(cells: &mut CellIndex, sample: &mut Sample; epoch: u64) {
        let is_registered = cells.epoch == epoch || match sample.tag.stream().owner() {
            Owner::Thread => register_thread(epoch, Task::current(), cells),
            Owner::Cpu => {
                reset_index(cells, epoch, cpus::current_number());
                true
            }
        };
        add_or_overflow(epoch, cells, is_registered, sample);
    }
}

#[inline(always)]
fn add_or_overflow(epoch: u64, cells: &mut CellIndex, is_registered: bool, sample: &Sample) {
    let bucket = sample.bucket();
    let tag = sample.tag.with_octave(bucket / PER_OCTAVE);
    let cell = if is_registered { new_cell(epoch, cells, tag, sample.subject) } else { None };
    match cell {
        Some(cell) => add(cell, bucket, sample),
        None => overflow(epoch, bucket, sample),
    }
}

#[inline(always)]
fn new_cell(
    epoch: u64,
    cells: &mut CellIndex,
    tag: Tag,
    subject: u64,
) -> Option<&'static mut Cell> {
    let (half, capacity) = ((epoch & 1) as u32, config!(cell_capacity));
    let index = half * capacity + take(&mut control::get().cells_used[half as usize], capacity)?;
    let cell = entry(&CELLS, index)?;
    // SAFETY: a `Cell` holds only integers and is aligned to 8 bytes, so it can be written as an
    // array of `u64`.
    for word in unsafe { &mut *(&raw mut *cell).cast::<[u64; size_of::<Cell>() / 8]>() } {
        atomic::store(word, 0);
    }
    cell.tag = tag;
    cell.subject = subject;
    cell.owner = cells.owner as u32;
    cell.next = core::mem::replace(chain(cells, tag, subject), index);
    Some(cell)
}

/// Empties the hash index through which a thread or a CPU finds its histogram entries.
///
/// The table of entries is double-buffered: the probes write one half while user space reads the other.
/// After user space swaps the halves, an index still points into the old half, and so must start again.
#[inline(never)]
fn reset_index(cells: &mut CellIndex, epoch: u64, owner: u32) {
    for first in &mut cells.chains {
        atomic::store(first, NONE);
    }
    cells.owner = owner.into();
    cells.epoch = epoch;
}

#[inline(always)]
fn identity_at(epoch: u64, index: u32) -> Option<&'static mut Identity> {
    entry(&IDENTITIES, (epoch & 1) as u32 * config!(identity_capacity) + index)
}

/// Writes a thread's identity into the half of the double-buffered table that `epoch` selects. Returns
/// false if there is no room.
#[inline(never)]
fn register_thread(epoch: u64, task: Task, cells: &mut CellIndex) -> bool {
    let control = control::get();
    let used = &mut control.identities_used[(epoch & 1) as usize];
    let Some(index) = take(used, config!(identity_capacity)) else { return false };
    let Some(identity) = identity_at(epoch, index) else { return false };
    task.identify(identity.who());
    identity.process = threads::peek(task).map_or_else(Default::default, |thread| thread.process);
    for total in &mut identity.time {
        atomic::store(total, 0);
    }
    reset_index(cells, epoch, index);
    true
}

/// The current thread's identity in the half of the double-buffered table that is being filled.
#[inline(always)]
pub fn identity(control: &Control, thread: &mut Thread) -> Option<&'static mut Identity> {
    let epoch = atomic::load(&control.epoch);
    if thread.cells.epoch != epoch && !register_thread(epoch, Task::current(), &mut thread.cells) {
        return None;
    }
    identity_at(epoch, thread.cells.owner as u32)
}

/// Allocates the next free index of an array, or returns `None` if the array is full.
#[inline(always)]
pub fn take(used: &mut u64, capacity: u32) -> Option<u32> {
    // Once the probes' table is full, all CPUs come here for every event, and must not contend for the
    // counter.
    if atomic::load(used) > capacity.into() {
        return None;
    }
    let index = atomic::add(used, 1);
    (index < capacity.into()).then_some(index as u32)
}

/// Adds an operation that found the table full to the overflow sums for its kind. The sums are per CPU
/// but still updated atomically, because a probe can be preempted on some kernels.
#[inline(never)]
fn overflow(epoch: u64, bucket: usize, sample: &Sample) {
    let Sample { tag, elapsed_ns, waits, .. } = *sample;
    control::lose(Loss::TableFull);
    let Some(sums) =
        OVERFLOW.get_ptr_mut(Overflow::index(tag.stream().index(), (epoch & 1) as usize))
    else {
        return;
    };
    // SAFETY: the pointer is to a value in a BPF array map, and the kernel frees the map only after
    // every program that uses it.
    let sums = unsafe { &mut *sums };
    if tag.errno() != 0 {
        atomic::add(&mut sums.errors, 1);
    }
    if tag.is(Outcome::Restarted) {
        atomic::add(&mut sums.restarts, 1);
    } else if tag.is(Outcome::Unfinished) {
        atomic::add(&mut sums.unfinished, 1);
        atomic::add(&mut sums.unfinished_ns, elapsed_ns);
    } else if tag.is(Outcome::Finished)
        && let Some(count) = sums.counts.get_mut(bucket)
    {
        atomic::add(count, 1);
        atomic::add(&mut sums.total_ns, elapsed_ns);
        atomic::add(&mut sums.waits.blocked_ns, waits.blocked_ns);
        atomic::add(&mut sums.waits.runqueue_ns, waits.runqueue_ns);
        sums.max_ns = sums.max_ns.max(elapsed_ns);
    }
}
