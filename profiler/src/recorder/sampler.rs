//! Runs the two threads that process stack samples during a capture.
//!
//! The unwinder reads the ring buffer and must keep up with it. The symbolizer names the frames, and may take
//! seconds over one file. A bounded queue connects them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
        mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender, TryRecvError},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{priority, signals::Signals};
use crate::{
    capture::{
        Enricher, Grouping, Options,
        enricher::StackFrames,
        ring::{Pace, Ring},
    },
    collectors::interrupts::FrameNames,
    model::{Activity, Loss, Profile},
    stacks::{Batch, Labels, Limits, Symbolized, Symbolizer, Unwinder},
};

/// How many samples are unwound before they are passed on and the sampling rate is checked, so that a flood of
/// records cannot keep the rate from being lowered.
const BATCH: usize = 64;
/// How many batches of stack samples may wait for the symbolizer. After that the ring buffer fills, and
/// dropped samples are counted.
const BACKLOG: usize = 512;

/// How long the end of a reporting interval waits for the symbolizer.
const TIMEOUT: Duration = Duration::from_secs(120);
/// How long the end of a reporting interval waits for the symbolizer if a signal arrives during the wait.
const TIMEOUT_AFTER_SIGNAL: Duration = Duration::from_secs(3);

/// A message from the recorder to the unwinder.
enum Request {
    /// Process every sample so far, and have the symbolizer send its results.
    Flush,
    Pace(Pace),
}

/// A message from the unwinder to the symbolizer.
enum Work {
    Samples(Batch),
    Flush,
}

/// The handle to the unwinder and symbolizer threads, which end when it is dropped.
pub struct Sampler {
    requests: Sender<Request>,
    results: Receiver<Symbolized>,
    pending_flushes: usize,
    execs: Arc<AtomicU64>,
}

impl Sampler {
    /// Starts both threads, and returns once the mappings of the processes that are already traced have been read.
    pub fn start(ring: Ring, processes: BTreeMap<u32, u32>, options: &Options) -> Result<Self> {
        let ((requests, requested), (result_sender, results)) = (mpsc::channel(), mpsc::channel());
        let ((work, to_symbolize), (ready, is_ready)) =
            (mpsc::sync_channel(BACKLOG), mpsc::channel());
        let (grouping, enricher) = (options.grouping, Arc::clone(&options.enricher));
        let limits =
            if options.is_continuous { &Limits::CONTINUOUS } else { &Limits::SINGLE_CAPTURE };
        let spawn = |name: &str| thread::Builder::new().name(name.to_owned());
        let execs = Arc::clone(&ring.execs);
        let unwinding = move || {
            let unwinder = Unwinder::new(processes, limits);
            ready.send(()).ok()?;
            priority::lower();
            unwind(ring, unwinder, &requested, &work)
        };
        spawn("unwinder").spawn(unwinding).context("cannot start the unwinder")?;
        spawn("symbolizer")
            .spawn(move || {
                priority::lower();
                symbolize(&to_symbolize, &result_sender, grouping, &*enricher, limits)
            })
            .context("cannot start the symbolizer")?;
        is_ready.recv().context("the unwinder has stopped")?;
        Ok(Self { requests, results, pending_flushes: 0, execs })
    }

    /// How many programs the targets have been seen to start.
    pub fn execs(&self) -> u64 {
        self.execs.load(SeqCst)
    }

    pub fn set_pace(&self, pace: Pace) {
        let _ = self.requests.send(Request::Pace(pace));
    }

    /// Returns the stacks sampled since the previous call. If they are not symbolized within the timeout, this
    /// returns `None` and a later call gets them.
    pub fn take(&mut self, timeout: Duration) -> Option<Symbolized> {
        if self.pending_flushes == 0 {
            self.requests.send(Request::Flush).ok()?;
            self.pending_flushes = 1;
        }
        self.results.recv_timeout(timeout).ok().inspect(|_| self.pending_flushes = 0)
    }

    /// Has the next call of [`Self::complete`] leave out the stacks that have been sampled so far.
    pub fn discard(&mut self) {
        self.pending_flushes += usize::from(self.requests.send(Request::Flush).is_ok());
    }

    /// Whether a call of [`Self::take`] has timed out, so that the next one gets only the stacks up to that call.
    pub fn is_behind(&self) -> bool {
        self.pending_flushes != 0
    }

    /// Adds to a profile all the stacks sampled since the previous profile. If a file or a debuginfod server does
    /// not answer in time, only the stacks are lost. Returns whether a signal arrived during the wait.
    pub async fn complete(&mut self, profile: &mut Profile, signals: &mut Signals) -> bool {
        let (start, mut is_signalled) = (Instant::now(), false);
        self.pending_flushes += usize::from(self.requests.send(Request::Flush).is_ok());
        // A signal only shortens the wait, because the one that ends a capture can be delivered twice at once.
        while start.elapsed() < if is_signalled { TIMEOUT_AFTER_SIGNAL } else { TIMEOUT } {
            match self.results.try_recv() {
                Ok(Symbolized { stacks, owners, returning_ns, notes }) => {
                    self.pending_flushes -= 1;
                    if self.pending_flushes == 0 {
                        profile.set_stacks(stacks, &owners, &returning_ns);
                        profile.context.notes.extend(notes);
                        return is_signalled;
                    }
                }
                Err(TryRecvError::Disconnected) => break,
                Err(TryRecvError::Empty) => {
                    is_signalled |= tokio::time::timeout(Duration::from_millis(2), signals.next())
                        .await
                        .is_ok();
                }
            }
        }
        log::warn!("the stacks were not symbolized in time, and are left out");
        profile.lose(Loss::Stacks, 1);
        is_signalled
    }
}

/// The unwinder thread's loop, which returns when the sampler is dropped.
fn unwind(
    mut ring: Ring,
    mut unwinder: Unwinder,
    requests: &Receiver<Request>,
    work: &SyncSender<Work>,
) -> Option<()> {
    let pass_on = |unwinder: &mut Unwinder| match unwinder.take_finished() {
        batch if batch.samples.is_empty() => Some(()),
        batch => work.send(Work::Samples(batch)).ok(),
    };
    loop {
        let request = match requests.recv_timeout(ring.pace.poll) {
            Ok(request) => Some(request),
            Err(RecvTimeoutError::Timeout) if ring.is_due() => None,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return None,
        };
        // Reading as many bytes as the ring buffer holds covers all that was in it when the flush was
        // requested, and ends even in a flood of samples.
        let mut budget = ring.bytes as usize;
        while budget != 0
            && ring.next(|record| {
                budget = budget.saturating_sub(record.len());
                unwinder.accept(record);
            })
        {
            if unwinder.finished.len() >= BATCH {
                ring.slow_down_if_flooded();
                pass_on(&mut unwinder)?;
            }
        }
        match request {
            Some(Request::Pace(pace)) => ring.set_pace(pace),
            _ => ring.regulate(),
        }
        let is_requested = matches!(request, Some(Request::Flush));
        if is_requested {
            unwinder.flush();
        }
        pass_on(&mut unwinder)?;
        if is_requested {
            work.send(Work::Flush).ok()?;
        }
    }
}

/// The symbolizer thread's loop, which returns when the sampler is dropped.
fn symbolize(
    work: &Receiver<Work>,
    results: &Sender<Symbolized>,
    grouping: Grouping,
    enricher: &dyn Enricher,
    limits: &Limits,
) -> Option<()> {
    let (mut symbolizer, mut interrupts) = (Symbolizer::new(limits), FrameNames::default());
    loop {
        let Work::Samples(batch) = work.recv().ok()? else {
            results.send(symbolizer.take()).ok()?;
            continue;
        };
        for mut sample in batch.samples {
            let interrupt =
                (sample.times_ns[0].0 == Activity::Irq).then(|| interrupts.get(sample.subject));
            let group = grouping.group_of(&mut sample.identity, enricher);
            let status = sample.status.take();
            let fingerprint =
                status.as_ref().and_then(|it| enricher.fingerprint(it.secret_text.as_ref()?));
            let StackFrames { work, wait } =
                enricher.stack_frames(&sample.identity, status.map(|it| it.status));
            symbolizer.add(group, Labels { interrupt, work, wait, fingerprint }, sample);
        }
    }
}
