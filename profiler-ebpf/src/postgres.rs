//! Reads what a PostgreSQL process is and what it waits for, from its own variables.
//!
//! Hooks: none; those of syscalls, faults and stacks call in here.
//! Yields: the role in each identity, and rows of [`Kind::Wait`] and [`Kind::Query`].

use profiler_common::{
    layout::Field,
    ledger::Line,
    postgres::{self, MAX_SERVERS, Member, Places, Status, WORKER_TYPE_OFFSET, part, role},
    table::{Kind, Outcome, Tag},
    thread::Thread,
};

use crate::{
    atomic,
    config::config,
    global::global,
    kernel::Task,
    table::{self, Sample},
    user_memory::read,
};

/// A server makes these under no wait event: its sockets never block.
const SENDTO: u32 = 44;
const RECVFROM: u32 = 45;
const PREAD: u32 = 17;
const EPOLL_WAIT: u32 = 232;

#[inline(always)]
fn index(member: Member) -> usize {
    usize::from(atomic::load(&member.server)).wrapping_sub(1) % MAX_SERVERS
}

/// Finds out which server's program a task runs, if that is not known yet.
#[inline(always)]
pub fn recognise(task: Task, member: &mut Member) {
    if config!(server_count) == 0 || member.server != 0 {
        return;
    }
    let Some(memory) = task.memory() else { return };
    let inode = memory.follow(Field::MmProgram).and_then(|file| file.follow(Field::FileInode));
    let inode = inode.map_or(0, |inode| inode.read::<u64>(Field::InodeNumber));
    let code_bytes =
        memory.read::<u64>(Field::MmCodeEnd).wrapping_sub(memory.read(Field::MmCodeStart));
    // An overlay can add high bits to an inode's number.
    let is_it = |index: usize| {
        config!(servers[index].inode) as u32 == inode as u32
            && config!(servers[index].code_bytes) == code_bytes
    };
    // In the middle of an exec, there is no code yet.
    if code_bytes != 0 {
        match (0..MAX_SERVERS).find(|&index| is_it(index)) {
            Some(index) => member.server = index as u16 + 1,
            None => (member.server, member.is_settled) = (Member::STRANGER, 1),
        }
    }
}

/// The child of a server's process has its program, and no role yet.
#[inline(always)]
pub fn forked(parent: Task, child: &mut Member) {
    recognise(parent, child);
    if config!(server_count) != 0 && child.server != Member::STRANGER {
        child.role = role::STARTING;
    }
}

/// Keeps the current thread's role up to date, until it is final.
#[inline(always)]
pub fn attend(thread: &mut Thread) {
    if config!(server_count) != 0 && thread.member.is_settled == 0 {
        read_role(thread);
    }
}

#[inline(always)]
fn code_start(member: Member) -> Option<u64> {
    let is_known =
        config!(server_count) != 0 && member.server != 0 && member.server != Member::STRANGER;
    Some(Task::current().memory().filter(|_| is_known)?.read(Field::MmCodeStart))
}

global! {
    fn read_role(thread: &mut Thread;) {
        let (before, member) = (thread.member, &mut thread.member);
        recognise(Task::current(), member);
        let Some(base) = code_start(*member) else { return };
        member.is_read = 1;
        let (server, pointer) = (index(*member), |address| read::<u64>(address).unwrap_or(0));
        if let Some(kind @ 1..) = read::<u32>(base + config!(servers[server].backend_type)) {
            let entry = pointer(base + config!(servers[server].worker_entry));
            member.role = read(entry + WORKER_TYPE_OFFSET).and_then(postgres::worker_role).unwrap_or(kind);
            // A backend can still turn into a WAL sender until it has a status.
            member.is_settled = (pointer(base + config!(servers[server].status_pointer)) != 0).into();
        }
        if (member.server, member.role) != (before.server, before.role) {
            // It will check in again, in its new role.
            thread.owner.epoch = 0;
        }
    }
}

global! {
    /// That of the current thread. Each read costs as much as the rest of a probe, so none is made
    /// that the syscall with this number cannot need.
    pub fn read_status(thread: &mut Thread, status: &mut Status; syscall: u32) {
        (status.wait, status.query_id) = (0, 0);
        // This function is verified apart from its callers' checks.
        if config!(server_count) == 0 {
            return;
        }
        // Once it has a status, the places change only as it exits, when it makes none of these calls.
        let is_known = thread.status_places.wait.min(thread.status_places.query_id) != 0;
        if !is_known || !matches!(syscall, PREAD | SENDTO | EPOLL_WAIT) {
            thread.status_places = find_status(thread.member).unwrap_or_default();
        }
        let Places { wait, query_id } = thread.status_places;
        if syscall != SENDTO && wait != 0 && let Some(wait @ 1..) = read::<u32>(wait) {
            status.wait = u64::from(thread.member.server) << 32 | u64::from(wait);
        }
        if query_id != 0 && postgres::part_of(status.wait, syscall).is_some() {
            status.query_id = read(query_id).unwrap_or(0);
        }
    }
}

#[inline(always)]
fn find_status(member: Member) -> Option<Places> {
    let (base, server) = (code_start(member)?, index(member));
    let entry = read::<u64>(base + config!(servers[server].status_pointer)).unwrap_or(0);
    Some(Places {
        wait: read(base + config!(servers[server].wait_pointer)).unwrap_or(0),
        query_id: if entry == 0 { 0 } else { entry + config!(servers[server].query_id_offset) },
    })
}

/// Records a syscall's sample again, under its wait event and its query. A process clears its wait
/// event only after the call has returned.
#[inline(always)]
pub fn record(thread: &mut Thread, sample: &mut Sample) {
    if config!(server_count) != 0
        && config!(scheduler) != 0
        && sample.subject != RECVFROM.into()
        && thread.member.server != Member::STRANGER
    {
        // A call that began before the capture has had no entry.
        attend(thread);
        record_status(thread, sample);
    }
}

global! {
    fn record_status(thread: &mut Thread, call: &mut Sample;) {
        let mut status = Status { wait: 0, query_id: 0 };
        read_status(thread, &mut status, call.subject as u32);
        let user_ns = thread.ledger.totals[Line::User as usize];
        let user_ns = user_ns - core::mem::replace(&mut thread.query_user_ns, user_ns);
        let user_ns = user_ns.saturating_sub(config!(entry_ns).into());
        let (tag, number) = (call.tag, call.subject);
        if status.wait != 0 {
            (call.tag, call.subject) = (tag.without_errno().with_kind(Kind::Wait), status.wait);
            table::record_rare(&mut thread.owner, call);
        }
        if status.query_id != 0 && config!(ledger) != 0 && let Some(part) = postgres::part_of(status.wait, number as u32) {
            let elapsed_ns = call.elapsed_ns;
            (call.tag, call.subject) = (Tag::new(Kind::Query, Outcome::Finished, part), status.query_id);
            table::record_rare(&mut thread.owner, call);
            (call.tag, call.elapsed_ns) = (Tag::new(Kind::Query, Outcome::Finished, part::USER), user_ns);
            table::record_rare(&mut thread.owner, call);
            call.elapsed_ns = elapsed_ns;
        }
        (call.tag, call.subject) = (tag, number);
    }
}
