//! The tables of page faults and stalls, and the work of the kernel's memory threads.

use std::io::{self, Write};

use super::{table::*, text};
use crate::model::{Profile, Row, Section, collector};

const FAULTS: Layout = Layout {
    filter: |section| section == Section::Faults,
    noun: ["fault", "faults"],
    heading: "FAULT",
    columns: &[count("COUNT"), RATE, TOTAL, P50, P99, MAX],
    shows_parts: true,
    rank: Row::time_ns,
};
/// Apart, because most stalls lie inside faults and their times must not be added.
const STALLS: Layout = Layout {
    filter: |section| section == Section::Stalls,
    noun: ["stall", "stalls"],
    heading: "STALL",
    ..FAULTS
};

pub fn write(out: &mut impl Write, profile: &Profile, view: View) -> io::Result<()> {
    if profile.context.has(collector::FAULTS) {
        write_processes(out, profile, &FAULTS, view)?;
        writeln!(out)?;
    }
    if profile.context.has(collector::STALLS) {
        write_processes(out, profile, &STALLS, view)?;
    }
    if !profile.daemons.is_empty() {
        writeln!(out, "\nIn the background, for the whole machine:")?;
    }
    for (daemon, counters) in &profile.daemons {
        let cpu = counters.get("cpu_ns").map(|&ns| format!("{} on a CPU", text::duration(ns)));
        let counts = counters.iter().filter(|(name, _)| *name != "cpu_ns");
        let counts = counts
            .map(|(name, &count)| format!("{} {}", text::count(count), name.replace('_', " ")));
        writeln!(
            out,
            "{:<12}{}",
            text::inert(daemon),
            text::inert(&cpu.into_iter().chain(counts).collect::<Vec<_>>().join(", "))
        )?;
    }
    Ok(())
}
