//! Softirq time per CPU over time.

use std::{cmp::Reverse, collections::BTreeMap};

use super::columns::{Columns, Content};
use crate::{
    document::explorer::{Heatmap, Heatmaps},
    model::{Profile, Row, collector, families::SOFTIRQS},
    query::Query,
};

/// The most CPUs that get a row.
const MAX_CPUS: usize = 64;

/// The softirq time of each CPU in nanoseconds.
#[derive(Default)]
struct Times(BTreeMap<u32, u64>);

impl Times {
    fn add(&mut self, cpu: u32, ns: u64) {
        let sum = self.0.entry(cpu).or_default();
        *sum = sum.saturating_add(ns);
    }
}

impl Content for Times {
    fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(cpu, ns)| self.add(cpu, ns));
    }
}

#[derive(Default)]
pub struct Softirqs(Columns<Times>);

impl Softirqs {
    pub fn add(&mut self, slice: &Profile) {
        let times = self.0.of_slice(slice, slice.covered_ns(collector::SOFTIRQS));
        for (number, _, cpu) in Query::cpus(slice).by_cpu() {
            times.add(number, cpu.list(&SOFTIRQS).sum(Row::time_ns));
        }
    }

    /// The one heatmap, unless softirqs were not traced or there is only one column.
    pub fn heatmaps(&self) -> Option<Heatmaps> {
        let mut totals = Times::default();
        for column in self.0.iter().filter(|column| column.traced_ns != 0) {
            column.content.0.iter().for_each(|(&cpu, &ns)| totals.add(cpu, ns));
        }
        let mut cpus = Vec::from_iter(totals.0.keys().copied());
        if cpus.is_empty() || self.0.iter().len() < 2 {
            return None;
        }
        let left_out = (cpus.len() > MAX_CPUS).then(|| {
            format!("Of {} CPUs, the {MAX_CPUS} with the most softirq time are shown.", cpus.len())
        });
        cpus.sort_by_key(|cpu| Reverse(totals.0.get(cpu)));
        cpus.truncate(MAX_CPUS);
        cpus.sort_by_key(|&cpu| Reverse(cpu));
        let cells = self.0.iter().map(|column| {
            cpus.iter().map(|cpu| column.content.0.get(cpu).map_or(0, |ns| ns / 1000)).collect()
        });
        let map = Heatmap {
            title: "softirq time".to_owned(),
            rows: cpus.iter().map(|cpu| (format!("CPU {cpu}"), format!("CPU {cpu}"))).collect(),
            cells: cells.collect(),
        };
        Some(Heatmaps {
            columns: self.0.iter().map(|column| column.heading()).collect(),
            maps: vec![map],
            notes: self.0.note().into_iter().chain(left_out).collect(),
        })
    }
}
