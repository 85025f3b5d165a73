//! Reads a PostgreSQL process's role, wait event and query id from the process's own variables.
//!
//! Hooks: none. The core probes call this module through [`crate::enricher`].
//! Yields: the role in each thread's identity, the status in each stack sample, and the timings of wait
//! events and of queries.

use profiler_common::{
    arch::native::{EPOLL_WAIT, PREAD64, RECVFROM, SENDTO},
    layout::Field,
    ledger::Line,
    postgres::{
        self, MAX_SERVERS, Server, ServerProcess, Status, StatusAddresses, WORKER_TYPE_OFFSET,
        part, role,
    },
    scan::Snapshot,
    tag::{Outcome, Tag},
    thread::Thread,
};

use crate::{
    atomic,
    config::{config, constant, stream},
    global::global,
    kernel::Task,
    table::{self, Detail, Sample},
    user_memory::read,
};

stream!(
    /// Syscall time by PostgreSQL wait event. The key (subject) is a [`Status::wait`].
    POSTGRES_WAIT_STREAM
);
stream!(
    /// Time by PostgreSQL query. The key (subject) is the query id, and the subcategory is one of [`part`].
    POSTGRES_QUERY_STREAM
);
constant!(
    /// The PostgreSQL executables that the probes recognise. Unused entries are zero.
    POSTGRES_SERVERS: [Server; MAX_SERVERS]
);

/// Reads one member of the description of the PostgreSQL executable ([`Server`]) with the given index.
macro_rules! server {
    ($index:expr, $member:ident) => {
        POSTGRES_SERVERS.read(|servers| &servers[$index].$member)
    };
}

#[inline(always)]
pub fn is_on() -> bool {
    config!(enricher) != 0
}

#[inline(always)]
fn server_index(process: ServerProcess) -> usize {
    usize::from(atomic::load(&process.server)).wrapping_sub(1) % MAX_SERVERS
}

/// Finds out which PostgreSQL executable a task runs, if any, unless that is known already.
#[inline(always)]
pub fn identify_process(task: Task, process: &mut ServerProcess) {
    if !is_on() || process.server != 0 {
        return;
    }
    let Some(memory) = task.memory() else { return };
    let inode = memory.follow(Field::MmProgram).and_then(|file| file.follow(Field::FileInode));
    let inode = inode.map_or(0, |inode| inode.read::<u64>(Field::InodeNumber));
    let code_bytes =
        memory.read::<u64>(Field::MmCodeEnd).wrapping_sub(memory.read(Field::MmCodeStart));
    // Only the low half of the inode number is compared, because overlayfs can add high bits.
    let is_match = |index: usize| {
        server!(index, inode) as u32 == inode as u32 && server!(index, code_bytes) == code_bytes
    };
    // A task that is in the middle of an exec has no code yet, and is looked at again later.
    if code_bytes != 0 {
        match (0..MAX_SERVERS).find(|&index| is_match(index)) {
            Some(index) => process.server = index as u16 + 1,
            None => (process.server, process.is_final) = (ServerProcess::NOT_A_SERVER, 1),
        }
    }
}

/// Marks the child of a PostgreSQL process as running the same executable, with no role yet.
#[inline(always)]
pub fn on_fork(parent: Task, child: &mut ServerProcess) {
    identify_process(parent, child);
    if is_on() && child.server != ServerProcess::NOT_A_SERVER {
        child.role = role::STARTING;
    }
}

/// Forgets which PostgreSQL executable and role a renamed thread's process had, because an exec may
/// have replaced its program.
#[inline(always)]
pub fn on_rename(thread: &mut Thread) {
    (thread.process, thread.enricher.addresses) = Default::default();
}

/// Rereads the current process's PostgreSQL role, such as checkpointer, until that can no longer change.
#[inline(always)]
pub fn refresh_process(thread: &mut Thread) {
    if is_on() && thread.process.is_final == 0 {
        read_role(thread);
    }
}

/// Corrects the PostgreSQL role given in a timer's stack sample. A PostgreSQL process that started and is
/// exiting between two tracing windows has never had its role read, and the role is gone with its memory.
#[inline(always)]
pub fn finish_sample_identity(task: Task, thread: &Thread, sampled: &mut ServerProcess) {
    if task.is_exiting() && thread.process.role == role::STARTING {
        sampled.server = ServerProcess::NOT_A_SERVER;
    }
}

/// Reports, for the task iterator, a thread's user time that no PostgreSQL query has been charged with yet.
#[inline(always)]
pub fn add_to_snapshot(thread: &Thread, snapshot: &mut Snapshot) {
    snapshot.enricher.uncharged_user_ns =
        thread.reported[Line::User as usize].saturating_sub(thread.enricher.charged_user_ns);
}

/// The address of the current process's code, if the process is known to be PostgreSQL.
#[inline(always)]
fn code_start(process: ServerProcess) -> Option<u64> {
    let is_known = is_on() && process.server != 0 && process.server != ServerProcess::NOT_A_SERVER;
    Some(Task::current().memory().filter(|_| is_known)?.read(Field::MmCodeStart))
}

global! {
    fn read_role(thread: &mut Thread;) {
        let (before, process) = (thread.process, &mut thread.process);
        identify_process(Task::current(), process);
        let Some(base) = code_start(*process) else { return };
        process.is_read = 1;
        let (server, pointer) = (server_index(*process), |address| read::<u64>(address).unwrap_or(0));
        if let Some(kind @ 1..) = read::<u32>(base + server!(server, backend_type)) {
            let entry = pointer(base + server!(server, worker_entry));
            process.role = read(entry + WORKER_TYPE_OFFSET).and_then(postgres::worker_role).unwrap_or(kind);
            // A PostgreSQL backend can still turn into a WAL sender until it has a status entry.
            process.is_final = (pointer(base + server!(server, status_pointer)) != 0).into();
        }
        if (process.server, process.role) != (before.server, before.role) {
            // An invalid generation number (epoch) makes the thread register in the probes' table
            // again, under its new role.
            thread.cells.epoch = 0;
        }
    }
}

/// Reads the current thread's PostgreSQL wait event and query id for a stack sample.
#[inline(always)]
pub fn read_status_for_stack(thread: &mut Thread, status: &mut Status) {
    read_status(thread, status, u32::MAX);
}

global! {
    /// Reads the current thread's PostgreSQL wait event and query id. Each read of user memory costs as
    /// much as the rest of a probe, so reads that cannot matter for the given syscall are skipped.
    fn read_status(thread: &mut Thread, status: &mut Status; syscall: u32) {
        (status.wait, status.query_id) = (0, 0);
        // The verifier checks a global function on its own, without its callers' conditions.
        if !is_on() {
            return;
        }
        // Once a PostgreSQL process has a status entry, the addresses of its wait event and query id
        // change only while it exits. It makes none of these three frequent syscalls then, so they can
        // use the cached addresses.
        let is_known = thread.enricher.addresses.wait.min(thread.enricher.addresses.query_id) != 0;
        if !is_known || !matches!(syscall, PREAD64 | SENDTO | EPOLL_WAIT) {
            thread.enricher.addresses = find_status(thread.process).unwrap_or_default();
        }
        let StatusAddresses { wait, query_id } = thread.enricher.addresses;
        // PostgreSQL's sockets never block, so it calls `sendto` under no wait event.
        if syscall != SENDTO && wait != 0 && let Some(wait @ 1..) = read::<u32>(wait) {
            status.wait = u64::from(thread.process.server) << 32 | u64::from(wait);
        }
        if query_id != 0 && !postgres::is_idle(status.wait) {
            status.query_id = read(query_id).unwrap_or(0);
        }
    }
}

#[inline(always)]
fn find_status(process: ServerProcess) -> Option<StatusAddresses> {
    let (base, server) = (code_start(process)?, server_index(process));
    let entry = read::<u64>(base + server!(server, status_pointer)).unwrap_or(0);
    Some(StatusAddresses {
        wait: read(base + server!(server, wait_pointer)).unwrap_or(0),
        query_id: if entry == 0 { 0 } else { entry + server!(server, query_id_offset) },
    })
}

/// Records a finished syscall a second time, keyed by its PostgreSQL wait event and its query. The wait event
/// is still set at the syscall's exit, because PostgreSQL clears it only after the call has returned.
#[inline(always)]
pub fn on_syscall_exit(thread: &mut Thread, sample: &mut Sample) {
    // PostgreSQL's sockets never block, so it calls `recvfrom` under no wait event.
    if is_on()
        && config!(scheduler) != 0
        && sample.subject != RECVFROM.into()
        && thread.process.server != ServerProcess::NOT_A_SERVER
    {
        // The process's PostgreSQL role is normally read at a syscall's entry, which no probe saw if it
        // preceded the capture.
        refresh_process(thread);
        record_status(thread, sample);
    }
}

global! {
    /// Records a syscall under its PostgreSQL wait event and query. To save BPF stack space, this
    /// modifies the caller's `Sample` in place, and restores it before returning.
    fn record_status(thread: &mut Thread, call: &mut Sample;) {
        let mut status = Status { wait: 0, query_id: 0 };
        read_status(thread, &mut status, call.subject as u32);
        let user_ns = thread.ledger.totals[Line::User as usize];
        let user_ns = user_ns - core::mem::replace(&mut thread.enricher.charged_user_ns, user_ns);
        let user_ns = user_ns.saturating_sub(config!(entry_ns).into());
        let (tag, number) = (call.tag, call.subject);
        if status.wait != 0 {
            call.tag = tag.without_errno().with_stream(POSTGRES_WAIT_STREAM.get());
            call.subject = status.wait;
            table::record_rare(&mut thread.cells, call);
        }
        if status.query_id != 0 && config!(ledger) != 0 && let Some(part) = postgres::part_of(status.wait, number as u32) {
            let query_tag = |part| Tag::new(POSTGRES_QUERY_STREAM.get(), Outcome::Finished, 0).with_part(part);
            let elapsed_ns = call.elapsed_ns;
            // A PostgreSQL server can run thousands of different queries, so each category of a query's
            // time gets one table entry rather than a histogram.
            (call.tag, call.subject, call.detail) = (query_tag(part), status.query_id, Detail::TotalOnly);
            table::record_rare(&mut thread.cells, call);
            (call.tag, call.elapsed_ns) = (query_tag(part::USER), user_ns);
            table::record_rare(&mut thread.cells, call);
            (call.elapsed_ns, call.detail) = (elapsed_ns, Detail::Histogram);
        }
        (call.tag, call.subject) = (tag, number);
    }
}
