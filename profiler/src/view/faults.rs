//! The output of `profiler faults`: page faults, stalls, and the work of the kernel's memory threads.

use super::{
    common::Options,
    rows::{self, Layout},
};
use crate::{
    document::{Block, Column, Table},
    model::{Profile, families},
    words,
};

/// Page faults and memory stalls get separate tables, because most stalls happen inside faults and
/// their times must not be added.
pub fn all(profile: &Profile, options: Options) -> Vec<Block> {
    let mut blocks = Vec::new();
    for family in [&families::FAULTS, &families::STALLS]
        .into_iter()
        .filter(|family| profile.context.has_list(family))
    {
        blocks.extend((!blocks.is_empty()).then_some(Block::Space));
        blocks.extend(rows::per_process(profile, Layout::of(family), options));
    }
    if let Some(table) = memory_threads(profile) {
        let heading = "Work of the kernel's memory threads, for the whole machine:";
        blocks.extend([Block::Space, Block::Heading(heading.to_owned()), table]);
    }
    blocks
}

fn memory_threads(profile: &Profile) -> Option<Block> {
    let mut table = Table::new([Column::text("", 10), Column::text("", 0)]);
    for (thread, counters) in &profile.daemons {
        let cpu = counters.get("cpu_ns").map(|&ns| format!("{} on a CPU", words::duration(ns)));
        let counts = counters.iter().filter(|(name, _)| *name != "cpu_ns");
        let counts = counts
            .map(|(name, &count)| format!("{} {}", words::count(count), name.replace('_', " ")));
        table.push([
            thread.as_str().into(),
            cpu.into_iter().chain(counts).collect::<Vec<_>>().join(", ").into(),
        ]);
    }
    table.unless_empty()
}
