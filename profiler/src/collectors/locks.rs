//! The collector of the waits for kernel locks.

use profiler_common::{
    layout::Field::*,
    locks::{amount, kind},
    wide::{AMOUNTS, vote},
};

use crate::{
    capture::{
        Collector, Hook, Lookups, Preset, Rows, Stream, WideRow, WideRows, WideSubject, checks,
        task_name,
    },
    machine::functions::{base_name, is_locking},
    model::{
        Row, collector,
        families::{self, KERNEL_LOCKS},
    },
    stacks::is_probe_frame,
};

pub const ALL: &[&Collector] = &[&COLLECTOR];

pub const COLLECTOR: Collector = Collector {
    provides: Some("waits for kernel locks"),
    is_refinement: true,
    presets: &[Preset::Subsystems],
    checks: &[checks::lockdown],
    hooks: &[
        Hook::typed("switched", "sched_switch", &["", "task_struct", "task_struct"]),
        Hook::raw("lock_taken", "contention_end"),
        Hook::raw("lock_contended", "contention_begin"),
    ],
    fields: &[
        TaskMemory,
        MmLock,
        InodeLock,
        InodeMappingsLock,
        InodePagesLock,
        InodeItself,
        InodeMode,
    ],
    streams: &[Stream {
        global: "LOCK_STREAM",
        family: &families::SPINLOCKS,
        rows: Rows::Wide(WideRows { row, add_amounts }),
    }],
    families: &KERNEL_LOCKS,
    enable: |config| config.names_addresses = 1,
    ..Collector::new(collector::LOCKS)
};

/// The locks that are known by the functions that take them, because those take no other. The probes recognise
/// some more by the structs that they are in.
const KNOWN_CALLERS: [(&str, &str); 9] = [
    ("a CPU's run queue", "raw_spin_rq_lock_nested task_rq_lock schedule"),
    (
        "a futex's hash bucket",
        "futex_wake futex_q_lock futex_wait_setup futex_unqueue futex_requeue futex_wake_op",
    ),
    ("a memory zone's free pages", "rmqueue_bulk free_pcppages_bulk free_one_page"),
    (
        "a list of recently used pages",
        "folio_lruvec_lock folio_lruvec_lock_irq folio_lruvec_lock_irqsave",
    ),
    ("a page table", "pte_offset_map_lock"),
    ("a file's position", "fdget_pos"),
    (
        "a directory entry",
        "lockref_get lockref_get_not_dead lockref_get_not_zero lockref_put_or_lock",
    ),
    (
        "a wait queue",
        "wake_up wake_up_common_lock wake_up_sync_key add_wait_queue remove_wait_queue prepare_to_wait_event finish_wait",
    ),
    ("a pipe", "pipe_read pipe_write anon_pipe_read anon_pipe_write pipe_lock"),
];

/// The name of a lock that has no symbol, and the function that asked for it, given the waiter's functions from the
/// innermost on.
fn describe<'a>(lock_kind: u64, stack: &[&'a str]) -> (String, Option<&'a str>) {
    let depth =
        stack.iter().position(|function| !is_probe_frame(function) && !is_locking(function));
    let inner = &stack[..depth.map_or(stack.len(), |depth| depth + 1)];
    let takes_it = |callers: &str| {
        inner.iter().any(|it| callers.split(' ').any(|known| known == it.trim_start_matches('_')))
    };
    let name = match lock_kind {
        kind::MMAP_LOCK => Some("mmap_lock"),
        kind::INODE => Some("an inode's lock"),
        kind::DIRECTORY => Some("a directory's lock"),
        kind::FILE_MAPPINGS => Some("a file's mappings"),
        kind::PAGE_CACHE => Some("a file's page cache"),
        _ => KNOWN_CALLERS.iter().find(|(_, callers)| takes_it(callers)).map(|(name, _)| *name),
    };
    let caller = depth.map(|depth| stack[depth]);
    let unnamed = || caller.map_or("[unknown]".to_owned(), |caller| format!("in {caller}"));
    (name.map_or_else(unnamed, str::to_owned), caller)
}

fn row(subject: WideSubject, lookups: &mut Lookups) -> WideRow {
    let [address, lock_kind, stack] = subject.words;
    let stack = lookups.stack(stack);
    let (name, caller) = describe(
        lock_kind,
        &stack.iter().flatten().map(|symbol| base_name(symbol)).collect::<Vec<_>>(),
    );
    let name = lookups.symbol(address).map_or(name, |symbol| symbol.to_string());
    // The name of an unknown lock has its caller already.
    let caller = caller.filter(|&caller| name.strip_prefix("in ") != Some(caller));
    let family = KERNEL_LOCKS[subject.part as usize % KERNEL_LOCKS.len()];
    WideRow {
        part: caller.map(|caller| caller.to_owned().into()),
        ..WideRow::new(family.key(name))
    }
}

fn add_amounts(amounts: &[u64; AMOUNTS], _: &WideRow, row: &mut Row) {
    row.blocked_ns += amounts[amount::BLOCKED_NS];
    row.runqueue_ns += amounts[amount::RUNQUEUE_NS];
    if amounts[vote::TID] != 0 {
        let name = task_name([amounts[vote::NAME], amounts[vote::NAME + 1]]);
        row.add_waker(amounts[vote::TID] as u32, &name, amounts[vote::LEAD_NS]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_named_by_its_struct_or_else_by_the_first_function_outside_the_locking_code() {
        for (lock_kind, stack, name, caller) in [
            (
                kind::MMAP_LOCK,
                "bpf_prog_1f_begin bpf_trace_run2 rwsem_down_write_slowpath down_write_killable vm_mmap_pgoff",
                "mmap_lock",
                "vm_mmap_pgoff",
            ),
            (
                kind::UNKNOWN,
                "__pv_queued_spin_lock_slowpath _raw_spin_lock raw_spin_rq_lock_nested try_to_wake_up",
                "a CPU's run queue",
                "try_to_wake_up",
            ),
            (
                kind::UNKNOWN,
                "_raw_spin_lock_irqsave try_to_wake_up futex_wake",
                "in try_to_wake_up",
                "try_to_wake_up",
            ),
            (
                kind::UNKNOWN,
                "__mutex_lock __fdget_pos ksys_write",
                "a file's position",
                "__fdget_pos",
            ),
        ] {
            assert_eq!(
                describe(lock_kind, &stack.split(' ').collect::<Vec<_>>()),
                (name.to_owned(), Some(caller))
            );
        }
    }
}
