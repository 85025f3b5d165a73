//! The two threads that unwind and name stacks while a capture runs.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};

use crate::{
    capture::{
        Grouping,
        stacks::{Interrupts, Ring},
    },
    profile::{Activity, Profile},
    stacks::{Joiner, Named, Namer, Sample},
};

const POLL_PERIOD: Duration = Duration::from_millis(20);
/// A flood of records must not keep the rate from being lowered.
const BATCH: usize = 64;
/// How many batches may wait for their names. After that the ring fills, and the loss is counted.
const BACKLOG: usize = 512;

enum Work {
    Samples(Vec<Sample>),
    HandOver,
}

/// The threads end when this is dropped.
pub struct Sampler {
    requests: Sender<()>,
    results: Receiver<Named>,
}

impl Sampler {
    /// Returns once the processes that are traced already have been read.
    pub fn start(ring: Ring, processes: Vec<(u32, u32)>, grouping: Grouping) -> Result<Self> {
        let ((requests, requested), (handed, results)) = (mpsc::channel(), mpsc::channel());
        let ((work, to_name), (ready, is_ready)) = (mpsc::sync_channel(BACKLOG), mpsc::channel());
        let spawn = |name: &str| thread::Builder::new().name(name.to_owned());
        let unwinding = move || {
            let joiner = Joiner::new(&processes);
            ready.send(()).ok()?;
            unwind(ring, joiner, &requested, &work)
        };
        spawn("unwinder").spawn(unwinding).context("cannot start the unwinder")?;
        spawn("namer")
            .spawn(move || name(&to_name, &handed, grouping))
            .context("cannot start the namer")?;
        is_ready.recv().context("the unwinder has stopped")?;
        Ok(Self { requests, results })
    }

    /// Gives a profile all that the probes have sent since the last one.
    pub fn complete(&self, profile: &mut Profile) -> Result<()> {
        let result = self.requests.send(()).ok().and_then(|()| self.results.recv().ok());
        let Named { stacks, returning_ns } = result.context("the unwinder has stopped")?;
        profile.set_stacks(stacks, &returning_ns);
        Ok(())
    }
}

fn unwind(
    mut ring: Ring,
    mut joiner: Joiner,
    requests: &Receiver<()>,
    work: &SyncSender<Work>,
) -> Option<()> {
    let pass_on = |joiner: &mut Joiner| match std::mem::take(&mut joiner.finished) {
        samples if samples.is_empty() => Some(()),
        samples => work.send(Work::Samples(samples)).ok(),
    };
    loop {
        let is_requested = match requests.recv_timeout(POLL_PERIOD) {
            Ok(()) => true,
            Err(RecvTimeoutError::Timeout) => false,
            Err(RecvTimeoutError::Disconnected) => return None,
        };
        // The ring holds no more than this, so that what was there at the request is all read.
        let mut budget = Ring::BYTES as usize;
        while budget != 0
            && ring.next(|record| {
                budget = budget.saturating_sub(record.len());
                joiner.accept(record);
            })
        {
            if joiner.finished.len() >= BATCH {
                ring.pace();
                pass_on(&mut joiner)?;
            }
        }
        ring.pace();
        if is_requested {
            joiner.flush();
        }
        pass_on(&mut joiner)?;
        if is_requested {
            work.send(Work::HandOver).ok()?;
        }
    }
}

fn name(work: &Receiver<Work>, results: &Sender<Named>, grouping: Grouping) -> Option<()> {
    let (mut namer, mut interrupts) = (Namer::new(), Interrupts::new());
    loop {
        let Work::Samples(samples) = work.recv().ok()? else {
            results.send(namer.take()).ok()?;
            continue;
        };
        for sample in samples {
            let interrupt =
                (sample.times_ns[0].0 == Activity::Irq).then(|| interrupts.name(sample.subject));
            namer.add(&grouping.of(&sample.identity).0, interrupt.as_deref(), &sample);
        }
    }
}
