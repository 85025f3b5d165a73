//! Helpers that make a QEMU guest's kernel compact memory, shared by the tests of faults, findings and
//! recordings. They fragment free memory, so that a request for huge pages has to stall.

use std::fs;

use profiler_tests::process::Gated;

use crate::{
    guest::{Setting, require_guest},
    harness::workload,
};

/// The folder of the kernel's settings for transparent huge pages.
pub const THP: &str = "/sys/kernel/mm/transparent_hugepage";

/// The arguments of the workload that asks for 100 huge pages, and so stalls in compaction.
pub const HUGE_PAGES: &str = "huge 100";
/// How many of the workload's huge pages must come from compaction. The rest may be free already.
const LEAST_COMPACTED: u64 = 30;

pub fn vmstat(name: &str) -> u64 {
    let text = fs::read_to_string("/proc/vmstat").unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap()
}

/// Keeps the kernel's background threads from compacting memory, which would undo the
/// fragmentation. The settings are restored when the result is dropped.
pub fn disable_background_compaction() -> [Setting; 3] {
    [
        Setting::change("/proc/sys/vm/compaction_proactiveness", "0"),
        Setting::change("/proc/sys/vm/watermark_boost_factor", "0"),
        Setting::change(&format!("{THP}/khugepaged/defrag"), "0"),
    ]
}

/// Fragments memory and calls `capture`, which must run the [`HUGE_PAGES`] workload. Fails unless
/// the kernel really had to compact.
pub fn over_fragmented_memory<T>(capture: impl FnOnce() -> T) -> T {
    require_guest();
    let _fragmenter = Gated::start(&mut workload("fragment")).unwrap();
    let before = vmstat("compact_success");
    let captured = capture();
    let compacted = vmstat("compact_success") - before;
    assert!(compacted >= LEAST_COMPACTED, "the kernel compacted only {compacted} huge pages");
    captured
}
