//! Sums timed operations in the table that [`profiler_common::table`] describes.

use aya_ebpf::{
    btf_maps::{Array, ArrayOfMaps, PerCpuArray},
    macros::btf_map,
};
use profiler_common::{
    buckets::{self, PER_OCTAVE},
    table::{
        CHAINS, Cell, Control, Identity, Kind, Loss, NONE, Outcome, Overflow, Owner, Tag, Waits,
    },
    thread::{Open, Thread},
};

use crate::{
    atomic,
    config::config,
    control::{self, SharedArray, entry},
    global::global,
    kernel::Task,
    threads,
};

#[btf_map]
static CELLS: SharedArray<Cell> = Array::new();
#[btf_map]
static IDENTITIES: SharedArray<Identity> = Array::new();
/// By kind, then by half.
#[btf_map]
static OVERFLOW: PerCpuArray<Overflow, { 2 * Kind::ALL.len() }> = PerCpuArray::new();
/// No probe uses this. The kernel ends an update of it only when every running probe has returned.
#[btf_map]
static BARRIER: ArrayOfMaps<Array<u32, 1>, 1> = ArrayOfMaps::new();

/// A search gives up after this many cells and takes a new one; the reader adds duplicates up.
const MAX_CHAIN: usize = 12;

/// One operation.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sample {
    pub tag: Tag,
    /// The thread that ended its wait, or zero.
    pub waker: u32,
    pub subject: u64,
    pub elapsed_ns: u64,
    pub waits: Waits,
}

impl Sample {
    /// A server can run thousands of queries, so each part of each gets one cell.
    #[inline(always)]
    fn bucket(&self) -> usize {
        if self.tag.kind_index() == Kind::Query as usize {
            0
        } else {
            buckets::index(self.elapsed_ns)
        }
    }
    #[inline(always)]
    pub const fn new(tag: Tag, subject: u64, elapsed_ns: u64) -> Self {
        Self { tag, waker: 0, subject, elapsed_ns, waits: Waits::NONE }
    }
}

/// Adds an operation of the current thread, or of the current CPU if it is of such a kind.
#[inline(always)]
pub fn record(control: &Control, owner: &mut Owner, sample: Sample) {
    let epoch = atomic::load(&control.epoch);
    if !add_to_known(epoch, owner, &sample) {
        // A copy, so that the common path keeps its own in registers.
        record_first(owner, &mut { sample }, epoch);
    }
}

global! {
    /// [`record`], out of line, for what is rare. The verifier allows 512 bytes of stack to a whole
    /// chain of calls, so this makes no copy.
    pub fn record_rare(owner: &mut Owner, sample: &mut Sample;) {
        let Some(control) = control::get() else { return };
        let epoch = atomic::load(&control.epoch);
        if !add_to_known(epoch, owner, sample) {
            record_first(owner, sample, epoch);
        }
    }
}

/// Returns false if the owner has no cell for it yet.
#[inline(always)]
fn add_to_known(epoch: u64, owner: &mut Owner, sample: &Sample) -> bool {
    let bucket = sample.bucket();
    let tag = sample.tag.with_octave(bucket / PER_OCTAVE);
    if owner.epoch == epoch {
        let mut index = *chain(owner, tag, sample.subject);
        for _ in 0..MAX_CHAIN {
            let Some(cell) = entry(&CELLS, index) else { break };
            if cell.tag == tag && cell.subject == sample.subject {
                if cell.counts[bucket % PER_OCTAVE] == u32::MAX {
                    break;
                }
                add(cell, bucket, sample);
                return true;
            }
            index = cell.next;
        }
    }
    false
}

/// Adds an operation that ends now, as far as it lies inside the capture.
#[inline(always)]
pub fn record_span(owner: &mut Owner, kind: Kind, open: Open, now_ns: u64, waits: Waits) {
    let (Some(control), Open { since_ns, subject }) = (control::get(), open) else { return };
    let (start_ns, end_ns) = (atomic::load(&control.start_ns), atomic::load(&control.end_ns));
    if now_ns >= start_ns && since_ns <= end_ns {
        let is_inside = since_ns >= start_ns && now_ns <= end_ns;
        let tag =
            Tag::new(kind, if is_inside { Outcome::Finished } else { Outcome::Unfinished }, 0);
        let elapsed_ns = now_ns.min(end_ns).saturating_sub(since_ns.max(start_ns));
        record(control, owner, Sample { waits, ..Sample::new(tag, subject, elapsed_ns) });
    }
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

#[inline(always)]
fn chain(owner: &mut Owner, tag: Tag, subject: u64) -> &mut u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let hash = (subject ^ u64::from(tag.0) << 32).wrapping_mul(GOLDEN_RATIO);
    &mut owner.chains[(hash >> (64 - CHAINS.ilog2())) as usize]
}

global! {
    fn record_first(owner: &mut Owner, sample: &mut Sample; epoch: u64) {
        let bucket = sample.bucket();
        match new_cell(epoch, owner, sample.tag.with_octave(bucket / PER_OCTAVE), sample.subject) {
            Some(cell) => add(cell, bucket, sample),
            None => overflow(epoch, bucket, sample),
        }
    }
}

#[inline(always)]
fn new_cell(epoch: u64, owner: &mut Owner, tag: Tag, subject: u64) -> Option<&'static mut Cell> {
    if owner.epoch != epoch {
        if tag.kind_index() >= Kind::Softirq as usize {
            enrol(owner, epoch, crate::interrupts::current_cpu());
        } else if !check_in(epoch, owner) {
            return None;
        }
    }
    let (half, capacity) = ((epoch & 1) as u32, config!(cell_capacity));
    let index = half * capacity + take(&mut control::get()?.cells_used[half as usize], capacity)?;
    let cell = entry(&CELLS, index)?;
    // SAFETY: a cell is plain words.
    for word in unsafe { &mut *(&raw mut *cell).cast::<[u64; size_of::<Cell>() / 8]>() } {
        atomic::store(word, 0);
    }
    cell.tag = tag;
    cell.subject = subject;
    cell.owner = owner.index as u32;
    cell.next = core::mem::replace(chain(owner, tag, subject), index);
    Some(cell)
}

#[inline(never)]
fn enrol(owner: &mut Owner, epoch: u64, index: u32) {
    for first in &mut owner.chains {
        atomic::store(first, NONE);
    }
    owner.index = index.into();
    owner.epoch = epoch;
}

#[inline(always)]
fn identity_at(epoch: u64, index: u32) -> Option<&'static mut Identity> {
    entry(&IDENTITIES, (epoch & 1) as u32 * config!(identity_capacity) + index)
}

/// Writes down who the current thread is. Returns false if there is no room.
#[inline(never)]
fn check_in(epoch: u64, owner: &mut Owner) -> bool {
    let Some(control) = control::get() else { return false };
    let used = &mut control.identities_used[(epoch & 1) as usize];
    let Some(index) = take(used, config!(identity_capacity)) else { return false };
    let Some(identity) = identity_at(epoch, index) else { return false };
    let task = Task::current();
    task.identify(identity);
    identity.member = threads::peek(task).map_or_else(Default::default, |thread| thread.member);
    for total in &mut identity.time {
        atomic::store(total, 0);
    }
    enrol(owner, epoch, index);
    true
}

/// The current thread's entry in the half that is being filled.
#[inline(always)]
pub fn identity(control: &Control, thread: &mut Thread) -> Option<&'static mut Identity> {
    let epoch = atomic::load(&control.epoch);
    if thread.owner.epoch != epoch && !check_in(epoch, &mut thread.owner) {
        return None;
    }
    identity_at(epoch, thread.owner.index as u32)
}

#[inline(always)]
fn take(used: &mut u64, capacity: u32) -> Option<u32> {
    // Once the table is full, all CPUs come here for every event, and must not fight over the count.
    if atomic::load(used) > capacity.into() {
        return None;
    }
    let index = atomic::add(used, 1);
    (index < capacity.into()).then_some(index as u32)
}

/// The sums are per CPU, and still atomic: a probe can be preempted on some kernels.
#[inline(never)]
fn overflow(epoch: u64, bucket: usize, sample: &Sample) {
    let Sample { tag, elapsed_ns, waits, .. } = *sample;
    control::lose(Loss::TableFull);
    let Some(sums) = OVERFLOW.get_ptr_mut(2 * tag.kind_index() as u32 + (epoch & 1) as u32) else {
        return;
    };
    // SAFETY: an array's values live as long as the programs that use it.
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
