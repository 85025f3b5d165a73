//! The collector that divides the blocked time of syncs and writes into the device, the journal and dirty throttling.

use profiler_common::{disk::RUNQUEUE_AFTER_NS, layout::Field::*, syscall::Call, wide::AMOUNTS};

use crate::{
    capture::{
        Collector, Constant, Hook, Lookups, Preset, Rows, Stream, WideRow, WideRows, WideSubject,
        checks, syscall_names,
    },
    machine::functions::{base_name, is_locking},
    model::{Family, Row, collector, families},
    stacks::is_probe_frame,
};

pub const ALL: &[&Collector] = &[&COLLECTOR];

pub const COLLECTOR: Collector = Collector {
    provides: Some("what syncs and writes wait for"),
    is_refinement: true,
    presets: &[Preset::Subsystems],
    checks: &[checks::lockdown],
    hooks: &[
        Hook::typed("woken", "sched_wakeup", &["task_struct"]),
        Hook::typed("switched", "sched_switch", &["", "task_struct", "task_struct", ""]),
    ],
    fields: &[TaskState, TaskOnCpu, TaskSleeps, TaskPreemptions],
    constants: &[Constant::Flag { global: "SYNC_WAIT_IOWAIT_BIT", path: "task_struct.in_iowait" }],
    streams: &[Stream {
        global: "SYNC_WAIT_STREAM",
        family: &families::DEVICE_WAITS,
        rows: Rows::Wide(WideRows { row, add_amounts }),
    }],
    families: &families::SYNC_WAITS,
    enable: |config| config.names_addresses = 1,
    ..Collector::new(collector::SYNC_WAITS)
};

/// How the names of the functions begin in which ext4, XFS, Btrfs, F2FS and ZFS wait for their journals or logs.
const JOURNAL: &str = "jbd2_ wait_transaction_locked add_transaction_credits start_this_handle do_get_write_access \
    ext4_fc_ xlog_ xfs_log_ btrfs_sync_log btrfs_commit_transaction btrfs_wait_for_commit wait_for_commit \
    wait_log_commit wait_current_trans f2fs_issue_checkpoint f2fs_write_checkpoint zil_commit";
/// The same for the functions that wait for data to reach a device, although the kernel does not count that as a
/// wait for I/O.
const DEVICE: &str = "wb_wait_for_completion inode_wait_for_writeback inode_sleep_on_writeback inode_dio_wait \
    bio_queue_enter blk_ blkdev_issue_ submit_bio md_ raid1_ raid10_ raid5_ btrfs_start_ordered_extent btrfs_wait_ordered_";
/// The same for the network file systems, whose waits for a server the kernel counts as waits for I/O.
const REMOTE: &str = "nfs_ nfs4_ rpc_ cifs_ ceph_ fuse_ v9fs_ p9_";
/// The same for the functions that only put a thread to sleep.
const SLEEPS: &str = "schedule io_schedule preempt_schedule wait_for_completion wait_for_common bit_wait wait_on_bit \
    out_of_line_wait_on_bit";

fn starts_with_any(function: &str, prefixes: &str) -> bool {
    prefixes.split_whitespace().any(|prefix| function.trim_start_matches('_').starts_with(prefix))
}

/// The cause of a sleep, given its functions from the innermost on, and whether the kernel counts it as a wait for
/// I/O. A sleep of no known cause comes with the function that slept.
fn cause<'a>(stack: &[&'a str], is_io_wait: bool) -> (&'static Family, Option<&'a str>) {
    let has = |prefixes| stack.iter().any(|function| starts_with_any(function, prefixes));
    let waits_for_lock = stack.iter().any(|function| is_locking(function));
    if stack.is_empty() {
        (&families::OTHER_WAITS, Some("[unknown]"))
    } else if has("balance_dirty_pages") {
        (&families::THROTTLING_WAITS, None)
    } else if has(JOURNAL) {
        (&families::JOURNAL_WAITS, None)
    } else if !has(REMOTE) && (is_io_wait || (has(DEVICE) && !waits_for_lock)) {
        (&families::DEVICE_WAITS, None)
    } else {
        let is_caller = |function: &&str| {
            !(is_probe_frame(function) || is_locking(function) || starts_with_any(function, SLEEPS))
        };
        (&families::OTHER_WAITS, stack.iter().copied().find(is_caller))
    }
}

fn row(subject: WideSubject, lookups: &mut Lookups) -> WideRow {
    let [call, stack, is_io_wait] = subject.words;
    let stack = lookups.stack(stack);
    let functions: Vec<_> = stack.iter().flatten().map(|symbol| base_name(symbol)).collect();
    let (family, function) = cause(&functions, is_io_wait != 0);
    WideRow {
        part: function.map(|function| format!("in {function}").into()),
        ..WideRow::new(family.key(syscall_names::of(Call(call as u32))))
    }
}

fn add_amounts(amounts: &[u64; AMOUNTS], _: &WideRow, row: &mut Row) {
    row.add_amount(families::amount::RUNQUEUE_AFTER_NS, amounts[RUNQUEUE_AFTER_NS]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_is_known_by_the_functions_that_it_is_in() {
        for (stack, is_io_wait, expected) in [
            (
                "io_schedule folio_wait_bit_common folio_wait_writeback ext4_sync_file",
                true,
                ("device", None),
            ),
            ("", true, ("other", Some("[unknown]"))),
            ("schedule wb_wait_for_completion sync_inodes_sb", false, ("device", None)),
            ("schedule jbd2_log_wait_commit ext4_sync_file", false, ("journal", None)),
            ("io_schedule bit_wait_io __wait_on_bit do_get_write_access", true, ("journal", None)),
            ("schedule xlog_wait_on_iclog xfs_file_fsync", false, ("journal", None)),
            (
                "io_schedule_timeout balance_dirty_pages generic_perform_write",
                true,
                ("dirty_throttling", None),
            ),
            (
                "bpf_trace_run4 __schedule rwsem_down_write_slowpath down_write ext4_buffered_write_iter",
                false,
                ("other", Some("ext4_buffered_write_iter")),
            ),
            (
                "io_schedule folio_wait_writeback nfs_wb_all",
                true,
                ("other", Some("folio_wait_writeback")),
            ),
        ] {
            let (family, function) =
                cause(&stack.split_whitespace().collect::<Vec<_>>(), is_io_wait);
            assert_eq!((family.variant(), function), expected, "{stack}");
        }
    }
}
