//! Turns the numbers that the probes report into the groups and rows of a profile.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use profiler_common::{
    table::Identity,
    tag::{self, StreamId},
};

use super::{
    collector::Collector,
    enricher::Enricher,
    globals::Globals,
    grouping::Grouping,
    stream::{RowId, Rows, Stream, Subject},
};
use crate::model::{GroupId, Names, family::Owner};

/// The streams of one capture, numbered, and all that is needed to name their cells.
pub struct Labeler {
    /// The streams of the running collectors. A stream's position here is the index in its id.
    pub streams: Vec<&'static Stream>,
    pub enricher: Arc<dyn Enricher>,
    collectors: Vec<&'static str>,
    grouping: Grouping,
    /// The rows of [`Rows::Cached`] streams, by stream index, subject and part.
    cache: HashMap<(usize, u64, u32), RowId>,
}

impl Labeler {
    pub fn new(collectors: &[&Collector], grouping: Grouping, enricher: Arc<dyn Enricher>) -> Self {
        Self {
            streams: collectors.iter().flat_map(|collector| collector.streams).collect(),
            enricher,
            collectors: collectors.iter().map(|collector| collector.name).collect(),
            grouping,
            cache: HashMap::new(),
        }
    }

    /// Writes each stream's id into the global that its probe module declares.
    pub fn assign_ids(&self, globals: &mut Globals) -> Result<()> {
        for (index, stream) in self.streams.iter().enumerate() {
            let owner = match stream.family.owner {
                Owner::Thread => tag::Owner::Thread,
                Owner::Cpu => tag::Owner::Cpu,
            };
            let id = StreamId::new(index, owner).with_context(|| {
                format!("a capture can collect at most {} streams", StreamId::MAX_COUNT)
            })?;
            globals.set(stream.global, &id);
        }
        Ok(())
    }

    /// The group that a thread's measurements are summed in. The enricher first completes the identity.
    pub fn group(&self, identity: &mut Identity) -> (GroupId, Names) {
        self.grouping.group_of(identity, &*self.enricher)
    }

    /// The row for an operation, or `None` if its stream is not one of this capture's.
    pub fn row(&mut self, id: StreamId, value: u64, part: u32) -> Option<RowId> {
        let stream = self.streams.get(id.index())?;
        let subject = Subject { value, part, collectors: &self.collectors };
        Some(match stream.rows {
            Rows::Computed(row) => row(subject),
            Rows::Cached(row) => {
                self.cache.entry((id.index(), value, part)).or_insert_with(|| row(subject)).clone()
            }
            Rows::FromEnricher => self.enricher.row(stream.family, subject),
        })
    }
}
