//! The tables about the machine as a whole: the kernel's counters, and the settings.

use super::common::dated;
use crate::{
    document::{Block, Cell, Column, Table},
    model::Profile,
    words::{duration, per_second, percent},
};

/// The increase in the kernel's own counters, which `profiler watch` also reads between tracing windows.
pub fn counters(profile: &Profile) -> Vec<Block> {
    let (counters, span_ns) = (profile.machine_counters(), profile.span_ns());
    let cpus_ns: u64 =
        counters.iter().filter(|(name, _)| name.starts_with("cpu.")).map(|(_, ns)| ns).sum();
    // A span of under a second can end before the kernel's counters are first read.
    let online_ns = span_ns.saturating_mul(profile.context.host.cpus as u64);
    let cpus_ns = if cpus_ns == 0 { online_ns } else { cpus_ns };
    let of_cpus = |ns| (Cell::Time(ns), percent(ns, cpus_ns) + " of the CPUs");
    let mut table = Table::new([Column::text("", 16), Column::number("", 13), Column::text("", 0)]);
    for (name, &amount) in &counters {
        let (total, share) = match name.split_once('.') {
            Some(("cpu", _)) => of_cpus(amount),
            Some(("pressure", _)) => {
                (Cell::Time(amount), percent(amount, span_ns) + " of the time")
            }
            _ => (Cell::Count(amount), per_second(amount, span_ns) + " a second"),
        };
        table.push([name.trim_end_matches("_ns").into(), total, share.into()]);
    }
    let (overhead, share) = of_cpus(profile.overhead_ns);
    table.push(["the profiler".into(), overhead, share.into()]);
    vec![
        dated(&format!("The whole machine in {}", duration(span_ns)), profile.started_at),
        Block::Space,
        Block::Table(table),
    ]
}

pub fn settings(profile: &Profile) -> Block {
    let mut table = Table::new([Column::text("SETTING", 39), Column::text("VALUE", 0)]);
    for (name, value) in profile.settings() {
        table.push([name.into(), value.to_string().into()]);
    }
    Block::Table(table)
}
