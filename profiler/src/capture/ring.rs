//! Reads the ring buffer of stack samples, and keeps the rate of samples under a limit.

use std::{
    mem::offset_of,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use aya::maps::{MapData, RingBuf};
use profiler_common::{
    ledger::Line,
    stack::{self, MAX_PERIOD_NS, Weight},
};

use super::{control::ControlBlock, regulator::Tally, stacks::MAX_RATE};
use crate::model::Sampling;

/// The longest that samples may wait in the ring buffer before they are read.
const LONGEST_DELAY: Duration = Duration::from_millis(250);
/// For how long after an urgent record, such as an exec, the ring buffer is read at every poll, since
/// more tend to follow.
const EAGER_TIME: Duration = Duration::from_secs(1);

/// How often stacks are sampled, and how often the samples are read.
#[derive(Clone, Copy)]
pub struct Pace {
    pub frequency_hz: u32,
    /// The most on-CPU samples per second, and separately the most off-CPU samples.
    pub max_rate: u32,
    /// How often the reader checks whether the ring buffer is due to be read.
    pub poll: Duration,
    /// Whether off-CPU time is being sampled. While it is not, its sampling period is left unchanged.
    pub has_waits: bool,
}

impl Pace {
    pub fn full(frequency_hz: u32) -> Self {
        Self { frequency_hz, max_rate: MAX_RATE, poll: Duration::from_millis(20), has_waits: true }
    }

    fn least_period_ns(self) -> u64 {
        Sampling::period_ns(self.frequency_hz).into()
    }
}

/// The profiler's end of the stack ring buffer. It also keeps the rate of samples within its [`Pace`].
pub struct Ring {
    records: RingBuf<MapData>,
    pub bytes: u32,
    control: ControlBlock,
    pub pace: Pace,
    read_at: Instant,
    /// When a record last had to be read at once: a fork, an exec, a mapping or a wait that a scan of
    /// all tasks found in progress.
    urgent_at: Instant,
    round_start: Instant,
    /// The on-CPU and the off-CPU samples that have been read in the current round of sampling-rate
    /// regulation.
    samples: [Tally; 2],
    /// How many records of an exec have been read.
    pub execs: Arc<AtomicU64>,
}

impl Ring {
    /// The ring buffer's size. It holds a quarter of a second of ordinary stacks at the highest rate. A
    /// continuous capture never reaches that rate, and gets a smaller buffer.
    pub(super) fn bytes(is_continuous: bool) -> u32 {
        if is_continuous { 4 << 20 } else { 16 << 20 }
    }

    pub(super) fn new(
        records: RingBuf<MapData>,
        control: ControlBlock,
        is_continuous: bool,
        pace: Pace,
        busy_cpus: usize,
    ) -> Self {
        let this = Self {
            records,
            bytes: Self::bytes(is_continuous),
            control,
            pace,
            read_at: Instant::now(),
            urgent_at: Instant::now(),
            round_start: Instant::now(),
            samples: [Tally::EMPTY; 2],
            execs: Arc::default(),
        };
        // The initial sampling period allows for the number of CPUs, because hundreds of them would
        // otherwise fill the ring before the period was first adjusted.
        for class in [stack::ON_CPU, stack::OFF_CPU] {
            let period = this.control.stack_period_ns(class);
            period.store(busy_cpus as u64 * 1_000_000_000 / u64::from(pace.max_rate), SeqCst);
            this.scale_period(class, 1.0);
        }
        this
    }

    fn scale_period(&self, class: usize, factor: f64) {
        let period = self.control.stack_period_ns(class);
        let wanted_ns = (period.load(SeqCst) as f64 * factor) as u64;
        period.store(wanted_ns.clamp(self.pace.least_period_ns(), MAX_PERIOD_NS), SeqCst);
    }

    pub fn set_pace(&mut self, pace: Pace) {
        if self.pace.has_waits {
            self.end_round();
        }
        let factor = f64::from(self.pace.max_rate) / f64::from(pace.max_rate);
        (self.pace, self.samples, self.round_start) = (pace, [Tally::EMPTY; 2], Instant::now());
        [stack::ON_CPU, stack::OFF_CPU]
            .into_iter()
            .for_each(|class| self.scale_period(class, factor));
    }

    /// Whether to read the ring buffer at this poll. Samples are left to accumulate where possible, because
    /// processing a batch keeps the caches warm.
    pub fn is_due(&mut self) -> bool {
        let word = self.control.ring_pressure();
        let (pressure, now) = (word.load(SeqCst), Instant::now());
        if pressure >= stack::URGENT {
            self.urgent_at = now;
        }
        let is_due = pressure > u64::from(self.bytes / 8)
            || now - self.urgent_at < EAGER_TIME
            || now - self.read_at >= LONGEST_DELAY;
        if is_due {
            word.fetch_sub(pressure, SeqCst);
            self.read_at = now;
        }
        is_due
    }

    /// Passes the next record to `take`. Returns false if there is none.
    pub fn next(&mut self, take: impl FnOnce(&[u8])) -> bool {
        let Some(record) = self.records.next() else { return false };
        let head = record.get(..size_of::<stack::Head>()).map(bytemuck::pod_read_unaligned);
        match head.map(|head: stack::Head| head.kind) {
            Some(stack::record::USER_AHEAD) => self.samples[stack::OFF_CPU].count(),
            Some(stack::record::WEIGHT) => {
                let line = record.get(offset_of!(Weight, line));
                self.samples[usize::from(line == Some(&(Line::Blocked as u8)))].count();
            }
            Some(stack::record::EXEC) => _ = self.execs.fetch_add(1, SeqCst),
            _ => {}
        }
        take(&record);
        true
    }

    fn classes(&self) -> Range<usize> {
        0..1 + usize::from(self.pace.has_waits)
    }

    /// Lengthens the sampling periods if samples are flooding in. Call this often while reading, because in
    /// a flood the reader may never reach the end of the ring and call [`Self::regulate`].
    pub fn slow_down_if_flooded(&mut self) {
        for class in self.classes() {
            let factor =
                self.samples[class].slow_down_early(self.pace.max_rate, self.round_start.elapsed());
            self.scale_period(class, factor);
        }
    }

    /// Adjusts the sampling periods to the recent rate of samples, if that is due. Call this whenever
    /// the ring is empty.
    pub fn regulate(&mut self) {
        let age = self.round_start.elapsed();
        if self.samples.iter().any(|tally| tally.is_due(self.pace.max_rate, age)) {
            self.end_round();
        }
    }

    fn end_round(&mut self) {
        let age = self.round_start.elapsed();
        for class in self.classes() {
            self.scale_period(class, self.samples[class].final_factor(self.pace.max_rate, age));
        }
        (self.samples, self.round_start) = ([Tally::EMPTY; 2], Instant::now());
    }
}
