//! Turns the trials of the `saturated` part into each row's cost, and judges the targets.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::{
    rows::{Row, Subject},
    trial::Trial,
};
use crate::bench::{
    statistics::{Estimate, Verdict, mean},
    throughput::{Comparison, Span, Throughput, length},
};

/// The range of `overhead_ns`, divided by the measured loss, that meets the target.
const HONEST_CLAIM: [f64; 2] = [2.0 / 3.0, 4.0 / 3.0];
/// The most seconds on each side of a tracing window that serve as its baseline.
const WINDOW_BASELINE_SECONDS: f64 = 0.2;

/// What one row costs. Each estimate is a share of the server's throughput.
struct Cost {
    /// The loss while the tool is on.
    whole: Estimate,
    /// The loss to a tool that traces in windows, summed from parts that can each be measured more closely.
    by_parts: Option<Estimate>,
    /// The bounds of `overhead_ns` divided by the measured loss.
    claim: Option<[f64; 2]>,
}

pub struct Results<'a> {
    pub trials: &'a BTreeMap<Row, Vec<Trial>>,
    pub throughput: &'a Throughput,
    pub cpus: f64,
}

impl Trial {
    fn seconds(&self) -> f64 {
        self.switches.iter().map(|switch| length(switch.span)).sum()
    }
}

/// Gives each tracing window of a capture the baselines that are next to it inside the capture. Two
/// windows share the gap between them. A window that fills the capture keeps the capture's baselines.
fn window_comparisons(windows: &[Span], capture: Comparison) -> Vec<Comparison> {
    let compare = |(index, &span): (usize, &Span)| {
        let earliest =
            windows[..index].last().map_or(capture.span[0], |it| it[1].midpoint(span[0]));
        let latest = windows.get(index + 1).map_or(capture.span[1], |it| it[0].midpoint(span[1]));
        let baselines = [
            [earliest.max(span[0] - WINDOW_BASELINE_SECONDS), span[0]],
            [span[1], latest.min(span[1] + WINDOW_BASELINE_SECONDS)],
        ];
        let has_room = baselines.map(length).iter().sum::<f64>() >= WINDOW_BASELINE_SECONDS / 10.0;
        Comparison { span, baselines: if has_room { baselines } else { capture.baselines } }
    };
    windows.iter().enumerate().map(compare).collect()
}

impl Results<'_> {
    fn estimate(&self, row: Row, of: impl Fn(&Trial) -> Option<f64>) -> Option<Estimate> {
        Estimate::trimmed_mean(self.trials.get(&row)?.iter().filter_map(of))
    }

    fn whole(&self, row: Row) -> Option<Estimate> {
        self.estimate(row, |it| Some(self.throughput.lost_seconds(&it.switches)? / it.seconds()))
    }

    /// Sums the loss in the windows, the tool's own CPU time between them, and its timer's interrupts
    /// between them at the price that the floor pays for one.
    fn by_parts(&self, row: Row) -> Option<Estimate> {
        // A trial with many or long windows is no outlier, so none is left out.
        let seen = Estimate::mean(self.trials.get(&row)?.iter().filter_map(|trial| {
            let windows = window_comparisons(&trial.windows, *trial.switches.first()?);
            let lost =
                self.throughput.lost_seconds(&windows)? + trial.own_seconds_between / self.cpus;
            Some(lost / trial.seconds())
        }))?;
        let hz = |row| Some(self.estimate(row, |trial| Some(trial.timer_hz))?.value.max(0.0));
        Some(seen.plus(self.whole(Row::FloorTimer)?.times(hz(row)? / hz(Row::FloorTimer)?)))
    }

    fn cost(&self, row: Row) -> Option<Cost> {
        let is_windowed = matches!(row.subject(), Subject::Windowed(..));
        let by_parts = self.by_parts(row).filter(|_| is_windowed);
        let claimed = self.estimate(row, |trial| {
            trial.claim.map(|(capture, seconds)| seconds / self.cpus / length(capture.span))
        });
        let measured = by_parts.or(self.estimate(row, |trial| {
            let (capture, _) = trial.claim?;
            Some(self.throughput.lost_seconds(&[capture])? / length(capture.span))
        }));
        let claim = claimed.zip(measured).map(|(claimed, measured)| claimed.ratio_bounds(measured));
        Some(Cost { whole: self.whole(row)?, by_parts, claim })
    }

    /// Prints the table of costs and that of targets, and returns the verdicts.
    pub fn print(&self) -> Result<Vec<Verdict>> {
        let mut costs = BTreeMap::new();
        println!("\n| Tool | Throughput kept | By parts | Trials | Own CPU | Start-up CPU |");
        println!("|---|--:|--:|--:|--:|--:|");
        for (&row, trials) in self.trials {
            let cost = self.cost(row).context("pgbench's log does not cover the trials")?;
            let kept = |it: Estimate| format!("{:.3} ± {:.3}", 1.0 - it.value, it.error);
            let own: Vec<_> = trials.iter().map(|it| it.own_seconds / it.seconds()).collect();
            let start_up: Vec<_> = trials.iter().filter_map(|it| it.start_up_seconds).collect();
            let cpu = match start_up[..] {
                [] => " |".to_owned(),
                _ => format!("{:.1}% | {:.2} s", 100.0 * mean(&own) / self.cpus, mean(&start_up)),
            };
            let by_parts = cost.by_parts.map(kept).unwrap_or_default();
            println!(
                "| {} | {} | {by_parts} | {} | {cpu} |",
                row.title(),
                kept(cost.whole),
                trials.len()
            );
            costs.insert(row, cost);
        }
        println!("\n| Target | 95% interval | Wanted | |\n|---|--:|--:|---|");
        let mut verdicts = Vec::new();
        for (&row, cost) in &costs {
            for (name, [low, high], wanted) in targets(row, cost, &costs) {
                let verdict = Verdict::of([low, high], wanted);
                let wanted = match wanted {
                    [least, f64::INFINITY] => format!("at least {least:.2}"),
                    [f64::NEG_INFINITY, most] => format!("at most {most:.2}"),
                    [least, most] => format!("{least:.2} to {most:.2}"),
                };
                println!(
                    "| {}: {name} | {low:.3} to {high:.3} | {wanted} | {} |",
                    row.title(),
                    verdict.name()
                );
                verdicts.push(verdict);
            }
        }
        Ok(verdicts)
    }
}

/// The name, the measured interval and the wanted range of each of a row's targets.
fn targets(
    row: Row,
    cost: &Cost,
    costs: &BTreeMap<Row, Cost>,
) -> Vec<(String, [f64; 2], [f64; 2])> {
    let mut targets = Vec::new();
    for (loss, method) in [(Some(cost.whole), ""), (cost.by_parts, ", by parts")] {
        let Some(loss) = loss else { continue };
        if let Some(least) = row.least_kept() {
            let kept = Estimate { value: 1.0 - loss.value, ..loss };
            targets.push((
                format!("throughput kept{method}"),
                kept.bounds(),
                [least, f64::INFINITY],
            ));
        }
        if let Some((rival, factor)) = row.rival()
            && let Some(theirs) = costs.get(&rival)
        {
            let name = format!("cost against {}{method}", rival.title().replace("The", "the"));
            targets.push((name, loss.ratio_bounds(theirs.whole), [f64::NEG_INFINITY, factor]));
        }
    }
    let claim = |bounds| ("`overhead_ns` against the loss".to_owned(), bounds, HONEST_CLAIM);
    targets.extend(cost.claim.map(claim));
    targets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_windows_baselines_stay_inside_the_capture_and_out_of_other_windows() {
        let capture = Comparison { span: [10.0, 15.0], baselines: [[8.0, 9.0], [16.0, 17.0]] };
        let baselines = |windows: &[Span]| -> Vec<_> {
            window_comparisons(windows, capture).iter().map(|it| it.baselines).collect()
        };
        assert_eq!(
            baselines(&[[10.0, 10.5], [10.75, 11.0]]),
            [[[10.0, 10.0], [10.5, 10.625]], [[10.625, 10.75], [11.0, 11.2]]]
        );
        assert_eq!(baselines(&[capture.span]), [capture.baselines]);
    }
}
