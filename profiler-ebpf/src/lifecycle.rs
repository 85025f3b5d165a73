//! Follows forks, execs and renames, to keep each thread's identity, and whether it is traced, up to date.
//!
//! Hooks: `task_newtask`, `task_rename`. Every capture attaches them, and they stay attached between
//! tracing windows.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use profiler_common::thread::{Thread, call_state, role};

use crate::{
    atomic, config::config, control, enricher, kernel::Task, ledger, mappings, members,
    meter::metered, targets, threads,
};

/// Follows a new thread or process. This tracepoint fires in the parent, for every new task. The threads
/// that io_uring and vhost add to a process never pass `sched_process_fork`.
#[btf_tracepoint(function = "task_newtask")]
fn task_forked(context: BtfTracePointContext) -> Option<()> {
    metered!(Scheduler, fork(&context))
}

#[inline(always)]
fn fork(context: &BtfTracePointContext) -> Option<()> {
    let (parent, child) = (Task::current(), Task::argument(context, 0)?);
    let is_thread = parent.global_pid() == child.global_pid();
    // The id may be that of a traced thread that has exited.
    members::mark(child, false);
    let role = match targets::role_of(Some(parent)) {
        role::IN_TREE if is_thread || config!(follow_children) != 0 => role::IN_TREE,
        role::PROFILER if is_thread => role::PROFILER,
        role::PROFILER => role::LAUNCHED,
        _ if targets::matches(child) => role::NONE,
        _ => return None,
    };
    let thread = threads::get_or_create(child)?;
    thread.role = role;
    members::mark(child, role == role::IN_TREE || role == role::LAUNCHED);
    // While the other probes are detached they would miss the child's events, so a later scan of all
    // tasks must find it.
    if atomic::load(&control::get().is_attached) != 0 {
        // The child will exit from the fork syscall without having entered it.
        thread.call_state = call_state::IGNORED;
        ledger::on_fork(thread);
    }
    enricher::on_fork(parent, &mut thread.process);
    share_process(child, thread);
    if !is_thread {
        mappings::on_fork(parent, child);
    }
    debug!(context, "following new thread {}", child.global_tid());
    None
}

/// Tells a kernel worker inside a process, such as io_uring's, what is known about that process, such as
/// its PostgreSQL role. Other threads find that out at their syscalls, and a worker makes none.
#[inline(always)]
pub fn share_process(task: Task, thread: &mut Thread) {
    if enricher::is_on()
        && task.is_process_worker()
        && let Some(leader) = task.leader().and_then(threads::peek)
    {
        thread.process = leader.process;
    }
}

/// Handles renames and execs. An exec renames its task, after giving it the thread group leader's id.
#[btf_tracepoint(function = "task_rename")]
fn task_renamed(context: BtfTracePointContext) -> Option<()> {
    let task = Task::argument(&context, 0)?;
    let thread = threads::get(task)?;
    if thread.role == role::LAUNCHED {
        thread.role = role::IN_TREE;
    }
    // A worker names itself as it starts, and cannot have called exec.
    if !task.is_process_worker() {
        enricher::on_rename(thread);
    }
    if config!(thread_names) != 0 || task.global_tid() == task.global_pid() {
        // An invalid generation number (epoch) makes the thread register in the probes' table again,
        // under its new name.
        atomic::store(&mut thread.cells.epoch, 0);
    }
    None
}
