//! The lists of collectors and triggers that `profiler check` prints.

use std::collections::BTreeMap;

use crate::{
    document::{Block, Column, Table},
    report::{Availability, Check},
};

fn table(items: &BTreeMap<&str, Availability>) -> Block {
    let mut table = Table::new([Column::text("", 15), Column::text("", 0)]);
    for (&name, availability) in items {
        match availability {
            Availability::Available => _ = table.push([name.into(), "available".into()]),
            Availability::Unavailable { reason, cure } => {
                table.push([name.into(), "unavailable".into()]).notes =
                    vec![format!("reason: {reason}"), format!("to fix: {cure}")];
            }
        }
    }
    Block::Table(table)
}

pub fn lists(check: &Check) -> Vec<Block> {
    vec![
        Block::Line(format!("Linux {} on {}", check.host.kernel, check.host.name)),
        Block::Space,
        table(&check.collectors),
        Block::Space,
        Block::Line("Triggers of `profiler watch`".to_owned()),
        Block::Space,
        table(&check.triggers),
    ]
}
