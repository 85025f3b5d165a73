//! The two threads that unwind and name stacks while a capture runs.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender, TryRecvError},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use profiler_common::postgres::{Status, part_of};

use super::Signals;
use crate::{
    capture::{
        Grouping, Options,
        stacks::{Interrupts, Pace, Ring},
    },
    model::{Activity, Loss, Profile},
    postgres::Servers,
    stacks::{Labels, Sample, Symbolized, Symbolizer, Unwinder},
};

/// A flood of records must not keep the rate from being lowered.
const BATCH: usize = 64;
/// How many batches may wait for their names. After that the ring fills, and the loss is counted.
const BACKLOG: usize = 512;

/// How long the end of an interval waits for names; and how long, once a signal has come.
const PATIENCE: Duration = Duration::from_secs(120);
const GRACE: Duration = Duration::from_secs(3);

enum Request {
    HandOver,
    Pace(Pace),
}

enum Work {
    Samples(Vec<Sample>),
    HandOver,
}

/// The threads end when this is dropped.
pub struct Sampler {
    requests: Sender<Request>,
    results: Receiver<Symbolized>,
    unanswered: usize,
}

impl Sampler {
    /// Returns once the processes that are traced already have been read.
    pub fn start(ring: Ring, processes: BTreeMap<u32, u32>, options: &Options) -> Result<Self> {
        let ((requests, requested), (handed, results)) = (mpsc::channel(), mpsc::channel());
        let ((work, to_name), (ready, is_ready)) = (mpsc::sync_channel(BACKLOG), mpsc::channel());
        let (grouping, servers) = (options.grouping, Arc::clone(&options.servers));
        let spawn = |name: &str| thread::Builder::new().name(name.to_owned());
        let unwinding = move || {
            let unwinder = Unwinder::new(processes);
            ready.send(()).ok()?;
            unwind(ring, unwinder, &requested, &work)
        };
        spawn("unwinder").spawn(unwinding).context("cannot start the unwinder")?;
        spawn("symbolizer")
            .spawn(move || name(&to_name, &handed, grouping, &servers))
            .context("cannot start the symbolizer")?;
        is_ready.recv().context("the unwinder has stopped")?;
        Ok(Self { requests, results, unanswered: 0 })
    }

    pub fn set_pace(&self, pace: Pace) {
        let _ = self.requests.send(Request::Pace(pace));
    }

    /// What the probes have sent since the last time. What is not named by then comes with the next.
    pub fn take(&mut self, patience: Duration) -> Option<Symbolized> {
        if self.unanswered == 0 {
            self.requests.send(Request::HandOver).ok()?;
            self.unanswered = 1;
        }
        self.results.recv_timeout(patience).ok().inspect(|_| self.unanswered = 0)
    }

    /// Gives a profile all that the probes have sent since the last one. A file or a server that does
    /// not answer costs the stacks and nothing else. Returns whether a signal cut the wait short.
    pub async fn complete(&mut self, profile: &mut Profile, signals: &mut Signals) -> bool {
        let (start, mut is_signalled) = (Instant::now(), false);
        self.unanswered += usize::from(self.requests.send(Request::HandOver).is_ok());
        // One signal is the usual way to end a capture, and can come twice at once.
        while start.elapsed() < if is_signalled { GRACE } else { PATIENCE } {
            match self.results.try_recv() {
                Ok(Symbolized { stacks, returning_ns, .. }) => {
                    self.unanswered -= 1;
                    if self.unanswered == 0 {
                        profile.stacks = stacks;
                        profile.move_returning_time(&returning_ns);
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
        log::warn!("the stacks were not named in time, and are left out");
        profile.lose(Loss::Stacks, 1);
        is_signalled
    }
}

fn unwind(
    mut ring: Ring,
    mut unwinder: Unwinder,
    requests: &Receiver<Request>,
    work: &SyncSender<Work>,
) -> Option<()> {
    let pass_on = |unwinder: &mut Unwinder| match std::mem::take(&mut unwinder.finished) {
        samples if samples.is_empty() => Some(()),
        samples => work.send(Work::Samples(samples)).ok(),
    };
    loop {
        let request = match requests.recv_timeout(ring.pace.poll) {
            Ok(request) => Some(request),
            Err(RecvTimeoutError::Timeout) if ring.is_due() => None,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return None,
        };
        // The ring holds no more than this, so that what was there at the request is all read.
        let mut budget = ring.bytes as usize;
        while budget != 0
            && ring.next(|record| {
                budget = budget.saturating_sub(record.len());
                unwinder.accept(record);
            })
        {
            if unwinder.finished.len() >= BATCH {
                ring.brake();
                pass_on(&mut unwinder)?;
            }
        }
        match request {
            Some(Request::Pace(pace)) => ring.set_pace(pace),
            _ => ring.regulate(),
        }
        let is_requested = matches!(request, Some(Request::HandOver));
        if is_requested {
            unwinder.flush();
        }
        pass_on(&mut unwinder)?;
        if is_requested {
            work.send(Work::HandOver).ok()?;
        }
    }
}

fn name(
    work: &Receiver<Work>,
    results: &Sender<Symbolized>,
    grouping: Grouping,
    servers: &Servers,
) -> Option<()> {
    let (mut symbolizer, mut interrupts) = (Symbolizer::new(), Interrupts::new());
    loop {
        let Work::Samples(samples) = work.recv().ok()? else {
            results.send(symbolizer.take()).ok()?;
            continue;
        };
        for mut sample in samples {
            let interrupt =
                (sample.times_ns[0].0 == Activity::Irq).then(|| interrupts.name(sample.subject));
            let identity = &mut sample.identity;
            servers.complete(identity.pid, &mut identity.member);
            let Status { wait, query_id } = sample
                .status
                .or_else(|| servers.status(identity.pid, identity.member))
                .unwrap_or_default();
            let is_in_query = query_id != 0 && part_of(wait, 0).is_some();
            let query = is_in_query.then(|| format!("[query {}]", query_id as i64));
            let labels = Labels {
                interrupt,
                query,
                wait: (wait != 0).then(|| format!("[{}]", servers.wait(wait))),
            };
            symbolizer.add(grouping.of(identity, servers), labels, sample);
        }
    }
}
