//! The list of collectors that `profiler check` prints.

use crate::{
    document::{Block, Column, Table},
    report::{Availability, Check},
};

pub fn collectors(check: &Check) -> Vec<Block> {
    let mut table = Table::new([Column::text("", 15), Column::text("", 0)]);
    for (&name, availability) in &check.collectors {
        match availability {
            Availability::Available => _ = table.push([name.into(), "available".into()]),
            Availability::Unavailable { reason, cure } => {
                table.push([name.into(), "unavailable".into()]).notes =
                    vec![format!("reason: {reason}"), format!("to fix: {cure}")];
            }
        }
    }
    vec![
        Block::Line(format!("Linux {} on {}", check.host.kernel, check.host.name)),
        Block::Space,
        Block::Table(table),
    ]
}
