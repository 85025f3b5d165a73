//! A capture in short windows, each of which yields a [`Profile`], with stacks sampled throughout.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use anyhow::Result;

use super::setup::{self, Setup};
use crate::{
    capture::{Options, stacks::Pace},
    model::{Context, GroupId, Profile, setting},
    stacks::Symbolized,
};

/// In a full capture: the least frequency of stacks, and the most samples a second.
const FULL_HZ: u32 = 199;
const FULL_RATE: u32 = 500;
/// How often the ring is read in a window, and between two.
const POLLS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(1200)];

pub struct Windows {
    setup: Setup,
    options: Options,
    /// The most samples of stacks a second.
    max_rate: u32,
    open: Option<Window>,
}

struct Window {
    profile: Profile,
    is_full: bool,
    returning_ns: BTreeMap<GroupId, u64>,
}

impl Windows {
    /// No window is open at first.
    pub fn load(options: Options, max_rate: u32) -> Result<Self> {
        let options = Options { in_windows: true, lists_settings: true, ..options };
        let mut this = Self { setup: Setup::new(&options)?, options, max_rate, open: None };
        this.setup.capture.pause();
        this.set_pace(false, false);
        Ok(this)
    }

    pub fn context(&self) -> &Context {
        &self.setup.context
    }

    fn frequency_hz(&self, is_full: bool) -> u32 {
        self.options.stacks.frequency_hz.max(if is_full { FULL_HZ } else { 0 })
    }

    fn set_pace(&self, is_open: bool, is_full: bool) {
        let pace = Pace {
            frequency_hz: self.frequency_hz(is_full),
            max_rate: self.max_rate.max(if is_full { FULL_RATE } else { 0 }),
            poll: POLLS[usize::from(!is_open)] / if is_full || self.max_rate > 100 { 5 } else { 1 },
            has_waits: is_open,
        };
        self.setup.sampler.iter().for_each(|sampler| sampler.set_pace(pace));
    }

    /// Reads the settings and the price of kernel entry again. Call it between windows.
    pub fn refresh(&mut self) {
        let Setup { capture, context, .. } = &mut self.setup;
        capture.recalibrate();
        capture.set_frequency(self.options.stacks.frequency_hz);
        (context.prices, context.host) = (capture.prices, crate::machine::host());
        context.settings.retain(|name, _| name.starts_with(setting::MEASURED));
        context.settings.extend(setup::read_settings(&self.options));
    }

    /// A full capture is a window with more stacks, which it keeps for itself too.
    pub fn open(&mut self, is_full: bool) -> Result<()> {
        self.setup.capture.resume()?;
        let (frequency_hz, mut context) = (self.frequency_hz(is_full), self.setup.context.clone());
        if is_full {
            self.setup.capture.set_frequency(frequency_hz);
            context.sampling.iter_mut().for_each(|sampling| sampling.frequency_hz = frequency_hz);
        }
        self.set_pace(true, is_full);
        self.setup.counters.restart();
        self.setup.capture.open();
        let profile = Profile::new(SystemTime::now(), context);
        self.open = Some(Window { profile, is_full, returning_ns: BTreeMap::new() });
        Ok(())
    }

    /// Call this often while a window is open.
    pub fn tend(&mut self) -> Result<()> {
        let (Some(Window { profile, .. }), capture) = (&mut self.open, &mut self.setup.capture)
        else {
            return Ok(());
        };
        capture.tend(profile);
        if capture.is_crowded() { capture.drain(profile) } else { Ok(()) }
    }

    /// Detaches the collectors. Take the last stacks, and then the window's [`Self::result`].
    pub fn close(&mut self) -> Result<()> {
        let Some(Window { profile, is_full, .. }) = &mut self.open else { return Ok(()) };
        self.setup.counters.add_changes(profile);
        let closed = self.setup.capture.close(profile);
        self.setup.capture.pause();
        if *is_full {
            self.setup.capture.set_frequency(self.options.stacks.frequency_hz);
        }
        self.set_pace(false, false);
        closed.inspect_err(|_| self.open = None)
    }

    pub fn result(&mut self) -> Option<Profile> {
        let Window { mut profile, returning_ns, .. } = self.open.take()?;
        profile.move_returning_time(&returning_ns);
        Some(profile)
    }

    /// A profile that holds nothing but the stacks since the last time, and their owners' names.
    pub fn stacks(&mut self, patience: Duration) -> Profile {
        let context = Context { sampling: self.setup.context.sampling, ..Context::default() };
        let mut slice = Profile::new(SystemTime::now(), context);
        let named = self.setup.sampler.as_mut().and_then(|sampler| sampler.take(patience));
        let Some(Symbolized { stacks, owners, returning_ns }) = named else { return slice };
        slice.stacks = stacks;
        owners.iter().for_each(|(id, names)| slice.groups.introduce(id, names));
        if let Some(window) = &mut self.open {
            returning_ns
                .into_iter()
                .for_each(|(id, ns)| *window.returning_ns.entry(id).or_default() += ns);
            if window.is_full {
                window.profile.add_stacks(&slice);
            }
        }
        slice
    }

    /// What the probes have cost all processes since they were loaded.
    pub fn probes_ns(&self) -> u64 {
        self.setup.capture.probes_ns()
    }

    /// Whether a process that was named by its PID runs, or a descendant of one. Call it between windows.
    pub fn has_members(&mut self) -> Result<bool> {
        Ok(self.setup.capture.has_live_root() || self.setup.capture.survivors()?.of_pids)
    }
}
