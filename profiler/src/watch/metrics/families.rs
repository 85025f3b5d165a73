//! Every metric. These names and their labels only grow; `docs/metrics.md` describes them.

use super::registry::Family;

macro_rules! families {
    ($($constant:ident $name:literal $help:literal)*) => {
        $(pub const $constant: Family = ($name, $help);)*
        #[cfg(test)]
        pub const ALL: &[Family] = &[$($constant),*];
    };
}

families! {
    SYSCALLS "syscall_duration_seconds" "Syscalls that began and ended in a window."
    FAULTS "fault_duration_seconds" "Page faults that began and ended in a window."
    STALLS "stall_duration_seconds" "Compaction and reclaim stalls that began and ended in a window."
    FUTEXES "futex_wait_duration_seconds" "Futex waits that began and ended in a window."
    WAITS "postgres_wait_duration_seconds" "Syscalls under a PostgreSQL wait event that began and ended in a window."
    ERRORS "syscall_errors_total" "Syscalls that failed in a window."
    UNFINISHED "unfinished_operations_total" "Operations that crossed an edge of a window."
    UNFINISHED_TIME "unfinished_seconds_total" "The time inside windows of the operations that crossed an edge of one."
    LEDGER "thread_seconds_total" "The time of the traced threads in windows, by line of the ledger."
    SOFTIRQS "softirq_seconds_total" "Softirq time in windows, by CPU."
    VECTORS "softirq_vector_seconds_total" "Softirq time in windows, by kind."
    COVERED "covered_seconds_total" "The time in windows. Divide by this whatever is counted only in them."
    WINDOWS "windows_total" "Windows so far."
    LOST "lost_events_total" "What the collectors could not account for, by reason."
    ENTRY "entry_price_seconds" "The price of one crossing into the kernel and back."
    FINDINGS "finding_active" "Whether a finding holds for the windows of the last one to two minutes."
    FINDING_COSTS "finding_cost_ratio" "A finding's cost, over the targets' time that is not idle."
    CPU_TIME "machine_cpu_seconds_total" "The whole machine's CPU time by the kernel's own account, in windows and out."
    PRESSURE "machine_pressure_seconds_total" "The time in which some task was stalled, in windows and out."
    CPUS "machine_cpus" "CPUs online."
    OVERHEAD "overhead_seconds_total" "An estimate of the CPU time that the profiler costs, in its probes and in its own process."
    OVERHEAD_SHARE "overhead_ratio" "That cost as a share of the machine, over about five minutes."
    BUDGET "budget_ratio" "The share of the machine that the profiler may cost."
    COLLECTORS "collector_up" "Whether a collector can run."
    TARGET "target_up" "Whether the cluster and the cgroups that are followed are there."
    INCIDENTS "incidents_total" "Full captures that a jump has set off."
    HISTORY "history_bytes" "The size of the history."
    WAITING "history_waiting_recordings" "Recordings that wait in memory to be written."
    DROPPED "history_dropped_recordings_total" "Recordings that were never written."
    BUILD "build_info" "The profiler's version and the kernel's, as labels."
}
