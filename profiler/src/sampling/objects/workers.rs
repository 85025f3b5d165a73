//! The threads that make the lookups which can hang or are expensive, and the CPU time that they may use.
//!
//! A thread is started only when it is needed, and is never joined, so that a hung one cannot delay the exit.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use super::budget::{Allowance, thread_cpu_ns};
use crate::sampling::priority::THREAD_NAME;

/// The most jobs that wait for a thread.
const MAX_QUEUED: usize = 128;
/// For how long every thread must have been on one job before another thread is started.
const HUNG_AFTER: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// The lookup is for a thread that is held up.
    Needed,
    /// The lookup will probably find nothing, as when it checks that an idle thread really is idle.
    Optional,
}

pub struct Job<State> {
    pub priority: Priority,
    /// The process that can make the job hang. Only one job of each process runs at a time.
    pub process: Option<u32>,
    /// The work, which gets the state of its thread, and is dropped if the CPU time has run out.
    pub run: Box<dyn FnOnce(&mut State) + Send>,
}

struct Queue<State> {
    jobs: VecDeque<Job<State>>,
    /// For each thread that is on a job, the job's process and the time at which it began.
    running: Vec<Option<(Option<u32>, Instant)>>,
    /// The CPU time that is left for each [`Priority`].
    allowances: [Allowance; 2],
    is_closed: bool,
}

impl<State> Queue<State> {
    fn is_busy_with(&self, process: Option<u32>) -> bool {
        process.is_some() && self.running.iter().flatten().any(|running| running.0 == process)
    }

    fn next_job(&self) -> Option<usize> {
        self.jobs.iter().position(|job| !self.is_busy_with(job.process))
    }
}

struct Shared<State> {
    queue: Mutex<Queue<State>>,
    has_jobs: Condvar,
}

impl<State> Shared<State> {
    fn lock(&self) -> MutexGuard<'_, Queue<State>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A queue of jobs and the threads that run them. Each thread has a `State` of its own.
pub struct Pool<State> {
    shared: Arc<Shared<State>>,
    max_threads: usize,
}

impl<State: Default + 'static> Pool<State> {
    pub fn new(max_threads: usize) -> Self {
        let allowances = [
            Allowance::new(0.005, Duration::from_secs(1)),
            Allowance::new(0.0005, Duration::from_millis(150)),
        ];
        let queue =
            Queue { jobs: <_>::default(), running: Vec::new(), allowances, is_closed: false };
        Self {
            shared: Arc::new(Shared { queue: queue.into(), has_jobs: Condvar::new() }),
            max_threads,
        }
    }

    /// Queues a job until [`Self::wake`] is called. Returns false if there is no room or no CPU time for it.
    pub fn submit(&self, job: Job<State>) -> bool {
        let mut queue = self.shared.lock();
        // Neither optional jobs nor those of a process that hangs may fill the queue.
        let is_minor = job.priority == Priority::Optional || queue.is_busy_with(job.process);
        let has_room = queue.jobs.len() < if is_minor { MAX_QUEUED / 2 } else { MAX_QUEUED };
        let is_accepted = has_room && queue.allowances[job.priority as usize].has_time();
        queue.jobs.extend(is_accepted.then_some(job));
        is_accepted
    }

    /// Has a thread run the queued jobs. Waking one thread for all jobs of a pass costs less than one for each.
    pub fn wake(&self) {
        let mut queue = self.shared.lock();
        if queue.next_job().is_none() {
            return;
        }
        let is_hung =
            |job: &Option<(_, Instant)>| job.is_some_and(|it| it.1.elapsed() > HUNG_AFTER);
        let index = queue.running.len();
        if index < self.max_threads && queue.running.iter().all(is_hung) {
            let shared = Arc::clone(&self.shared);
            let worker = thread::Builder::new().name(format!("{THREAD_NAME}-lookups"));
            if worker.spawn(move || work(&shared, index)).is_ok() {
                queue.running.push(None);
            }
        }
        drop(queue);
        self.shared.has_jobs.notify_one();
    }
}

impl<State> Drop for Pool<State> {
    fn drop(&mut self) {
        self.shared.lock().is_closed = true;
        self.shared.has_jobs.notify_all();
    }
}

fn work<State: Default>(shared: &Shared<State>, index: usize) {
    let (mut state, mut used_ns) = (State::default(), 0);
    let mut queue = shared.lock();
    while !queue.is_closed {
        let Some(job) = queue.next_job().and_then(|position| queue.jobs.remove(position)) else {
            queue = shared.has_jobs.wait(queue).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        let has_time = queue.allowances[job.priority as usize].has_time();
        queue.running[index] = Some((job.process, Instant::now()));
        drop(queue);
        if has_time {
            (job.run)(&mut state);
        }
        let earlier_ns = std::mem::replace(&mut used_ns, thread_cpu_ns());
        queue = shared.lock();
        queue.running[index] = None;
        queue.allowances[job.priority as usize].spend(used_ns.saturating_sub(earlier_ns));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_process_that_hangs_holds_up_only_its_own_jobs() {
        let (pool, (done, results), (release, hang)) =
            (Pool::<()>::new(2), mpsc::channel(), mpsc::channel::<()>());
        let submit = |process, run| pool.submit(Job { priority: Priority::Needed, process, run });
        assert!(submit(Some(1), Box::new(move |_| _ = hang.recv())));
        for process in [1, 2] {
            let done = done.clone();
            assert!(submit(Some(process), Box::new(move |_| done.send(process).unwrap())));
        }
        let next = || loop {
            pool.wake();
            if let Ok(process) = results.recv_timeout(HUNG_AFTER) {
                break process;
            }
        };
        assert_eq!(next(), 2);
        drop(release);
        assert_eq!(next(), 1);
    }
}
