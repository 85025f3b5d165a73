//! Reads pgbench's transaction log, and estimates how much throughput was lost during given spans of
//! time. The parts `saturated` and `watch` use this to measure what a tool costs PostgreSQL.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, ensure};

use super::statistics::student;

/// A span of time: its start and its end, in seconds on the clock of [`now`].
pub type Span = [f64; 2];

pub fn length([start, end]: Span) -> f64 {
    end - start
}

/// A span in which a tool was on, and the spans before and after it that show the throughput without it.
#[derive(Clone, Copy)]
pub struct Comparison {
    pub span: Span,
    pub baselines: [Span; 2],
}

/// Returns the seconds since the Unix epoch, which is the clock that pgbench's log uses.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// The progress of each pgbench client, as pairs of a time and the number of transactions that the
/// client had completed by then.
pub struct Throughput(BTreeMap<u64, Vec<[f64; 2]>>);

impl Throughput {
    /// Reads the logs that the pgbench with this PID keeps in a folder, one for each of its threads.
    pub fn read(folder: &Path, pid: u32) -> Result<Self> {
        let first = folder.join(format!("pgbench_log.{pid}"));
        let mut this = Self::parse(&fs::read_to_string(&first)?);
        let others =
            (1..).map(|thread| fs::read_to_string(first.with_added_extension(thread.to_string())));
        others.map_while(Result::ok).for_each(|log| this.0.extend(Self::parse(&log).0));
        Ok(this)
    }

    /// Parses pgbench's log. A sampled log is enough, because each line has its transaction's
    /// sequence number.
    fn parse(log: &str) -> Self {
        let mut clients = BTreeMap::<_, Vec<_>>::new();
        for line in log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            let fields: Vec<u64> = line.split(' ').filter_map(|field| field.parse().ok()).collect();
            if let [client, number, _, _, seconds, micros] = fields[..] {
                clients
                    .entry(client)
                    .or_default()
                    .push([seconds as f64 + micros as f64 / 1e6, number as f64]);
            }
        }
        Self(clients)
    }

    fn done_by(&self, time: f64) -> Option<f64> {
        let of_client = |points: &Vec<[f64; 2]>| {
            let next = points.partition_point(|point| point[0] <= time);
            let (before, after) = (points.get(next.checked_sub(1)?)?, points.get(next)?);
            Some(before[1] + (after[1] - before[1]) * (time - before[0]) / (after[0] - before[0]))
        };
        self.0.values().map(of_client).sum()
    }

    /// The transactions per second in these spans together, if the log covers them.
    pub fn rate_in(&self, spans: impl IntoIterator<Item = Span>) -> Option<f64> {
        let (mut done, mut seconds) = (0.0, 0.0);
        for span in spans {
            done += self.done_by(span[1])? - self.done_by(span[0])?;
            seconds += length(span);
        }
        Some(done / seconds)
    }

    /// The work that was lost in these spans, as the seconds that it takes at the rate of their baselines.
    pub fn lost_seconds(&self, comparisons: &[Comparison]) -> Option<f64> {
        let lost = |it: &Comparison| {
            Some(length(it.span) * (1.0 - self.rate_in([it.span])? / self.rate_in(it.baselines)?))
        };
        comparisons.iter().map(lost).sum()
    }

    /// Returns the share of throughput that was lost during `spans`, and the half-width of its 95%
    /// confidence interval. The baseline for each span is the throughput in the `margin` seconds
    /// before its start and after its end.
    pub fn loss(&self, spans: &[Span], margin: f64) -> Result<[f64; 2]> {
        let counts = |&[start, end]: &Span| {
            let (before, after) = ([start - margin, start], [end, end + margin]);
            let rates = [self.rate_in([[start, end]])?, self.rate_in([before, after])?];
            Some(rates.map(|rate| rate * (end - start)))
        };
        let counts: Vec<_> = spans.iter().filter_map(counts).collect();
        ensure!(
            counts.len() >= 10,
            "pgbench's log covers only {} of the traced spans, and 10 are needed",
            counts.len()
        );
        let [done, expected] =
            [0, 1].map(|index| counts.iter().map(|pair| pair[index]).sum::<f64>());
        let squares: f64 =
            counts.iter().map(|pair| (pair[0] - done / expected * pair[1]).powi(2)).sum();
        let size = counts.len() as f64;
        let width = student(counts.len() - 1);
        Ok([1.0 - done / expected, width * (squares * size / (size - 1.0)).sqrt() / expected])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_of_a_fifth_in_every_fourth_second_is_found_while_throughput_drifts() {
        let (mut log, mut done) = (String::new(), 0);
        for tenth in 0..600 {
            log += &format!("0 {done} 50 0 {} {}\n", tenth / 10, tenth % 10 * 100_000);
            done += (10_000 + 10 * tenth) * if tenth / 10 % 4 == 2 { 4 } else { 5 };
        }
        let spans: Vec<_> =
            (0..15).map(|index| [2.0, 3.0].map(|at| at + 4.0 * f64::from(index))).collect();
        let throughput = Throughput::parse(&log);
        let comparison = Comparison { span: [6.0, 7.0], baselines: [[5.0, 6.0], [7.0, 8.0]] };
        assert!((throughput.lost_seconds(&[comparison; 2]).unwrap() - 0.4).abs() < 1e-6);
        let [loss, error] = throughput.loss(&spans, 1.0).unwrap();
        assert!((loss - 0.2).abs() < 1e-6 && error < 1e-6, "{loss} and {error}");
    }
}
