//! Runs a measurement on several CPUs in turn, because their speeds can differ.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity},
    unistd::gettid,
};

/// How many times its planned length a visit may take before the remaining CPUs are left out.
const MAX_OVERRUN: u32 = 2;

/// Moves the calling thread to each of up to `max_cpus` of the CPUs that it may use, and there calls `measure` with
/// an equal share of `time`. Returns at least one result, even if the thread cannot be moved. Afterwards the
/// thread is free to run wherever it could before.
pub fn visit<T>(max_cpus: usize, time: Duration, mut measure: impl FnMut(Duration) -> T) -> Vec<T> {
    let (tid, start, limit) = (gettid(), Instant::now(), MAX_OVERRUN * time);
    let Ok(allowed) = sched_getaffinity(tid) else { return vec![measure(time)] };
    let cpus = choose(&allowed, sched_getcpu().unwrap_or(0), max_cpus);
    let release = || _ = sched_setaffinity(tid, &allowed);
    let mut results = Vec::new();
    thread::scope(|scope| {
        // A real-time thread can keep a CPU to itself for good, so a second thread frees this one if it is late.
        let (_is_running, has_ended) = mpsc::channel::<()>();
        let watchdog = move || {
            while has_ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                release();
            }
        };
        if cpus.len() < 2 || thread::Builder::new().spawn_scoped(scope, watchdog).is_err() {
            return;
        }
        for &cpu in cpus.iter().take_while(|_| start.elapsed() < limit) {
            let mut only = CpuSet::new();
            if only.set(cpu).and_then(|()| sched_setaffinity(tid, &only)).is_ok() {
                results.push(measure(time / cpus.len() as u32));
            }
        }
        release();
    });
    if results.is_empty() { vec![measure(time)] } else { results }
}

/// Chooses up to `count` evenly spaced CPUs of a set. The first is `current`, which takes no move.
fn choose(allowed: &CpuSet, current: usize, count: usize) -> Vec<usize> {
    let all = (current..CpuSet::count()).chain(0..current);
    let all = Vec::from_iter(all.filter(|&cpu| allowed.is_set(cpu) == Ok(true)));
    let count = count.min(all.len());
    (0..count).map(|index| all[index * all.len() / count]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chosen_cpus_are_allowed_distinct_and_spread_out() {
        let mut allowed = CpuSet::new();
        (8..16).for_each(|cpu| allowed.set(cpu).unwrap());
        assert_eq!(choose(&allowed, 13, 4), [13, 15, 9, 11]);
        assert_eq!(choose(&allowed, 8, 20), Vec::from_iter(8..16));
    }

    #[test]
    fn a_visit_runs_on_each_cpu_and_restores_the_affinity() {
        let before = sched_getaffinity(gettid()).unwrap();
        let mut visited = visit(usize::MAX, Duration::from_secs(600), |_| sched_getcpu().unwrap());
        visited.sort_unstable();
        assert_eq!(visited, choose(&before, 0, usize::MAX));
        assert_eq!(sched_getaffinity(gettid()).unwrap(), before);
    }

    #[test]
    fn a_thread_that_overstays_is_freed_and_goes_to_no_further_cpu() {
        let before = sched_getaffinity(gettid()).unwrap();
        let wait_until_freed = |_| {
            while sched_getaffinity(gettid()).unwrap() != before {
                thread::yield_now();
            }
        };
        assert_eq!(visit(2, Duration::from_millis(5), wait_until_freed).len(), 1);
    }
}
