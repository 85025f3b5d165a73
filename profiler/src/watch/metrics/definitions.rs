//! The name and help text of every Prometheus metric, except the latency histograms, which each
//! family of operations (such as syscalls) declares in `model`.
//!
//! Metrics and their labels are a public interface, and are only ever added. `docs/metrics.md` describes them.

use crate::model::family::Metric;

macro_rules! metrics {
    ($($constant:ident $name:literal $help:literal)*) => {
        $(pub const $constant: Metric = Metric { name: $name, help: $help };)*
        #[cfg(test)]
        pub const ALL: &[Metric] = &[$($constant),*];
    };
}

metrics! {
    ERRORS "syscall_errors_total" "Syscalls that failed in a window."
    UNFINISHED "unfinished_operations_total" "Operations that began before a window or ended after it."
    UNFINISHED_TIME "unfinished_seconds_total" "The time inside windows of the operations that began before a window or ended after it."
    LEDGER "thread_seconds_total" "The time of the traced threads in windows, by line of the ledger."
    BUSY "busy_seconds_total" "The time of the traced threads in windows that was not idle."
    WAITS "wait_seconds_total" "The time inside windows of a server's wait events that are not idle, whether the waits ended or not."
    SOFTIRQS "softirq_seconds_total" "Softirq time in windows, by CPU."
    VECTORS "softirq_vector_seconds_total" "Softirq time in windows, by kind."
    COVERED "covered_seconds_total" "The total length of the tracing windows. To get a rate, divide a metric that counts only in windows by this one."
    WINDOWS "windows_total" "The number of tracing windows so far."
    LOST "lost_events_total" "Events that were lost or merged, by reason."
    SAMPLED "sampled_seconds_total" "The time for which threads have been sampled."
    ACTIVE "active_seconds_total" "The sampled time of the traced threads that was not idle, by kind of wait. Its rate is a number of threads."
    BLOCKED "blocked_threads" "The threads that waited behind a lasting blocker in the last second."
    LONGEST_BLOCK "longest_block_seconds" "How long the longest of the current blockers has held others up without a break."
    OLDEST_TRANSACTION "oldest_transaction_seconds" "The age of the oldest transaction that a client has open."
    QUERY_TIME "query_seconds_total" "The sampled time that was not idle in each of the busiest queries. Its rate is a number of threads."
    QUERY_TEXT "query_info" "The text of each of the busiest queries, without its literals, as a label."
    CLUSTER "cluster_up" "Whether a cluster that was seen in the last hour is running."
    ENTRY "entry_price_seconds" "The time to enter the kernel and return once."
    FINDINGS "finding_active" "Whether a finding holds for the last one to two minutes."
    FINDING_COSTS "finding_cost_ratio" "A finding's cost, divided by the targets' time that is not idle."
    CPU_TIME "machine_cpu_seconds_total" "The whole machine's CPU time as the kernel counts it, both in and between windows."
    PRESSURE "machine_pressure_seconds_total" "The time in which some task was stalled, both in and between windows."
    CPUS "machine_cpus" "CPUs online."
    OVERHEAD "overhead_seconds_total" "An estimate of the CPU time that the profiler costs, in its probes and in its own process."
    OVERHEAD_SHARE "overhead_ratio" "The profiler's estimated CPU time as a share of the machine, over about five minutes."
    BUDGET "budget_ratio" "The share of the machine that the profiler may cost."
    COLLECTORS "collector_up" "Whether a collector can run."
    TARGET "target_up" "Whether the server and the cgroups that are being followed exist."
    INCIDENTS "incidents_total" "Full captures that the triggers have started."
    TRIGGERS "triggers_total" "The incidents that each trigger has detected, with or without a full capture."
    HISTORY "history_bytes" "The size of the history's files."
    WAITING "history_waiting_recordings" "Recordings that wait in memory to be written."
    DROPPED "history_dropped_recordings_total" "Recordings that were never written."
    BUILD "build_info" "The profiler's version and the kernel's, as labels."
}
