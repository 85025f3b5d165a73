//! Times the stalls in which a traced thread frees or compacts memory itself.
//!
//! Hooks: `mm_vmscan_{direct,memcg}_reclaim_{begin,end}`; `mm_compaction_try_to_compact_pages`,
//! `_deferred` and `_end`; and, if there are kprobes, the return of `try_to_compact_pages`.
//! Yields: rows of [`Kind::Stall`].
//!
//! A compaction tries zone after zone, and no tracepoint marks the last. Without the kretprobe it
//! is taken to end with the last zone heard of. As in `compact_stall`, it counts unless it skipped
//! every zone.

use aya_ebpf::{
    macros::{btf_tracepoint, kretprobe, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext, RetProbeContext},
};
use profiler_common::{
    subject::stall,
    table::{Kind, Waits},
    thread::{Open, Sighting, Thread},
};

use crate::{
    atomic, config::config, control::now_ns, kernel::Task, ledger, table, targets, threads,
};

#[inline(always)]
fn traced() -> Option<&'static mut Thread> {
    let task = Task::current();
    targets::state(task).filter(|thread| targets::is_traced(task, thread))
}

#[inline(never)]
fn record(thread: &mut Thread, subject: u64, since_ns: u64, until_ns: u64) {
    table::record_span(
        &mut thread.owner,
        Kind::Stall,
        Open { since_ns, subject },
        until_ns,
        Waits::NONE,
    );
}

/// Reclaim under `memory.high` runs on the way back to user mode, in no syscall or fault. Returns the time.
#[inline(always)]
fn settle(thread: &mut Thread) -> u64 {
    let now_ns = now_ns();
    if config!(ledger) != 0 {
        ledger::settle(thread, ledger::line_of(Task::current(), thread), now_ns);
    }
    now_ns
}

#[inline(always)]
fn begin_reclaim(subject: u32) -> Option<()> {
    let thread = traced()?;
    finish_compaction(thread);
    thread.reclaim = Open { since_ns: settle(thread), subject: subject.into() };
    None
}

#[raw_tracepoint]
fn global_reclaim_began(_: RawTracePointContext) -> Option<()> {
    begin_reclaim(stall::GLOBAL_RECLAIM)
}

#[raw_tracepoint]
fn cgroup_reclaim_began(_: RawTracePointContext) -> Option<()> {
    begin_reclaim(stall::CGROUP_RECLAIM)
}

#[raw_tracepoint]
fn reclaim_ended(_: RawTracePointContext) -> Option<()> {
    let thread = threads::get(Task::current())?;
    let (now_ns, since_ns) = (settle(thread), atomic::swap(&mut thread.reclaim.since_ns, 0));
    if since_ns != 0 {
        record(thread, thread.reclaim.subject, since_ns, now_ns);
    }
    None
}

#[btf_tracepoint(function = "mm_compaction_try_to_compact_pages")]
fn compaction_began(context: BtfTracePointContext) -> Option<()> {
    let thread = traced()?;
    finish_compaction(thread);
    thread.compaction =
        Open { since_ns: now_ns(), subject: (context.arg::<u32>(0) & stall::ORDER_MASK).into() };
    None
}

#[raw_tracepoint]
fn zone_deferred(_: RawTracePointContext) -> Option<()> {
    note_outcome(stall::DEFERRED).map(drop)
}

#[btf_tracepoint(function = "mm_compaction_end")]
fn zone_compacted(context: BtfTracePointContext) -> Option<()> {
    let outcome = outcome_of(context.arg(4));
    let thread = note_outcome(outcome)?;
    if outcome == stall::SUCCEEDED && config!(sees_compaction_end) == 0 {
        finish_compaction(thread);
    }
    None
}

#[kretprobe]
fn compaction_ended(context: RetProbeContext) -> Option<()> {
    finish_compaction(note_outcome(outcome_of(context.ret()))?);
    None
}

#[raw_tracepoint]
fn staller_exiting(_: RawTracePointContext) -> Option<()> {
    finish_compaction(threads::get(Task::current())?);
    None
}

/// Zero for a compaction that was skipped.
#[inline(always)]
fn outcome_of(result: u32) -> u32 {
    match result {
        _ if result == config!(compact_success) => stall::SUCCEEDED,
        _ if result == config!(compact_deferred) => stall::DEFERRED,
        _ if result == config!(compact_skipped) => 0,
        _ => stall::FAILED,
    }
}

/// The best outcome of any zone is that of the whole.
#[inline(always)]
fn note_outcome(outcome: u32) -> Option<&'static mut Thread> {
    let thread = threads::get(Task::current()).filter(|thread| thread.compaction.since_ns != 0)?;
    let subject = thread.compaction.subject as u32;
    thread.compaction.subject =
        (subject & stall::ORDER_MASK | outcome.max(subject & stall::OUTCOME_MASK)).into();
    thread.compaction_seen_ns = now_ns();
    Some(thread)
}

/// Records the current thread's open compaction, which is known to be over.
#[inline(always)]
pub fn finish_compaction(thread: &mut Thread) {
    if config!(stalls) != 0 && thread.compaction.since_ns != 0 {
        let (since_ns, subject) =
            (atomic::swap(&mut thread.compaction.since_ns, 0), thread.compaction.subject);
        if since_ns != 0 && subject as u32 & stall::OUTCOME_MASK != 0 {
            record(thread, subject, since_ns, thread.compaction_seen_ns);
        }
    }
}

/// Reports another thread's open stall. Where a compaction's end cannot be seen, it is taken to be over
/// at the capture's end.
#[inline(always)]
pub fn sight(thread: &mut Thread, claim: bool, sighting: &mut Sighting) {
    if config!(stalls) == 0 {
        return;
    }
    let open = &mut sighting.open[Kind::Stall as usize];
    *open = Open {
        since_ns: atomic::take_if(claim, &mut thread.reclaim.since_ns),
        subject: thread.reclaim.subject,
    };
    if open.since_ns == 0 && config!(sees_compaction_end) != 0 {
        open.since_ns = atomic::take_if(claim, &mut thread.compaction.since_ns);
        open.subject = thread.compaction.subject;
    } else if claim
        && open.since_ns == 0
        && thread.compaction.subject as u32 & stall::OUTCOME_MASK != 0
    {
        *open = Open {
            since_ns: atomic::swap(&mut thread.compaction.since_ns, 0),
            subject: thread.compaction.subject,
        };
        sighting.stall_seen_ns = thread.compaction_seen_ns;
    }
}
