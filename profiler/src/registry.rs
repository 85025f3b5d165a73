//! The one place that lists what this build can collect and explain.
//!
//! The model, the diagnosis and the outputs do not name any optional collector or enricher. Commands
//! take these lists from here and pass them down.

use std::sync::LazyLock;

use crate::{
    model::{Catalog, collector, families},
    postgres,
};

/// The families and descriptions of every collector, for captures and for reading recordings.
pub fn catalog() -> &'static Catalog {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| Catalog {
        families: [families::STANDARD, postgres::families::ALL].concat(),
        provides: [
            (collector::FAULT_KINDS, "the kind of each fault"),
            (collector::COMPACTION_SPAN, "the exact end of each compaction"),
            (collector::USER_STACKS, "user stacks"),
            (collector::MAPPINGS, "names for the stacks of short-lived programs"),
            (postgres::families::COLLECTOR, "PostgreSQL's roles and wait events"),
        ]
        .into(),
    });
    &CATALOG
}
