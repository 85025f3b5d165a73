//! Works out what the kernel was doing from the names of the functions on its stack.
//!
//! The probes usually know what a sampled thread was doing, such as a syscall or a page fault, from
//! their accounting of its time. This file covers the cases in which they do not: between the
//! tracing windows of `watch`, and on the way back to user mode.

use crate::{
    arch::kernel_symbols::{PAGE_FAULT_MARKER, SYSCALL_MARKERS},
    model::{Activity, Frame},
};

/// The kernel function that runs pending softirqs, under the names that different kernels give it.
pub const SOFTIRQ_LOOPS: [&str; 3] =
    ["handle_softirqs", "__do_softirq", "__softirqentry_text_start"];

/// The kernel functions that do real work after a syscall has ended, on the way back to user mode.
/// Any other kernel time at that point is the cost of entering and leaving the kernel.
const WORK_ON_RETURN: [&str; 5] = [
    "task_work_run",
    "arch_do_signal_or_restart",
    "mem_cgroup_handle_over_high",
    "__mem_cgroup_handle_over_high",
    "schedule",
];

/// The kernel function that handles each softirq, and that softirq's name in `/proc/softirqs`.
const SOFTIRQ_HANDLERS: [(&str, &str); 11] = [
    ("tasklet_hi_action", "HI"),
    ("run_timer_softirq", "TIMER"),
    ("net_tx_action", "NET_TX"),
    ("net_rx_action", "NET_RX"),
    ("blk_done_softirq", "BLOCK"),
    ("irq_poll_softirq", "IRQ_POLL"),
    ("tasklet_action", "TASKLET"),
    ("run_rebalance_domains", "SCHED"),
    ("sched_balance_softirq", "SCHED"),
    ("hrtimer_run_softirq", "HRTIMER"),
    ("rcu_core", "RCU"),
];

/// Whether a kernel stack shows real work, such as delivering a signal, on the way back to user mode.
pub fn is_work_on_return(frames: &[Frame]) -> bool {
    frames.iter().any(|frame| WORK_ON_RETURN.contains(&&*frame.name))
}

/// Returns what a kernel stack shows the kernel doing, such as a syscall or a page fault, and the
/// label of its softirq if it is in one.
pub fn classify(frames: &[Frame]) -> (Activity, Option<String>) {
    let has = |part: &str| frames.iter().any(|frame| frame.name.contains(part));
    if SOFTIRQ_LOOPS.into_iter().any(has) {
        let handler = SOFTIRQ_HANDLERS.iter().find(|(function, _)| has(function));
        (
            Activity::Irq,
            Some(handler.map_or("[softirq]".to_owned(), |(_, name)| format!("[softirq {name}]"))),
        )
    } else if has(PAGE_FAULT_MARKER) {
        (Activity::Fault, None)
    } else if SYSCALL_MARKERS.into_iter().any(has) {
        (Activity::Syscall, None)
    } else {
        (Activity::KernelOther, None)
    }
}
