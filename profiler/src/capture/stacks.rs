//! The collectors of stacks, and the ring in which their records arrive.

use std::{
    fs,
    mem::offset_of,
    ops::Range,
    path::Path,
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use profiler_common::{
    config::Config,
    layout::Field::*,
    ledger::Line,
    stack::{self, MAX_PERIOD_NS, Weight},
    subject::irq,
    table::{Control, Kind},
};

use super::{
    collector::{
        Collector, Hook,
        Point::{Tick, Typed},
    },
    label::Labels,
    obstacle::check_lockdown,
    probes::Probes,
    regulator::Tally,
    scheduler,
    shared::Words,
    syscalls, user_memory,
};
use crate::model::{Activity, Mode, Sampling, collector};

/// The most samples a second, on the CPUs and again off them, before fewer and heavier are taken.
pub const MAX_RATE: u32 = 2000;
/// How long samples may lie in the ring.
const LONGEST_DELAY: Duration = Duration::from_millis(250);
/// For how long it is read at every poll after a record that could not wait, since more will follow.
const ALERTNESS: Duration = Duration::from_secs(1);

pub(super) const PROGRAM: &str = "ticked";

pub const COLLECTOR: Collector = Collector {
    name: collector::STACKS,
    is_refinement: false,
    checks: &[],
    hooks: &[scheduler::HOOKS, syscalls::HOOKS, &[Hook::new(PROGRAM, Tick)]],
    fields: &[TaskMemory, TaskFsBase, MmCodeStart, MmStackStart, RegsIp, RegsSp, RegsBp],
    enable: |config| config.stack_lines = config.wanted_stack_lines,
};

pub const USER: Collector = Collector {
    name: collector::USER_STACKS,
    is_refinement: true,
    checks: &[user_memory::check],
    hooks: &[],
    fields: &[],
    enable: |config| config.stack_pages = stack::MAX_PAGES as u32,
};

pub const MAPPINGS: Collector = Collector {
    name: collector::MAPPINGS,
    is_refinement: true,
    checks: &[check_lockdown],
    hooks: &[&[Hook::new("program_loaded", Typed("sched_process_exec", &["task_struct"]))]],
    fields: &[
        TaskFiles,
        MmProgram,
        MmVdso,
        FilesTable,
        TableFiles,
        FileMount,
        FileDentry,
        FileInode,
        InodeNumber,
        InodeSuper,
        SuperDevice,
        DentryName,
        DentryParent,
        VfsmountRoot,
        MountVfsmount,
        MountParent,
        MountPoint,
        RegsDx,
        RegsR8,
        RegsR9,
    ],
    enable: |config| config.mappings = (config.stack_lines != 0).into(),
};

#[derive(Clone, Copy)]
pub struct Options {
    pub mode: Mode,
    pub frequency_hz: u32,
}

impl Options {
    pub const DEFAULT_HZ: u32 = 499;

    pub(super) fn tick_ns(self) -> u32 {
        Sampling::period_ns(self.frequency_hz)
    }

    pub(super) fn configure(self, config: &mut Config) {
        let lines = Activity::ALL.into_iter().filter(|&activity| self.mode.has(activity));
        config.wanted_stack_lines = lines.fold(0, |lines, activity| lines | 1 << activity as u32);
        config.samples_in_nmi = Path::new("/sys/bus/event_source/devices/cpu").exists().into();
    }
}

impl Default for Options {
    fn default() -> Self {
        Self { mode: Mode::default(), frequency_hz: Self::DEFAULT_HZ }
    }
}

/// About how many cycles a busy CPU runs in a tick. A fixed count stays fair to code that runs
/// just after idle time, where a period that the kernel adjusts would have shrunk.
pub(super) fn cycles_per_tick(tick_ns: u32) -> u64 {
    const USUAL_KHZ: u64 = 2_500_000;
    let limit = fs::read_to_string("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
    let khz = limit.ok().and_then(|khz| khz.trim().parse().ok()).unwrap_or(USUAL_KHZ);
    khz * u64::from(tick_ns) / 1_000_000
}

/// How stacks are sampled and read.
#[derive(Clone, Copy)]
pub struct Pace {
    pub frequency_hz: u32,
    /// Samples a second, as for [`MAX_RATE`].
    pub max_rate: u32,
    /// How often the ring is looked at.
    pub poll: Duration,
    /// Whether waits are being sampled. While they are not, their period stays as it last had to be.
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

/// The reader's end. It also keeps the rate of samples under that of its [`Pace`].
pub struct Ring {
    records: RingBuf<MapData>,
    pub bytes: u32,
    control: Words,
    pub pace: Pace,
    read_at: Instant,
    /// When a record last had to be read at once: a fork, an exec, a mapping or a census's wait.
    alerted_at: Instant,
    window_start: Instant,
    /// In this window, by class.
    samples: [Tally; 2],
}

impl Ring {
    /// It holds a quarter of a second of ordinary stacks at the highest rate, which windows never reach.
    pub(super) fn bytes(is_in_windows: bool) -> u32 {
        if is_in_windows { 4 << 20 } else { 16 << 20 }
    }

    pub(super) fn new(
        probes: &mut Probes,
        control: Words,
        is_in_windows: bool,
        pace: Pace,
        busy_cpus: usize,
    ) -> Result<Self> {
        let this = Self {
            records: probes.take_map("STACKS")?.try_into()?,
            bytes: Self::bytes(is_in_windows),
            control,
            pace,
            read_at: Instant::now(),
            alerted_at: Instant::now(),
            window_start: Instant::now(),
            samples: [Tally::EMPTY; 2],
        };
        // Hundreds of CPUs would fill the ring before the rate was first judged.
        for class in [stack::ON_CPU, stack::OFF_CPU] {
            let period = this.control.at(offset_of!(Control, stack_periods_ns), class);
            period.store(busy_cpus as u64 * 1_000_000_000 / u64::from(pace.max_rate), SeqCst);
            this.scale_period(class, 1.0);
        }
        Ok(this)
    }

    fn scale_period(&self, class: usize, factor: f64) {
        let period = self.control.at(offset_of!(Control, stack_periods_ns), class);
        let wanted_ns = (period.load(SeqCst) as f64 * factor) as u64;
        period.store(wanted_ns.clamp(self.pace.least_period_ns(), MAX_PERIOD_NS), SeqCst);
    }

    pub fn set_pace(&mut self, pace: Pace) {
        if self.pace.has_waits {
            self.judge();
        }
        let factor = f64::from(self.pace.max_rate) / f64::from(pace.max_rate);
        (self.pace, self.samples, self.window_start) = (pace, [Tally::EMPTY; 2], Instant::now());
        [stack::ON_CPU, stack::OFF_CPU]
            .into_iter()
            .for_each(|class| self.scale_period(class, factor));
    }

    /// Whether to read it now. Samples cost less in a batch, which keeps the caches warm.
    pub fn is_due(&mut self) -> bool {
        let word = self.control.at(offset_of!(Control, ring_pressure), 0);
        let (pressure, now) = (word.load(SeqCst), Instant::now());
        if pressure >= stack::URGENT {
            self.alerted_at = now;
        }
        let is_due = pressure > u64::from(self.bytes / 8)
            || now - self.alerted_at < ALERTNESS
            || now - self.read_at >= LONGEST_DELAY;
        if is_due {
            word.fetch_sub(pressure, SeqCst);
            self.read_at = now;
        }
        is_due
    }

    /// Passes on the next record. Returns false if there is none.
    pub fn next(&mut self, take: impl FnOnce(&[u8])) -> bool {
        let Some(record) = self.records.next() else { return false };
        let head = record.get(..size_of::<stack::Head>()).map(bytemuck::pod_read_unaligned);
        match head.map(|head: stack::Head| head.kind) {
            Some(stack::record::USER_AHEAD) => self.samples[stack::OFF_CPU].count(),
            Some(stack::record::WEIGHT) => {
                let line = record.get(offset_of!(Weight, line));
                self.samples[usize::from(line == Some(&(Line::Blocked as u8)))].count();
            }
            _ => {}
        }
        take(&record);
        true
    }

    fn classes(&self) -> Range<usize> {
        0..1 + usize::from(self.pace.has_waits)
    }

    /// Call this often while reading, so that a flood cannot keep itself from being slowed.
    pub fn brake(&mut self) {
        for class in self.classes() {
            let factor = self.samples[class].brake(self.pace.max_rate, self.window_start.elapsed());
            self.scale_period(class, factor);
        }
    }

    /// Call this whenever all has been read.
    pub fn regulate(&mut self) {
        let age = self.window_start.elapsed();
        if self.samples.iter().any(|tally| tally.is_ripe(self.pace.max_rate, age)) {
            self.judge();
        }
    }

    fn judge(&mut self) {
        let age = self.window_start.elapsed();
        for class in self.classes() {
            self.scale_period(class, self.samples[class].verdict(self.pace.max_rate, age));
        }
        (self.samples, self.window_start) = ([Tally::EMPTY; 2], Instant::now());
    }
}

/// Names the interrupts that samples were taken in.
pub struct Interrupts(Labels);

impl Interrupts {
    pub fn new() -> Self {
        Self(Labels::new(false, <_>::default()))
    }

    pub fn name(&mut self, subject: u64) -> String {
        let (kind, word) = match subject & irq::HARD {
            0 => (Kind::Softirq, "softirq"),
            _ => (Kind::Hardirq, "hardirq"),
        };
        format!("[{word} {}]", self.0.of(kind, subject & !irq::HARD).operation.label)
    }
}
