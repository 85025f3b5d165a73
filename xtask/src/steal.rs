//! Runs a kernel test again if it failed while the hypervisor withheld this machine's CPUs.
//!
//! The tests' known answers are times and rates, which no longer hold then.

use std::{collections::BTreeMap, fs, thread, time::Duration};

use anyhow::{Result, bail, ensure};

use crate::run::step;

/// Of the time in which the CPUs had work. The tests' usual tolerance is the same.
const TOLERATED: f64 = 0.05;
/// Fewer ticks than this say nothing of a short test.
const LEAST_STOLEN: u64 = 5;
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(15);
/// The status of a test binary in which a test failed, and nothing else did.
const TESTS_FAILED: i32 = 101;
const CRASHES: [&str; 3] = ["panicked at profiler", "SIGSEGV", "SIGABRT"];

/// The ticks that were stolen, and those with work, stolen or not.
type Reading = [u64; 2];

fn read() -> Reading {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let ticks: Vec<u64> = stat.split_whitespace().skip(1).map_while(|it| it.parse().ok()).collect();
    match ticks[..] {
        [user, nice, system, _, _, hard, soft, stolen, ..] => {
            [stolen, user + nice + system + hard + soft + stolen]
        }
        _ => [0; 2],
    }
}

/// Follows the output of tests that run one at a time.
#[derive(Default)]
struct Log {
    last: Reading,
    running: Option<(String, Reading)>,
    stolen: BTreeMap<String, f64>,
    failed: Vec<String>,
    /// By the summaries, which no child's output can garble.
    failures: usize,
    /// Steal explains no crash.
    has_crash: bool,
}

impl Log {
    /// A test's line begins with the test and ends with it, unless its children print something.
    fn see(&mut self, line: &str, now: Reading) {
        self.has_crash |= CRASHES.iter().any(|sign| line.contains(sign));
        if let Some(summary) = line.strip_prefix("test result: ") {
            let counts = summary.split("; ").filter_map(|part| part.strip_suffix(" failed"));
            self.failures += counts.filter_map(|count| count.parse::<usize>().ok()).sum::<usize>();
            self.running = None;
        } else if let Some(rest) = line.strip_prefix("test ") {
            self.running = rest.split_once(" ...").map(|(name, _)| (name.to_owned(), self.last));
        } else if let Some(name) = line.strip_prefix("---- ") {
            self.failed.extend(name.strip_suffix(" stdout ----").map(str::to_owned));
        }
        if let Some((name, start)) = &self.running {
            let [stolen, wanted] = [0, 1].map(|index| now[index].saturating_sub(start[index]));
            let share = if stolen < LEAST_STOLEN { 0.0 } else { stolen as f64 / wanted as f64 };
            self.stolen.insert(name.clone(), share);
        }
        self.last = now;
    }

    /// The tests that failed and the share stolen from each, if that can explain every failure.
    fn excused(&self) -> Option<Vec<(&str, f64)>> {
        let shares = self.failed.iter().map(|name| {
            Some((name.as_str(), *self.stolen.get(name).filter(|share| **share > TOLERATED)?))
        });
        shares
            .collect::<Option<Vec<_>>>()
            .filter(|tests| !tests.is_empty() && tests.len() == self.failures && !self.has_crash)
    }
}

/// `run` takes the arguments that choose the tests, passes on each line that they print, and returns
/// their status. Every test must pass in the end.
pub fn run_tests(
    place: &str,
    filter: &str,
    run: impl Fn(&[String], &mut dyn FnMut(&str)) -> Result<i32>,
) -> Result<()> {
    let mut choice = vec![filter.to_owned()];
    for _ in 0..TRIES {
        let mut log = Log { last: read(), ..Log::default() };
        let status = run(&choice, &mut |line| log.see(line, read()))?;
        if status == 0 {
            return Ok(());
        }
        let excused = log.excused().filter(|_| status == TESTS_FAILED).unwrap_or_default();
        ensure!(!excused.is_empty(), "the tests failed on {place} (status {status})");
        choice = vec!["--exact".to_owned()];
        for (name, share) in excused {
            step(&format!(
                "{name} failed on {place} while {:.0}% of the CPU time was stolen",
                100.0 * share
            ));
            choice.push(name.to_owned());
        }
        thread::sleep(PAUSE);
    }
    bail!("the tests failed on {place} in each of {TRIES} tries, while CPU time was stolen")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(failed: &[&str]) -> Log {
        let mut log = Log::default();
        log.see("test a::calm ... FAILED", [1, 100]);
        log.see("test a::robbed ... a child's line", [1, 110]);
        log.see("FAILED", [41, 200]);
        log.see("test a::brief ... FAILED", [43, 204]);
        log.see("test a::passed ... ok", [99, 300]);
        log.see(
            &format!("test result: FAILED. 1 passed; {} failed; 0 ignored", failed.len()),
            [99, 300],
        );
        failed.iter().for_each(|name| log.see(&format!("---- {name} stdout ----"), [99, 300]));
        log
    }

    #[test]
    fn only_failures_that_all_came_with_steal_are_excused() {
        assert_eq!(log(&["a::robbed"]).excused(), Some(vec![("a::robbed", 0.4)]));
        for failed in
            [&["a::calm"][..], &["a::calm", "a::robbed"], &["a::unseen"], &["a::brief"], &[]]
        {
            assert_eq!(log(failed).excused(), None, "{failed:?}");
        }
        for line in
            ["panicked at profiler/src/main.rs:1", "test result: FAILED. 0 passed; 1 failed; "]
        {
            let mut log = log(&["a::robbed"]);
            log.see(line, [99, 300]);
            assert_eq!(log.excused(), None, "{line}");
        }
    }
}
