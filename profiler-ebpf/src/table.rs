//! Sums timed operations in the table that [`profiler_common::table`] describes.

use aya_ebpf::{
    btf_maps::{Array, ArrayOfMaps, PerCpuArray},
    macros::btf_map,
};
use profiler_common::{
    buckets::{self, PER_OCTAVE},
    table::{Cell, Control, Identity, Kind, Loss, NONE, Outcome, Overflow, Tag},
    thread::{CHAINS, Thread},
};

use crate::{
    atomic,
    config::config,
    control::{self, SharedArray, entry},
    kernel::Task,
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

/// Adds one operation of the current thread.
#[inline(always)]
pub fn record(control: &Control, thread: &mut Thread, tag: Tag, subject: u64, elapsed_ns: u64) {
    let bucket = buckets::index(elapsed_ns);
    let tag = tag.with_octave(bucket / PER_OCTAVE);
    let epoch = atomic::load(&control.epoch);
    if thread.epoch == epoch {
        let mut index = *chain(thread, tag, subject);
        for _ in 0..MAX_CHAIN {
            let Some(cell) = entry(&CELLS, index) else { break };
            if cell.tag == tag && cell.subject == subject {
                let count = &mut cell.counts[bucket % PER_OCTAVE];
                if *count == u32::MAX {
                    break;
                }
                *count += 1;
                cell.total_ns += elapsed_ns;
                if elapsed_ns > cell.max_ns {
                    cell.max_ns = elapsed_ns;
                }
                return;
            }
            index = cell.next;
        }
    }
    record_first(epoch, thread, tag, subject, elapsed_ns);
}

/// [`record`], out of line, for what is rare.
#[inline(never)]
pub fn record_rare(
    control: &Control,
    thread: &mut Thread,
    tag: Tag,
    subject: u64,
    elapsed_ns: u64,
) {
    record(control, thread, tag, subject, elapsed_ns);
}

#[inline(always)]
fn chain(thread: &mut Thread, tag: Tag, subject: u64) -> &mut u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let hash = (subject ^ u64::from(tag.0) << 32).wrapping_mul(GOLDEN_RATIO);
    &mut thread.chains[(hash >> (64 - CHAINS.ilog2())) as usize]
}

#[inline(never)]
fn record_first(epoch: u64, thread: &mut Thread, tag: Tag, subject: u64, elapsed_ns: u64) {
    let bucket = buckets::index(elapsed_ns);
    match new_cell(epoch, thread, tag, subject) {
        Some(cell) => {
            cell.total_ns = elapsed_ns;
            cell.max_ns = elapsed_ns;
            cell.counts[bucket % PER_OCTAVE] = 1;
        }
        None => overflow(epoch, tag, bucket, elapsed_ns),
    }
}

#[inline(always)]
fn new_cell(epoch: u64, thread: &mut Thread, tag: Tag, subject: u64) -> Option<&'static mut Cell> {
    let control = control::get()?;
    let half = (epoch & 1) as u32;
    if thread.epoch != epoch {
        let capacity = config!(identity_capacity);
        let index = take(&mut control.identities_used[half as usize], capacity)?;
        Task::current().identify(entry(&IDENTITIES, half * capacity + index)?);
        thread.identity = index;
        for first in &mut thread.chains {
            atomic::store(first, NONE);
        }
        thread.epoch = epoch;
    }
    let capacity = config!(cell_capacity);
    let index = half * capacity + take(&mut control.cells_used[half as usize], capacity)?;
    let cell = entry(&CELLS, index)?;
    cell.tag = tag;
    cell.subject = subject;
    cell.owner = thread.identity;
    cell.next = core::mem::replace(chain(thread, tag, subject), index);
    for count in &mut cell.counts {
        atomic::store(count, 0);
    }
    Some(cell)
}

#[inline(always)]
fn take(used: &mut u64, capacity: u32) -> Option<u32> {
    let index = atomic::add(used, 1);
    (index < capacity.into()).then_some(index as u32)
}

/// The sums are per CPU, and still atomic: a probe can be preempted on some kernels.
#[inline(never)]
fn overflow(epoch: u64, tag: Tag, bucket: usize, elapsed_ns: u64) {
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
        sums.max_ns = sums.max_ns.max(elapsed_ns);
    }
}
