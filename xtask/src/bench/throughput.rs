//! Reads pgbench's transaction log, and estimates how much throughput was lost during given spans of
//! time. The benchmark of `watch` uses this to measure what its periods of tracing cost PostgreSQL.

use std::{
    collections::BTreeMap,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, ensure};

/// A span of time: its start and its end, in seconds on the clock of [`now`].
pub type Span = [f64; 2];

/// Returns the seconds since the Unix epoch, which is the clock that pgbench's log uses.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// The progress of each pgbench client, as pairs of a time and the number of transactions that the
/// client had completed by then.
pub struct Throughput(BTreeMap<u64, Vec<[f64; 2]>>);

impl Throughput {
    /// Parses pgbench's log. A sampled log is enough, because each line has its transaction's
    /// sequence number.
    pub fn parse(log: &str) -> Self {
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

    fn rate(&self, [start, end]: Span) -> Option<f64> {
        Some((self.done_by(end)? - self.done_by(start)?) / (end - start))
    }

    /// Returns the share of throughput that was lost during `spans`, and the half-width of its 95%
    /// confidence interval. The baseline for each span is the throughput from `margin[0]` to
    /// `margin[1]` seconds before its start and after its end.
    pub fn loss(&self, spans: &[Span], margin: Span) -> Result<[f64; 2]> {
        let counts = |&[start, end]: &Span| {
            let usual = self.rate([start - margin[1], start - margin[0]])?
                + self.rate([end + margin[0], end + margin[1]])?;
            Some([self.rate([start, end])?, usual / 2.0].map(|rate| rate * (end - start)))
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
        // This approximates the 95% quantile of Student's t, to within 2% for a sample of ten or more.
        let width = 1.96 + 2.6 / (size - 1.0);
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
        let [loss, error] = Throughput::parse(&log).loss(&spans, [0.0, 1.0]).unwrap();
        assert!((loss - 0.2).abs() < 1e-6 && error < 1e-6, "{loss} and {error}");
    }
}
