//! Which threads are traced.
//!
//! Membership of a process tree is a role that `fork` hands down. Names and cgroups are compared
//! afresh at each use, so that a rename or a move needs no bookkeeping.
//!
//! Hooks: `sched_process_fork`, `task_rename`.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use profiler_common::{
    config::MAX_PATTERNS,
    layout::Field,
    thread::{Thread, call_state, role},
};

use crate::{
    atomic,
    config::config,
    control,
    kernel::{Object, Task},
    ledger, mappings,
    meter::metered,
    postgres, threads,
};

/// How far below a target cgroup a task is still found.
const MAX_CGROUP_DEPTH: usize = 32;

/// Whether the task is a target by its name or its cgroup, or because everything is.
#[inline(always)]
pub fn matches(task: Task) -> bool {
    let fits = config!(whole_machine) != 0
        || (config!(name_count) != 0 && has_target_name(task))
        || (config!(cgroup_count) != 0 && is_in_target_cgroup(task));
    fits && (config!(windows) == 0 || config!(pid_namespace) == 0 || is_in_reach(task))
}

/// Whether a census visits it. Nothing could wipe the state of any other between windows.
#[inline(never)]
fn is_in_reach(task: Task) -> bool {
    task.visible_tid() != 0
}

#[inline(always)]
pub fn is_traced(task: Task, thread: &Thread) -> bool {
    thread.role == role::MEMBER || matches(task)
}

/// The state of a thread that is or was traced.
#[inline(always)]
pub fn state(task: Task) -> Option<&'static mut Thread> {
    match threads::get(task) {
        None if matches(task) => threads::get_or_create(task),
        thread => thread,
    }
}

#[inline(never)]
fn has_target_name(task: Task) -> bool {
    let Some(leader) = task.leader() else { return false };
    let name = leader.name();
    let found = (0..MAX_PATTERNS)
        .take_while(|&index| index < config!(name_count) as usize)
        .any(|index| config!(names[index]).matches(name));
    found && leader.visible_tid() != 0
}

#[inline(never)]
fn is_in_target_cgroup(task: Task) -> bool {
    let mut next =
        task.0.follow(Field::TaskCgroups).and_then(|set| set.follow(Field::CssSetCgroup));
    for _ in 0..=MAX_CGROUP_DEPTH {
        let Some(cgroup) = next else { break };
        if is_target_cgroup(cgroup) {
            return true;
        }
        next = cgroup.follow(Field::CgroupParent).and_then(|state| state.follow(Field::CssCgroup));
    }
    false
}

#[inline(always)]
fn is_target_cgroup(cgroup: Object) -> bool {
    let Some(node) = cgroup.follow(Field::CgroupNode) else { return false };
    let id: u64 = node.read(Field::NodeId);
    (0..MAX_PATTERNS)
        .take_while(|&index| index < config!(cgroup_count) as usize)
        .any(|index| config!(cgroup_ids[index]) == id)
}

#[inline(always)]
fn role_of(task: Option<Task>) -> u32 {
    task.and_then(threads::get).map_or(role::NONE, |thread| thread.role)
}

/// Whether a task that was there before the probes belongs to a traced tree.
#[inline(always)]
pub fn is_kin_of_member(task: Task) -> bool {
    role_of(task.leader()) == role::MEMBER
        || (config!(follow_children) != 0 && role_of(task.parent()) == role::MEMBER)
}

#[btf_tracepoint(function = "sched_process_fork")]
fn task_forked(context: BtfTracePointContext) -> Option<()> {
    metered!(Scheduler, fork(&context))
}

#[inline(always)]
fn fork(context: &BtfTracePointContext) -> Option<()> {
    let (parent, child) = (Task::argument(context, 0)?, Task::argument(context, 1)?);
    let is_thread = parent.global_pid() == child.global_pid();
    let role = match role_of(Some(parent)) {
        role::MEMBER if is_thread || config!(follow_children) != 0 => role::MEMBER,
        role::PROFILER if is_thread => role::PROFILER,
        role::PROFILER => role::LAUNCHED,
        _ if matches(child) => role::NONE,
        _ => return None,
    };
    let thread = threads::get_or_create(child)?;
    thread.role = role;
    // Otherwise a census will find it.
    if atomic::load(&control::get()?.is_attached) != 0 {
        // The child leaves the fork without having entered it.
        thread.call_state = call_state::IGNORED;
        ledger::begin(thread);
    }
    postgres::forked(parent, &mut thread.member);
    if !is_thread {
        mappings::forked(parent, child);
    }
    debug!(context, "following new thread {}", child.global_tid());
    None
}

/// An exec renames its task too, after it has given it the leader's id.
#[btf_tracepoint(function = "task_rename")]
fn task_renamed(context: BtfTracePointContext) -> Option<()> {
    let task = Task::argument(&context, 0)?;
    let thread = threads::get(task)?;
    if thread.role == role::LAUNCHED {
        thread.role = role::MEMBER;
    }
    // It may be in another program now.
    (thread.member, thread.status_places) = Default::default();
    if config!(thread_names) != 0 || task.global_tid() == task.global_pid() {
        // It will check in again, under its new name.
        atomic::store(&mut thread.owner.epoch, 0);
    }
    None
}
