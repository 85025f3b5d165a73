//! The recipe that makes a guest's kernel compact memory.

use std::fs;

use profiler_tests::process::Gated;

use crate::{
    guest::{Setting, require_guest},
    harness::workload,
};

pub const THP: &str = "/sys/kernel/mm/transparent_hugepage";

/// The workload that stalls.
pub const HUGE_PAGES: &str = "huge 100";
/// How many of those pages must come from compaction. Others are free already.
const LEAST_COMPACTED: u64 = 30;

pub fn vmstat(name: &str) -> u64 {
    let text = fs::read_to_string("/proc/vmstat").unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap()
}

/// Keeps the kernel's own threads from undoing fragmentation.
pub fn calm_compaction() -> [Setting; 3] {
    [
        Setting::change("/proc/sys/vm/compaction_proactiveness", "0"),
        Setting::change("/proc/sys/vm/watermark_boost_factor", "0"),
        Setting::change(&format!("{THP}/khugepaged/defrag"), "0"),
    ]
}

/// Fragments memory and calls `capture`, which must run [`HUGE_PAGES`].
pub fn over_fragmented_memory<T>(capture: impl FnOnce() -> T) -> T {
    require_guest();
    let _fragmenter = Gated::start(&mut workload("fragment")).unwrap();
    let before = vmstat("compact_success");
    let captured = capture();
    let compacted = vmstat("compact_success") - before;
    assert!(compacted >= LEAST_COMPACTED, "the kernel compacted only {compacted} huge pages");
    captured
}
