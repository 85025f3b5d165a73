//! Finds the episodes in a span: the stretches in which far more threads were active than usual, or in which they
//! waited for something else than usual.
//!
//! Each period's load is divided by kind of wait. Its *rise* is the sum of what each kind has above its level in
//! the calm periods. A fixed pool of clients keeps the total steady in any outage, and the rise still shows the change.
//! `docs/history.md` gives the thresholds.

#[cfg(test)]
mod tests;

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::Class;
use crate::model::samples::{Actor, Period, Sample, Status};

/// The kinds of load are the classes, and these two, which are taken out of their classes.
const BEHIND_BLOCKER: usize = Class::ALL.len();
const BEHIND_NEIGHBOUR: usize = BEHIND_BLOCKER + 1;
const KINDS: usize = BEHIND_NEIGHBOUR + 1;

/// An episode's rise exceeds the usual one by this many threads, by this share of the usual number of active
/// threads, and by this many times the usual change from one period to the next.
const LEAST_THREADS: f64 = 1.5;
const LEAST_SHARE: f64 = 0.35;
const LEAST_CHANGES: f64 = 4.0;
/// An episode within another needs this share in place of [`LEAST_SHARE`], since an outage is seldom even.
const LEAST_INNER_SHARE: f64 = 0.7;
/// A stretch is no worse than the calm if only the mix of its waits differs. It must be a block, add half of the least
/// rise in active threads, have under this share of the usual time on a CPU, or rise by this share of the usual load.
const STALLED_SHARE: f64 = 0.5;
const UPHEAVAL_SHARE: f64 = 0.6;
/// The seconds at an episode's edges belong to it if they have this share of such a rise.
const EDGE_SHARE: f64 = 0.4;
/// The shortest episode, and the longest lull or pause in the sampling within one, in seconds.
const LEAST_SECONDS: f64 = 3.5;
const MAX_LULL_SECONDS: f64 = 2.5;
/// An episode within another is told apart if all such episodes take less than this share of the other.
const INNER_SHARE: f64 = 0.4;
/// The shortest episode within which others are looked for, in seconds, and how deeply they can lie within each other.
const LEAST_OUTER_SECONDS: f64 = 60.0;
const MAX_DEPTH: usize = 2;

/// The periods of one episode.
pub struct Stretch {
    /// The episode's spans in nanoseconds since the Unix epoch. There are several if other episodes lie within it.
    pub spans: Vec<Range<u64>>,
    /// The sampled time in those spans, without the calm ends.
    pub covered_ns: u64,
    /// The parts of its first and last period that an episode is taken to have left calm, in nanoseconds.
    pub calm_ends_ns: [u64; 2],
    /// The thread time that was not idle, and the part of it that was not on a CPU.
    pub busy_ns: u64,
    pub waiting_ns: u64,
    /// The mean number of active threads in the busiest period.
    pub peak_threads: f64,
    /// The median number of active threads around the episode.
    pub usual_threads: f64,
}

impl Stretch {
    /// The span from the episode's start to its end.
    pub fn whole(&self) -> Range<u64> {
        self.spans.first().zip(self.spans.last()).map_or(0..0, |(a, b)| a.start..b.end)
    }
}

/// The load in one period.
struct Level {
    span: Range<u64>,
    seconds: f64,
    /// The mean number of threads of each kind.
    threads: [f64; KINDS],
}

impl Level {
    fn active(&self) -> f64 {
        self.threads.iter().sum()
    }

    fn waiting(&self) -> f64 {
        self.active() - self.threads[Class::Cpu as usize]
    }
}

/// The episodes in some periods, those with the most waiting first.
pub fn find(periods: &[Period], class: impl Fn(&Status) -> Class) -> Vec<Stretch> {
    let mut stretches = Vec::new();
    search(&levels(periods, class), 0, &mut stretches);
    stretches.sort_by_key(|stretch| std::cmp::Reverse(stretch.waiting_ns));
    stretches
}

fn root(sample: &Sample) -> Option<&Actor> {
    sample.root().map(|root| &*root.actor)
}

fn identity(actor: &Actor) -> (Option<u32>, u64) {
    (actor.pid, actor.started_ns)
}

/// For each period, the roots that have a lasting wait behind them in it, and in enough periods around it.
fn blockers(periods: &[Period]) -> Vec<HashSet<(Option<u32>, u64)>> {
    let mut appearances = HashMap::<_, Vec<usize>>::default();
    for (index, period) in periods.iter().enumerate() {
        let roots: HashSet<_> = period
            .lasting_waits()
            .iter()
            .filter_map(|wait| root(&wait.sample).map(identity))
            .collect();
        roots.into_iter().for_each(|root| appearances.entry(root).or_default().push(index));
    }
    let mut blockers = vec![HashSet::default(); periods.len()];
    for (root, indexes) in appearances {
        for run in indexes.chunk_by(|a, b| a + 1 == *b) {
            if run.iter().map(|&index| periods[index].duration_ns as f64).sum::<f64>()
                > MAX_LULL_SECONDS * 1e9
            {
                run.iter().for_each(|&index| _ = blockers[index].insert(root));
            }
        }
    }
    blockers
}

fn levels(periods: &[Period], class: impl Fn(&Status) -> Class) -> Vec<Level> {
    let blockers = blockers(periods);
    let level = |(index, period): (usize, &Period)| {
        // A block begins and ends within a period, which it then does not fill.
        let near = &blockers[index.saturating_sub(1)..periods.len().min(index + 2)];
        let mut threads = [0.0; KINDS];
        for (sample, ns) in period.times.iter().filter(|(sample, _)| !sample.status.is_idle) {
            let kind = match (class(&sample.status), root(sample)) {
                (Class::RunQueue, Some(root)) if root.name != sample.status.actor.name => {
                    BEHIND_NEIGHBOUR
                }
                (class @ (Class::RunQueue | Class::Throttled), _) => class as usize,
                (_, Some(root)) if near.iter().any(|it| it.contains(&identity(root))) => {
                    BEHIND_BLOCKER
                }
                (class, _) => class as usize,
            };
            threads[kind] += *ns as f64 / period.duration_ns as f64;
        }
        let span = period.start_unix_ns..period.end_unix_ns();
        Level { span, seconds: period.duration_ns as f64 / 1e9, threads }
    };
    periods.iter().enumerate().filter(|(_, period)| period.duration_ns != 0).map(level).collect()
}

fn seconds(levels: &[Level]) -> f64 {
    levels.iter().map(|level| level.seconds).sum()
}

/// The value that a share of the time is at or below, among pairs of a value and its time.
fn quantile(values: impl Iterator<Item = (f64, f64)>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut rest = share * values.iter().map(|it| it.1).sum::<f64>();
    let is_reached = |(_, time): &&(f64, f64)| {
        rest -= time;
        rest <= 0.0
    };
    values.iter().find(is_reached).map_or(0.0, |it| it.0)
}

/// The mean load of the calm periods, which are those with little waiting.
fn calm(levels: &[Level]) -> [f64; KINDS] {
    let waiting = || levels.iter().map(|level| (level.waiting(), level.seconds));
    let range = quantile(waiting(), 0.1)..=quantile(waiting(), 0.35);
    let calm: Vec<_> = levels.iter().filter(|level| range.contains(&level.waiting())).collect();
    let all: f64 = calm.iter().map(|level| level.seconds).sum();
    std::array::from_fn(|kind| calm.iter().map(|it| it.threads[kind] * it.seconds / all).sum())
}

/// Adds the episodes among some levels to `found`, and returns the indexes of the levels of each.
fn search(levels: &[Level], depth: usize, found: &mut Vec<Stretch>) -> Vec<Range<usize>> {
    let calm = calm(levels);
    let rise = |level: &Level, kind: usize| (level.threads[kind] - calm[kind]).max(0.0);
    let rises: Vec<f64> =
        levels.iter().map(|level| (0..KINDS).map(|kind| rise(level, kind)).sum()).collect();
    let usual_rise =
        quantile(rises.iter().zip(levels).map(|(&it, level)| (it, level.seconds)), 0.35);
    let changes = rises.windows(2).zip(levels.windows(2));
    let changes = changes.map(|(it, of)| ((it[0] - it[1]).abs(), of[0].seconds.min(of[1].seconds)));
    let margin = LEAST_THREADS
        .max(if depth == 0 { LEAST_SHARE } else { LEAST_INNER_SHARE } * calm.iter().sum::<f64>())
        .max(LEAST_CHANGES * quantile(changes, 0.35));
    let runs = runs(levels, |index, share| rises[index] >= usual_rise + share * margin);
    let outside = (0..levels.len()).filter(|index| !runs.iter().any(|run| run.contains(index)));
    let usual = quantile(outside.map(|at| (levels[at].active(), levels[at].seconds)), 0.5);
    for run in &runs {
        let (mut inner, mut holes) = (Vec::new(), Vec::new());
        if depth < MAX_DEPTH && seconds(&levels[run.clone()]) >= LEAST_OUTER_SECONDS {
            holes = search(&levels[run.clone()], depth + 1, &mut inner);
        }
        let inner_seconds: f64 = inner.iter().map(|it| it.covered_ns as f64 / 1e9).sum();
        if inner_seconds >= INNER_SHARE * seconds(&levels[run.clone()]) {
            (inner, holes) = (Vec::new(), Vec::new());
        }
        let is_own = |at: &usize| !holes.iter().any(|hole| hole.contains(&(at - run.start)));
        let is_blocked = |at: usize| rise(&levels[at], BEHIND_BLOCKER) >= rises[at] / 2.0;
        for (is_block, part) in parts(levels, run.clone().filter(is_own).collect(), is_blocked) {
            let own_rise =
                |at: usize| if is_block { rise(&levels[at], BEHIND_BLOCKER) } else { rises[at] };
            let mean = |value: &dyn Fn(usize) -> f64| {
                let weighted = part.iter().map(|&at| value(at) * levels[at].seconds);
                weighted.sum::<f64>() / part.iter().map(|&at| levels[at].seconds).sum::<f64>()
            };
            let (cpu, calm_threads) = (Class::Cpu as usize, calm.iter().sum::<f64>());
            let is_worse = is_block
                || mean(&|at| levels[at].active()) >= calm_threads + margin / 2.0
                || mean(&|at| levels[at].threads[cpu]) < STALLED_SHARE * calm[cpu]
                || mean(&|at| rises[at]) >= usual_rise + UPHEAVAL_SHARE * calm_threads;
            found.extend(is_worse.then(|| stretch(levels, own_rise, &part, usual)));
        }
        found.append(&mut inner);
    }
    runs
}

/// The runs of levels that are high for long enough. `is_high` says whether a level has a share of the least rise.
fn runs(levels: &[Level], is_high: impl Fn(usize, f64) -> bool) -> Vec<Range<usize>> {
    let is_near = |earlier: usize, later: usize| {
        let pause_ns = levels[later].span.start.saturating_sub(levels[earlier].span.end);
        pause_ns as f64 / 1e9 <= MAX_LULL_SECONDS
    };
    let high: Vec<_> = (0..levels.len()).filter(|&index| is_high(index, 1.0)).collect();
    let mut runs: Vec<Range<usize>> = Vec::new();
    for group in high.chunk_by(|&earlier, &later| is_near(earlier, later)) {
        if group.iter().map(|&index| levels[index].seconds).sum::<f64>() < LEAST_SECONDS {
            continue;
        }
        let (first, last) = (group[0], group[group.len() - 1]);
        let is_edge =
            |index: usize| levels[index].seconds <= MAX_LULL_SECONDS && is_high(index, EDGE_SHARE);
        let floor = runs.last().map_or(0, |run| run.end);
        let before = first > floor && is_edge(first - 1) && is_near(first - 1, first);
        let after = last + 1 < levels.len() && is_edge(last + 1) && is_near(last, last + 1);
        runs.push(first - usize::from(before)..last + 1 + usize::from(after));
    }
    runs
}

/// Divides a run where a block begins or ends, so that the rush after an outage is not counted as a part of it.
/// Each part says whether it is a block.
fn parts(
    levels: &[Level],
    run: Vec<usize>,
    is_blocked: impl Fn(usize) -> bool,
) -> Vec<(bool, Vec<usize>)> {
    let length = |part: &[usize]| part.iter().map(|&index| levels[index].seconds).sum::<f64>();
    let groups = run.chunk_by(|&a, &b| is_blocked(a) == is_blocked(b));
    let mut parts: Vec<(bool, Vec<usize>)> = Vec::new();
    for group in groups {
        let is_block = is_blocked(group[0]) && length(group) >= LEAST_SECONDS;
        match parts.last_mut() {
            Some((false, part)) if !is_block => part.extend(group),
            _ => parts.push((is_block, group.to_vec())),
        }
    }
    parts.retain(|(_, part)| length(part) >= LEAST_SECONDS);
    parts
}

fn stretch(
    levels: &[Level],
    rise: impl Fn(usize) -> f64,
    indexes: &[usize],
    usual_threads: f64,
) -> Stretch {
    // A second at an edge that has half the rise of the next is taken to be half in the episode.
    let calm_seconds = |(edge, inner): (usize, usize)| match levels[edge].seconds
        <= MAX_LULL_SECONDS
    {
        true => levels[edge].seconds * (1.0 - rise(edge) / rise(inner).max(rise(edge)).max(1e-9)),
        false => 0.0,
    };
    let edges =
        [indexes.first_chunk().map(|&[a, b]| (a, b)), indexes.last_chunk().map(|&[a, b]| (b, a))];
    let calm_ends = edges.map(|pair| pair.map_or(0.0, calm_seconds));
    let own = || indexes.iter().map(|&index| &levels[index]);
    let sum = |threads: fn(&Level) -> f64| own().map(|it| threads(it) * it.seconds).sum::<f64>();
    let (calm, peak_threads) =
        (calm_ends[0] + calm_ends[1], own().map(Level::active).fold(0.0, f64::max));
    let seconds = sum(|_| 1.0) - calm;
    let span = |run: &[usize]| levels[run[0]].span.start..levels[run[run.len() - 1]].span.end;
    let ns = |seconds: f64| (seconds * 1e9) as u64;
    Stretch {
        spans: indexes.chunk_by(|a, b| a + 1 == *b).map(span).collect(),
        calm_ends_ns: calm_ends.map(ns),
        covered_ns: ns(seconds),
        busy_ns: ns((sum(Level::active) - calm * usual_threads).min(seconds * peak_threads)),
        waiting_ns: ns(sum(Level::waiting)),
        peak_threads,
        usual_threads,
    }
}
