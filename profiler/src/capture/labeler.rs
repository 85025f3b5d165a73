//! Turns the numbers that the probes report into a profile's groups (such as processes) and rows (such
//! as syscalls).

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
use crate::model::{GroupId, Names, Role, family::Owner};

/// The most processes whose roles are remembered. All are forgotten when there are more.
const MAX_ROLES: usize = 20_000;

/// The kinds of timed operation (streams) in one capture, numbered, and all that is needed to give
/// names to what the probes record in them.
pub struct Labeler {
    /// The kinds of timed operation that the running probes record. A position here is the index in a
    /// `StreamId`.
    pub streams: Vec<&'static Stream>,
    pub enricher: Arc<dyn Enricher>,
    collectors: Vec<&'static str>,
    grouping: Grouping,
    /// The report rows already computed for [`Rows::Cached`], by kind of operation, key and subcategory.
    cache: HashMap<(usize, u64, u32), RowId>,
    /// The last known role of each process, by its PID, its start time and its name.
    roles: HashMap<(u32, u64, [u64; 2]), Role>,
}

impl Labeler {
    pub fn new(collectors: &[&Collector], grouping: Grouping, enricher: Arc<dyn Enricher>) -> Self {
        Self {
            streams: collectors.iter().flat_map(|collector| collector.streams).collect(),
            enricher,
            collectors: collectors.iter().map(|collector| collector.name).collect(),
            grouping,
            cache: HashMap::new(),
            roles: HashMap::new(),
        }
    }

    /// Writes the id of each kind of timed operation into the global that its probe module declares.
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

    /// The group, such as a process, that a thread's measurements are summed in. Application-specific
    /// code first fills in what the thread's identity lacks.
    pub fn group(&mut self, identity: &mut Identity) -> (GroupId, Names) {
        self.enricher.complete(identity);
        let role = self.enricher.role(identity);
        if let Some(role) = &role {
            self.remember_role(identity, role.clone());
        }
        self.grouping.place(identity, role)
    }

    /// Like [`Self::group`], for an identity from a probe that could not look at its thread's state. Unless
    /// that probe read the role, it is the one that the process was last seen to have.
    pub fn group_without_state(&mut self, identity: &mut Identity) -> (GroupId, Names) {
        match self.roles.get(&(identity.pid, identity.process_started_ns, identity.process_name)) {
            Some(role) if identity.process.is_read == 0 => {
                self.grouping.place(identity, Some(role.clone()))
            }
            _ => self.group(identity),
        }
    }

    fn remember_role(&mut self, identity: &Identity, role: Role) {
        if self.roles.len() >= MAX_ROLES {
            self.roles.clear();
        }
        self.roles.insert((identity.pid, identity.process_started_ns, identity.process_name), role);
    }

    /// The report row for a timed operation, or `None` if this capture does not collect its kind.
    pub fn row(&mut self, id: StreamId, value: u64, part: u32) -> Option<RowId> {
        let stream = self.streams.get(id.index())?;
        let subject = Subject { value, part, collectors: &self.collectors };
        Some(match stream.rows {
            Rows::Computed(row) => row(subject),
            Rows::Cached(row) => {
                self.cache.entry((id.index(), value, part)).or_insert_with(|| row(subject)).clone()
            }
            Rows::FromEnricher => self.enricher.row(stream.family, subject),
            Rows::Wide(_) => return None,
        })
    }
}
