//! How fast pgbench ran at each moment, and what it lost in given stretches of time.

use std::{
    collections::BTreeMap,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, ensure};

/// Its start and end, by [`now`].
pub type Stretch = [f64; 2];

/// In seconds, on the clock of pgbench's log.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// For each client: times, and how many transactions it had done by each.
pub struct Throughput(BTreeMap<u64, Vec<[f64; 2]>>);

impl Throughput {
    /// A sampled log is enough, because each line has its transaction's number.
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

    fn rate(&self, [start, end]: Stretch) -> Option<f64> {
        Some((self.done_by(end)? - self.done_by(start)?) / (end - start))
    }

    /// The share of the throughput that was lost in these stretches, and half of its 95% confidence
    /// interval. Each is held against what ran from `margin[0]` to `margin[1]` seconds before and after it.
    pub fn loss(&self, stretches: &[Stretch], margin: Stretch) -> Result<[f64; 2]> {
        let counts = |&[start, end]: &Stretch| {
            let usual = self.rate([start - margin[1], start - margin[0]])?
                + self.rate([end + margin[0], end + margin[1]])?;
            Some([self.rate([start, end])?, usual / 2.0].map(|rate| rate * (end - start)))
        };
        let counts: Vec<_> = stretches.iter().filter_map(counts).collect();
        ensure!(counts.len() >= 10, "only {} stretches lie inside pgbench's log", counts.len());
        let [done, expected] =
            [0, 1].map(|index| counts.iter().map(|pair| pair[index]).sum::<f64>());
        let squares: f64 =
            counts.iter().map(|pair| (pair[0] - done / expected * pair[1]).powi(2)).sum();
        let size = counts.len() as f64;
        // Student's t, to within 2% from ten stretches up.
        let width = 1.96 + 2.6 / (size - 1.0);
        Ok([1.0 - done / expected, width * (squares * size / (size - 1.0)).sqrt() / expected])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fifth_less_in_every_fourth_second_is_found_through_a_drift() {
        let (mut log, mut done) = (String::new(), 0);
        for tenth in 0..600 {
            log += &format!("0 {done} 50 0 {} {}\n", tenth / 10, tenth % 10 * 100_000);
            done += (10_000 + 10 * tenth) * if tenth / 10 % 4 == 2 { 4 } else { 5 };
        }
        let stretches: Vec<_> =
            (0..15).map(|index| [2.0, 3.0].map(|at| at + 4.0 * f64::from(index))).collect();
        let [loss, error] = Throughput::parse(&log).loss(&stretches, [0.0, 1.0]).unwrap();
        assert!((loss - 0.2).abs() < 1e-6 && error < 1e-6, "{loss} and {error}");
    }
}
