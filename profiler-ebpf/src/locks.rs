//! Times the traced threads' waits for kernel locks.
//!
//! Hooks: `contention_begin` and `contention_end`. They run inside the locking code, where taking any lock could
//! deadlock, so nothing here uses task storage or a map of the kernel's that locks or allocates.
//! The probe of context switches also calls this module, because a waiter can spin again after it has slept, and
//! the kernel does not always announce that.
//! Yields: the timings of those waits, as [`profiler_common::locks`] describes them.
//!
//! A wait can contain others: for the spinlock that guards a lock's queue, or in an interrupt. Only the outermost
//! is recorded, so that no time is counted twice. All the slow work is done as a wait begins, because at its end
//! the thread holds the lock.

use aya_ebpf::{
    EbpfContext, helpers::bpf_get_current_task, macros::raw_tracepoint,
    programs::RawTracePointContext,
};
use profiler_common::{
    control::Loss,
    layout::Field,
    locks::{Type, amount, flag, kind},
    tag::{Outcome, Tag},
    wide::{Pending, vote},
};

use crate::{
    arch,
    config::stream,
    control::{self, now_ns},
    global::global,
    kernel::{Task, copy_from, has, offset, visible_tid_at},
    kernel_stacks, members,
    meter::metered,
    pending::Slot,
    wide,
};

stream!(
    /// Time from when a thread finds a kernel lock taken until it gets it.
    LOCK_STREAM
);

/// How many frames are kept: those of the probe and the locking code, and the first callers.
const FRAMES: usize = 9;
/// A spinlock that seems to have been awaited for longer than this, in nanoseconds, was taken unseen.
const LONGEST_SPIN_NS: u64 = 1_000_000_000;
/// The bits of a lock's owner that are flags, and the one among them that marks a semaphore held by readers.
const OWNER_FLAGS: usize = 7;
const HELD_BY_READERS: usize = 1;
const FILE_TYPE: u16 = 0o170_000;
const DIRECTORY: u16 = 0o040_000;

// The words of a wait's state.
const LOCK: usize = 0;
/// When the thread began to spin, or zero if it is not spinning.
const SPINNING_SINCE_NS: usize = 1;
/// The thread's time off a CPU so far, and when it last left one, or zero while it runs.
const OFF_CPU_NS: usize = 2;
const LEFT_CPU_NS: usize = 3;
const QUEUED_NS: usize = 4;
/// The id of the lock's owner, followed by the two words of its name.
const OWNER: usize = 5;

#[raw_tracepoint]
fn lock_contended(context: RawTracePointContext) -> Option<()> {
    metered!(Lock, begin(&context))
}

#[inline(always)]
fn begin(context: &RawTracePointContext) -> Option<()> {
    let (task, lock, flags) = (Task::current(), context.arg::<u64>(0), context.arg::<u32>(1));
    if !members::is_traced(task) {
        return None;
    }
    let (mut slot, is_new) = Slot::claim(LOCK_STREAM.get(), task.global_tid().into())?;
    if !is_new {
        if continues(slot.pending, lock, flags, now_ns()) {
            return None;
        }
        control::lose_if_open(Loss::Unpaired);
    }
    let Pending { state, operation, .. } = slot.pending;
    (state[LOCK], state[OFF_CPU_NS], state[LEFT_CPU_NS]) = (lock, 0, 0);
    state[QUEUED_NS] = task.schedstat().queued_ns;
    operation.subject[2] = kernel_stacks::current::<FRAMES>(context.as_ptr());
    wide::charge_to_current(operation);
    describe_lock(slot.pending, lock as usize, flags);
    // The clock is read last, because unwinding the stack takes longer than most waits.
    let now_ns = now_ns();
    slot.pending.state[SPINNING_SINCE_NS] = if flags & flag::SPIN != 0 { now_ns } else { 0 };
    slot.start(now_ns);
    None
}

/// Whether a new wait is a part of the one that its thread is in. A mutex announces each change between spinning
/// and sleeping as a new wait.
#[inline(always)]
fn continues(wait: &mut Pending, lock: u64, flags: u32, now_ns: u64) -> bool {
    let state = &mut wait.state;
    // The start is missing while an interrupted probe is still filling the slot in.
    if wait.since_ns == 0 {
        return true;
    }
    if state[LOCK] != lock {
        let is_abandoned =
            state[SPINNING_SINCE_NS] != 0 && now_ns - state[SPINNING_SINCE_NS] > LONGEST_SPIN_NS;
        return matches!(
            Type::of(flags),
            Type::Spinlock | Type::RwlockRead | Type::RwlockWrite | Type::RealTime
        ) && !is_abandoned;
    }
    match (Type::of(flags), flags & flag::SPIN != 0, state[SPINNING_SINCE_NS]) {
        (Type::Mutex, true, 0) => state[SPINNING_SINCE_NS] = now_ns,
        (Type::Mutex, false, 1..) => state[SPINNING_SINCE_NS] = 0,
        // A real-time lock for readers and writers starts with the mutex that it is built on.
        (Type::RealTime, ..) => {}
        _ => return false,
    }
    true
}

global! {
    /// Notes a lock's type, its kind and its owner.
    fn describe_lock(wait: &mut Pending; lock: usize, flags: u32) {
        if !LOCK_STREAM.get().is_on() {
            return;
        }
        let (lock_type, Pending { state, operation, .. }) = (Type::of(flags), wait);
        operation.tag = Tag::new(LOCK_STREAM.get(), Outcome::Finished, 0).with_part(lock_type as u32);
        let owner = owner_of(lock, lock_type, flags);
        state[OWNER] = 0;
        if owner != 0 {
            let name: [u64; 2] = copy_from(owner + offset(Field::TaskName)).unwrap_or_default();
            (state[OWNER], state[OWNER + 1], state[OWNER + 2]) = (visible_tid_at(owner).into(), name[0], name[1]);
        }
        (operation.subject[0], operation.subject[1]) = match lock_type {
            _ if arch::is_static(lock) => (lock as u64, kind::UNKNOWN),
            Type::RwsemRead | Type::RwsemWrite => (0, kind_of_semaphore(lock, owner)),
            Type::Spinlock if inode_with(lock, Field::InodePagesLock).is_some() => (0, kind::PAGE_CACHE),
            _ => (0, kind::UNKNOWN),
        };
    }
}

/// The address of the task that holds a lock, or zero if the kernel does not record that.
#[inline(always)]
fn owner_of(lock: usize, lock_type: Type, flags: u32) -> usize {
    let read = |field| if has(field) { copy_from(lock + offset(field)).unwrap_or(0) } else { 0 };
    let owner = match lock_type {
        Type::Mutex => read(Field::MutexOwner),
        Type::RealTime if flags == flag::REAL_TIME => read(Field::RealTimeMutexOwner),
        Type::RwsemRead | Type::RwsemWrite => {
            Some(read(Field::RwsemOwner)).filter(|it| it & HELD_BY_READERS == 0).unwrap_or(0)
        }
        _ => 0,
    };
    owner & !OWNER_FLAGS
}

#[inline(always)]
fn kind_of_semaphore(lock: usize, owner: usize) -> u64 {
    let guards_memory_of = |task: usize| {
        task != 0
            && copy_from(task + offset(Field::TaskMemory))
                == Some(lock.wrapping_sub(offset(Field::MmLock)))
    };
    // SAFETY: this BPF helper only returns the current task's address, and takes no pointer.
    if guards_memory_of(unsafe { bpf_get_current_task() } as usize) || guards_memory_of(owner) {
        kind::MMAP_LOCK
    } else if let Some(inode) = inode_with(lock, Field::InodeLock) {
        let mode: u16 = copy_from(inode + offset(Field::InodeMode)).unwrap_or(0);
        if mode & FILE_TYPE == DIRECTORY { kind::DIRECTORY } else { kind::INODE }
    } else if inode_with(lock, Field::InodeMappingsLock).is_some() {
        kind::FILE_MAPPINGS
    } else {
        kind::UNKNOWN
    }
}

/// The inode of which a lock is the given member, if it is. An inode is known by its pointer to itself.
#[inline(always)]
fn inode_with(lock: usize, member: Field) -> Option<usize> {
    let inode = lock.wrapping_sub(offset(member));
    (copy_from(inode + offset(Field::InodeItself)) == Some(inode)).then_some(inode)
}

#[inline(always)]
pub fn on_switch(previous: Task, next: Task) {
    let (previous, next) = (previous.global_tid(), next.global_tid());
    if LOCK_STREAM.get().is_on()
        && (Slot::may_exist(previous.into()) || Slot::may_exist(next.into()))
    {
        switch_waiters(previous, next);
    }
}

global! {
    fn switch_waiters(; previous: u32, next: u32) {
        if let Some(Slot { pending: Pending { state, .. }, .. }) = Slot::find(LOCK_STREAM.get(), previous.into()) {
            let now_ns = now_ns();
            (state[OFF_CPU_NS], state[LEFT_CPU_NS]) = (off_cpu_ns(state, now_ns), now_ns);
        }
        if let Some(Slot { pending: Pending { state, .. }, .. }) = Slot::find(LOCK_STREAM.get(), next.into()) {
            (state[OFF_CPU_NS], state[LEFT_CPU_NS]) = (off_cpu_ns(state, now_ns()), 0);
        }
    }
}

/// A waiter's time off a CPU. If the probes missed its return to one, it counts as off until now.
#[inline(always)]
fn off_cpu_ns(state: &[u64; 8], now_ns: u64) -> u64 {
    state[OFF_CPU_NS]
        + if state[LEFT_CPU_NS] == 0 { 0 } else { now_ns.saturating_sub(state[LEFT_CPU_NS]) }
}

#[raw_tracepoint]
fn lock_taken(context: RawTracePointContext) -> Option<()> {
    metered!(Lock, end(&context))
}

#[inline(always)]
fn end(context: &RawTracePointContext) -> Option<()> {
    let task = Task::current();
    let mut slot = Slot::find(LOCK_STREAM.get(), task.global_tid().into())?;
    if slot.pending.state[LOCK] != context.arg(0)
        || slot.pending.since_ns == 0
        || slot.is_left_to_profiler()
    {
        return None;
    }
    let (now_ns, errno) = (now_ns(), context.arg::<i32>(1).unsigned_abs());
    if let Some(mut measurement) = slot.measure(now_ns, errno) {
        let (state, amounts) = (&slot.pending.state, &mut measurement.amounts);
        let off_cpu_ns = off_cpu_ns(state, now_ns).min(measurement.elapsed_ns);
        let queued_ns = (task.schedstat().queued_ns - state[QUEUED_NS]).min(off_cpu_ns);
        (amounts[amount::BLOCKED_NS], amounts[amount::RUNQUEUE_NS]) =
            (off_cpu_ns - queued_ns, queued_ns);
        if state[OWNER] != 0 {
            (amounts[vote::TID], amounts[vote::NAME], amounts[vote::NAME + 1]) =
                (state[OWNER], state[OWNER + 1], state[OWNER + 2]);
            measurement.is_vote = 1;
        }
        wide::record(&mut slot.pending.operation, &mut measurement);
    }
    slot.release();
    None
}
