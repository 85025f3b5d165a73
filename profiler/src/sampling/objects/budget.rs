//! The clocks that lookups go by, and the limit on their CPU time.

use std::time::Duration;

use nix::time::ClockId;

pub const SECOND_NS: u64 = 1_000_000_000;

/// The time since boot, on the clock that the start of a process is given by.
pub fn now_ns() -> u64 {
    read_ns(ClockId::CLOCK_BOOTTIME)
}

pub fn thread_cpu_ns() -> u64 {
    read_ns(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

fn read_ns(clock: ClockId) -> u64 {
    clock.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// A token bucket of CPU time. Work that overdraws it is finished, and has to be paid off before the next.
pub struct Allowance {
    /// The share of one CPU that may be used in the long run, from 0 to 1.
    share: f64,
    /// For how long unused time is saved up.
    saving_ns: u64,
    /// The moment by which all time that was spent has been earned.
    paid_off_ns: u64,
}

impl Allowance {
    /// `burst` is the most CPU time that can be used at once.
    pub fn new(share: f64, burst: Duration) -> Self {
        Self { share, saving_ns: (burst.as_nanos() as f64 / share) as u64, paid_off_ns: 0 }
    }

    pub fn has_time(&self) -> bool {
        self.paid_off_ns <= now_ns() + self.saving_ns
    }

    pub fn spend(&mut self, cpu_ns: u64) {
        self.paid_off_ns = self.paid_off_ns.max(now_ns()) + (cpu_ns as f64 / self.share) as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_can_be_spent_and_no_more() {
        let mut allowance = Allowance::new(0.001, Duration::from_secs(2));
        allowance.spend(1_900_000_000);
        assert!(allowance.has_time());
        allowance.spend(1_000_000_000);
        assert!(!allowance.has_time());
    }
}
