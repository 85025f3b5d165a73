//! The limits that a command can put on its overhead, and the rates of sampling that follow from them.

use std::time::Duration;

use super::{pacer::Pacer, spending::Counted};
use crate::{
    capture::{
        ring::Pace,
        stacks::{self, MAX_RATE},
    },
    model::{Activity, Mode, Value, setting},
};

/// The share of the busy CPUs' time that the windows of a picture may add to the cost of its samples.
const PICTURE_SHARE: f64 = 0.007;
/// The same for a picture of waits, all of whose stacks come from the windows.
const PICTURE_OF_WAITS_SHARE: f64 = 0.015;
/// The stack samples per second on each CPU that a budget of 100% would buy. A sample costs about 50 us, so they
/// take an eighth of the budget, and as many samples of waits take another.
const HZ_PER_SHARE: f64 = 2500.0;
/// The fraction of the budget that the thread sampler may use.
const SAMPLING_FRACTION: f64 = 0.25;
/// How many times more waits are sampled in a window that will be brief.
const BRIEF_FACTOR: u32 = 10;
/// How often the stack ring buffer is polled under a budget.
const RING_POLL: Duration = Duration::from_millis(100);

/// Why a capture traces only in windows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    /// The user allows this share of the busy CPUs' time, from 0 to 1, for all overhead.
    Share(f64),
    /// Only a flamegraph is wanted. Its stacks are sampled at the full rate, and windows give only its scale.
    Picture,
}

impl Budget {
    /// The budget as the setting [`setting::BUDGET`] records it.
    pub fn setting(self) -> Value {
        match self {
            Self::Share(share) => format!("{}%", (share * 1e6).round() / 1e4).as_str().into(),
            Self::Picture => setting::PICTURE_BUDGET.into(),
        }
    }

    /// How often each CPU's stack is sampled, unless the user says. The number is odd, so that the timer does not
    /// fall into step with work that runs at a round rate.
    pub fn frequency_hz(self) -> u32 {
        match self {
            Self::Share(share) => (((HZ_PER_SHARE * share).round() as u32).saturating_sub(1) | 1)
                .min(stacks::Options::DEFAULT_HZ),
            Self::Picture => stacks::Options::DEFAULT_HZ,
        }
    }

    pub(super) fn pacer(self, mode: Mode) -> (Pacer, Counted) {
        match self {
            Self::Share(share) => (Pacer::new(share), Counted::All),
            Self::Picture if mode.has(Activity::Blocked) => {
                (Pacer::new(PICTURE_OF_WAITS_SHARE), Counted::Windows)
            }
            Self::Picture => (Pacer::new(PICTURE_SHARE), Counted::Windows),
        }
    }

    /// The share of one CPU that the thread sampler may use.
    pub(super) fn for_sampling(self, busy_cpus: f64) -> Option<f64> {
        match self {
            Self::Share(share) => Some(SAMPLING_FRACTION * share * busy_cpus),
            Self::Picture => None,
        }
    }

    /// The pace of stack samples, given the frequency of the timer.
    pub(super) fn pace(self, frequency_hz: u32, cpus: usize, phase: Phase) -> Pace {
        let full = Pace { has_waits: phase != Phase::Gap, ..Pace::full(frequency_hz) };
        if self == Self::Picture {
            return Pace { poll: if full.has_waits { full.poll } else { RING_POLL }, ..full };
        }
        let factor = if phase == Phase::LaterWindow { BRIEF_FACTOR } else { 1 };
        // The margin keeps the timer's own samples from being thinned out when every CPU is busy.
        let rate = self.frequency_hz() * (cpus as u32 + 1);
        Pace {
            frequency_hz: (frequency_hz * factor)
                .min(stacks::Options::DEFAULT_HZ.max(frequency_hz)),
            max_rate: (rate * factor).min(MAX_RATE),
            poll: RING_POLL,
            ..full
        }
    }
}

/// Where a capture is in its series of windows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// The first window, or any that has lasted long. It may last to the end of the capture.
    LongWindow,
    Gap,
    /// The start of a window after a gap, which is likely to be brief.
    LaterWindow,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frequency_is_odd_and_grows_with_the_budget_up_to_the_usual_one() {
        let frequencies = [0.0001, 0.01, 0.02, 1.0].map(|it| Budget::Share(it).frequency_hz());
        assert_eq!(frequencies, [1, 25, 49, 499]);
        assert_eq!(Budget::Share(0.07).setting(), "7%".into());
    }
}
