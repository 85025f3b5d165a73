//! Runs the sampler on a thread of its own, cuts its passes into periods, and hands the periods over.

use std::{
    mem,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use profiler_common::layout::Field;

use super::{
    pace::Pace,
    pass::Passes,
    priority::{OwnThreads, THREAD_NAME},
};
use crate::{
    capture::{Options, task_iterator::TaskIterator},
    model::{
        Profile,
        samples::{Period, Samples},
    },
};

/// The usual length of a period.
const PERIOD: Duration = Duration::from_secs(1);
/// How long the end of a capture waits for the sampler's thread.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long the end of a reporting interval waits for the sampler's thread. Later samples go into the next.
const INTERVAL_TIMEOUT: Duration = Duration::from_secs(1);
/// A pass that is later than this leaves a gap, because one look cannot stand for so long a time.
const MAX_DELAY: Duration = Duration::from_secs(5);

const SLOWED: &str = "threads were sampled less than ten times a second, to keep sampling within its budget of CPU time";
/// The caveat for each struct member that a kernel can lack.
const LACKS: [(Field, &str); 2] = [
    (
        Field::TaskQueueTime,
        "this kernel lacks CONFIG_SCHED_INFO, so sampled time in the run queue can count as sleep",
    ),
    (Field::TaskCpu, "this kernel does not say which CPU a sampled thread is on"),
];

enum Request {
    /// Start making passes. The reporting intervals have this length, if there are any.
    Open(Option<Duration>),
    Limit(f64),
    /// End the period with the latest pass, and send all periods.
    Cut,
    /// Make one more pass, end the period with it, and send all periods.
    Finish,
}

/// The periods that have ended since the previous delivery, and the caveats that arose in them.
struct Delivery {
    samples: Samples,
    notes: Vec<String>,
    /// The caveats that later intervals do not inherit.
    passing_notes: Vec<String>,
}

/// The handle to the sampler's thread, which ends when this is dropped.
pub struct ThreadSampler {
    requests: Sender<Request>,
    deliveries: Receiver<Delivery>,
    /// How many requests for periods have not been answered.
    pending: usize,
    /// The caveats that held only for the previous interval.
    passing_notes: Vec<String>,
}

impl ThreadSampler {
    /// Starts the thread, which makes no pass before [`Self::open`], and adds this kernel's caveats to `notes`.
    pub fn start(
        iterator: TaskIterator,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let lacks = LACKS.iter().filter(|&&(field, _)| !iterator.reads(field));
        notes.extend(lacks.map(|&(_, note)| note.to_owned()));
        let ((requests, requested), (delivering, deliveries)) = (mpsc::channel(), mpsc::channel());
        let (enricher, connect) = (Arc::clone(&options.enricher), options.connect.clone());
        let keeps_texts = options.keeps_query_text;
        let run = move || {
            let own_threads = OwnThreads::new();
            let application = enricher.application(keeps_texts, connect.as_deref());
            let sampler = Sampler {
                passes: Passes::new(iterator, application),
                pace: Pace::new(fastrand::Rng::new()),
                own_threads,
                origin: Instant::now(),
                next_pass: None,
                period: None,
                delivery: Delivery {
                    samples: Samples { keeps_texts, ..<_>::default() },
                    notes: Vec::new(),
                    passing_notes: Vec::new(),
                },
            };
            sampler.serve(&requested, &delivering)
        };
        let builder = thread::Builder::new().name(THREAD_NAME.to_owned());
        builder.spawn(run).context("cannot start the thread sampler")?;
        Ok(Self { requests, deliveries, pending: 0, passing_notes: Vec::new() })
    }

    /// Starts sampling. `interval` is the time between the calls of [`Self::end_interval`], if there are any.
    pub fn open(&self, interval: Option<Duration>) {
        let _ = self.requests.send(Request::Open(interval));
    }

    /// Keeps sampling within a share of one CPU, if that is less than its usual budget.
    pub fn limit(&self, budget: f64) {
        let _ = self.requests.send(Request::Limit(budget));
    }

    /// Adds the samples up to the latest pass to a profile. Those that are not ready in time go into the next.
    pub fn end_interval(&mut self, profile: &mut Profile) {
        if !self.collect(Request::Cut, INTERVAL_TIMEOUT, profile) {
            let note = "the thread sampler did not answer in time, so this interval lacks samples";
            self.passing_notes.push(note.to_owned());
            profile.context.notes.push(note.to_owned());
        }
    }

    /// Adds all samples up to this moment to a profile.
    pub fn finish(&mut self, profile: &mut Profile) {
        if !self.collect(Request::Finish, TIMEOUT, profile) {
            let note =
                "the thread sampler did not answer in time, so its last samples are left out";
            profile.context.notes.push(note.to_owned());
        }
    }

    /// Returns whether every request has been answered.
    fn collect(&mut self, request: Request, timeout: Duration, profile: &mut Profile) -> bool {
        // An interval starts with the caveats of the one before it.
        let passed = mem::take(&mut self.passing_notes);
        profile.context.notes.retain(|note| !passed.contains(note));
        let is_sent = self.requests.send(request).is_ok();
        self.pending += usize::from(is_sent);
        while self.pending != 0
            && let Ok(Delivery { samples, notes, passing_notes }) =
                self.deliveries.recv_timeout(timeout)
        {
            self.pending -= 1;
            match profile.samples.is_empty() {
                true => profile.samples = samples,
                false => profile.samples.add(&samples),
            }
            self.passing_notes.extend(passing_notes.iter().cloned());
            notes
                .into_iter()
                .chain(passing_notes)
                .for_each(|note| add_note(&mut profile.context.notes, note));
        }
        is_sent && self.pending == 0
    }
}

fn add_note(notes: &mut Vec<String>, note: String) {
    if !notes.contains(&note) {
        notes.push(note);
    }
}

/// The state of the sampler's thread.
struct Sampler {
    passes: Passes,
    pace: Pace,
    own_threads: OwnThreads,
    /// The zero of the sampler's clock.
    origin: Instant,
    /// When the next pass is due, once sampling has started.
    next_pass: Option<Instant>,
    /// The period that is being filled, once the first pass has begun it.
    period: Option<Period>,
    delivery: Delivery,
}

impl Sampler {
    /// The thread's loop, which returns when the handle is dropped.
    fn serve(mut self, requests: &Receiver<Request>, deliveries: &Sender<Delivery>) -> Option<()> {
        let (mut interval, mut cut_at) = (None, Instant::now());
        loop {
            let request = match self.next_pass {
                Some(next) => requests.recv_timeout(next.saturating_duration_since(Instant::now())),
                None => requests.recv().map_err(RecvTimeoutError::from),
            };
            match request {
                Ok(Request::Open(length)) => {
                    (interval, cut_at) = (length, Instant::now());
                    self.pass();
                }
                Ok(Request::Limit(budget)) => self.pace.limit(budget),
                Ok(request @ (Request::Cut | Request::Finish)) => {
                    // An interval that is shorter than the gap between passes gets a pass of its own.
                    let is_empty = self.period.as_ref().is_some_and(|period| period.passes == 0)
                        && self.delivery.samples.is_empty();
                    if matches!(request, Request::Finish) || (is_empty && !self.pace.is_slow()) {
                        self.pass();
                    }
                    cut_at = Instant::now();
                    deliveries.send(self.deliver(matches!(request, Request::Finish))).ok()?;
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.pass();
                    let is_long =
                        |period: &Period| Duration::from_nanos(period.duration_ns) >= PERIOD;
                    let is_cut_near = interval
                        .is_some_and(|it: Duration| it.abs_diff(cut_at.elapsed()) < PERIOD / 2);
                    if self.period.as_ref().is_some_and(is_long) && !is_cut_near {
                        self.end_period();
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return None,
            }
        }
    }

    /// Makes a pass, and decides when the next one is due.
    fn pass(&mut self) {
        let (previous_ns, origin) = (self.passes.now_ns(), self.origin);
        let delay = self.next_pass.map_or(Duration::ZERO, |due| due.elapsed());
        if delay > MAX_DELAY {
            self.leave_gap("the profiler was stopped or got no CPU".to_owned());
        } else if delay > PERIOD / 2 {
            // One look that stands for a long time must not be taken for the evidence of the passes before it.
            self.end_period();
        }
        let changes = match self.passes.run(|| origin.elapsed().as_nanos() as u64) {
            Ok(changes) => changes,
            Err(error) => {
                self.next_pass = Some(Instant::now() + PERIOD);
                return self.leave_gap(format!("the kernel's task iterator failed: {error}"));
            }
        };
        let elapsed_ns = self.passes.now_ns() - previous_ns;
        match &mut self.period {
            Some(period) => {
                (period.passes, period.duration_ns) =
                    (period.passes + 1, period.duration_ns + elapsed_ns)
            }
            None => {
                self.period =
                    Some(Period { start_unix_ns: self.latest_pass_unix_ns(), ..<_>::default() })
            }
        }
        let cost = self.own_threads.update(&changes, &self.passes.tasks);
        let gap = self.pace.next_gap(Duration::from_nanos(elapsed_ns), cost);
        self.next_pass = Some(origin + Duration::from_nanos(self.passes.now_ns()) + gap);
    }

    /// Leaves the time from the latest pass to the next one unsampled, and says why.
    fn leave_gap(&mut self, reason: String) {
        self.end_period();
        self.period = None;
        self.passes.restart();
        let note = format!("threads were not sampled for a while, because {reason}");
        add_note(&mut self.delivery.passing_notes, note);
    }

    fn latest_pass_unix_ns(&self) -> u64 {
        let age = self.origin.elapsed().saturating_sub(Duration::from_nanos(self.passes.now_ns()));
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .saturating_sub(age)
            .as_nanos() as u64
    }

    fn end_period(&mut self) {
        let now_unix_ns = self.latest_pass_unix_ns();
        let Some(open) = self.period.as_mut().filter(|period| period.passes != 0) else { return };
        // Periods follow each other without a gap, unless the wall clock has been set.
        let has_jumped = now_unix_ns.abs_diff(open.end_unix_ns()) > PERIOD.as_nanos() as u64;
        let start_unix_ns = if has_jumped { now_unix_ns } else { open.end_unix_ns() };
        let period = mem::replace(open, Period { start_unix_ns, ..Period::default() });
        self.passes.end_period(period, &mut self.delivery.samples);
    }

    fn deliver(&mut self, is_last: bool) -> Delivery {
        self.end_period();
        let Delivery { samples, notes, passing_notes } = &mut self.delivery;
        if let Some(application) = &mut self.passes.application {
            passing_notes.extend(application.end_profile(samples, is_last));
            notes.extend(application.take_notes());
        }
        passing_notes.extend(
            (mem::take(&mut self.pace.has_slowed) || self.pace.is_slow())
                .then(|| SLOWED.to_owned()),
        );
        let next = Samples { keeps_texts: samples.keeps_texts, ..Samples::default() };
        let (notes, passing_notes) = (mem::take(notes), mem::take(passing_notes));
        Delivery { samples: mem::replace(samples, next), notes, passing_notes }
    }
}
