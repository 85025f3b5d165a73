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

/// Calls `measure` on each of up to `max_cpus` of the CPUs that the caller may use, with an equal share of `time`.
/// Returns at least one result, even if no thread can be moved.
///
/// A new thread makes the visit. The kernel remembers an affinity that a thread has once set, and the thread and its
/// children would then never use a CPU that is added later.
pub fn visit<T: Send>(
    max_cpus: usize,
    time: Duration,
    measure: impl Fn(Duration) -> T + Sync,
) -> Vec<T> {
    let (start, limit) = (Instant::now(), MAX_OVERRUN * time);
    let Ok(allowed) = sched_getaffinity(gettid()) else { return vec![measure(time)] };
    let cpus = choose(&allowed, sched_getcpu().unwrap_or(0), max_cpus);
    let (cpus, measure) = (&cpus, &measure);
    let results = thread::scope(|scope| {
        let ((id_sender, ids), (result_sender, results)) = (mpsc::channel(), mpsc::channel());
        let (_is_watching, has_stopped_watching) = mpsc::channel::<()>();
        let visitor = move || {
            let tid = gettid();
            let _ = id_sender.send(tid);
            let measure_on = |&cpu: &usize| {
                let mut only = CpuSet::new();
                only.set(cpu).and_then(|()| sched_setaffinity(tid, &only)).ok()?;
                Some(measure(time / cpus.len() as u32))
            };
            let in_time = cpus.iter().take_while(|_| start.elapsed() < limit);
            let _ = result_sender.send(Vec::from_iter(in_time.filter_map(measure_on)));
            // The thread's id must not be reused while the caller may still set its affinity.
            let _ = has_stopped_watching.recv();
        };
        thread::Builder::new().spawn_scoped(scope, visitor).ok()?;
        let tid = ids.recv().ok()?;
        loop {
            match results.recv_timeout(limit) {
                // A real-time thread can keep a CPU to itself for good, so a visitor that is late is freed.
                Err(RecvTimeoutError::Timeout) => _ = sched_setaffinity(tid, &allowed),
                results => return results.ok().filter(|results| !results.is_empty()),
            }
        }
    });
    results.unwrap_or_else(|| vec![measure(time)])
}

/// Chooses up to `count` evenly spaced CPUs of a set. The first is `current`.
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
    fn a_visit_runs_on_each_cpu_and_leaves_the_callers_affinity_alone() {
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
