//! Tells which relation a thread waits on, and under `--connect` what that relation is called.
//!
//! [`files`] recognises a relation's file by its path, with no login. Only the catalog has the names, so [`names`]
//! schedules short visits to the databases, each of which [`lookup`] makes on a thread of its own.

mod catalog;
mod conninfo;
mod files;
mod lookup;
mod names;
mod owner;
mod socket;

use std::{collections::BTreeSet, env, sync::Arc, time::Duration};

use anyhow::Result;

use self::{conninfo::Conninfo, files::Files, names::Names};
use super::sessions::Sessions;
use crate::{
    capture::{application::Application, look::Look},
    model::samples::{Period, Relation, Sample, Samples, Session, Status},
};

/// How long the end of an interval, and the end of the capture, wait for names that are on their way.
const INTERVAL_PATIENCE: Duration = Duration::from_millis(100);
const FINAL_PATIENCE: Duration = Duration::from_secs(1);

fn resolve(connect: &str) -> Result<Conninfo> {
    Conninfo::new(connect, &|name| env::var(name).ok())
}

/// Fails if the string of `--connect`, or one of libpq's variables, is malformed or cannot be honoured.
pub fn check(connect: &str) -> Result<()> {
    resolve(connect)?.warning.inspect(|warning| log::warn!("{warning}"));
    Ok(())
}

/// Adds relations and their names to what [`Sessions`] says of each thread.
pub(super) struct Relations {
    sessions: Sessions,
    files: Files,
    /// The lookups of `--connect`.
    names: Option<Names>,
    notes: Vec<String>,
}

impl Relations {
    pub fn new(sessions: Sessions, connect: Option<&str>) -> Self {
        let (names, notes) = match connect.map(resolve).transpose() {
            Ok(conninfo) => (conninfo.map(Names::new), Vec::new()),
            Err(error) => (None, vec![format!("--connect: {error:#}")]),
        };
        Self { sessions, files: Files::default(), names, notes }
    }
}

impl Application for Relations {
    fn before_pass(&mut self) {
        self.names.iter_mut().for_each(Names::poll);
        self.sessions.before_pass();
    }

    fn may_change(&self, look: &Look) -> bool {
        self.sessions.may_change(look)
    }

    fn describe(&mut self, looks: &mut [&mut Look]) {
        self.sessions.describe(looks);
    }

    /// Adds the relation and the fork to a file. Also asks for the name of any relation, so that it is known by
    /// the period's end.
    fn refine_object(&mut self, look: &mut Look) {
        self.sessions.refine_object(look);
        let Some(server) = self.sessions.postmaster_of(look) else { return };
        let object = &mut look.status.object;
        if let Some(refined) = object.as_ref().and_then(|object| self.files.refine(server, object))
        {
            *object = Some(Arc::new(refined));
        }
        let Some(names) = &mut self.names else { return };
        names.meet(server);
        if let Some(relation) = relation_of(&look.status) {
            names.relation(relation);
        }
    }

    fn end_period(&mut self, period: &mut Period, samples: &mut Samples) {
        self.sessions.end_period(period, samples);
        let Some(names) = &mut self.names else { return };
        hide_own_sessions(period);
        add_names(names, &relations_in(period).collect(), samples);
    }

    /// Adds the names that came too late for their periods, and says why any are still missing.
    fn end_profile(&mut self, samples: &mut Samples, is_last: bool) -> Vec<String> {
        let Some(names) = &mut self.names else { return Vec::new() };
        let relations = samples.periods.iter().flat_map(relations_in).collect();
        add_names(names, &relations, samples);
        if is_last || relations.iter().any(|it| !samples.relation_names.contains_key(it)) {
            names.wait(if is_last { FINAL_PATIENCE } else { INTERVAL_PATIENCE });
            add_names(names, &relations, samples);
        }
        let note = |(server, reason)| {
            format!("--connect could not look up names in the server with PID {server}: {reason}")
        };
        names.problems(is_last).map(note).collect()
    }

    fn take_notes(&mut self) -> Vec<String> {
        [self.sessions.take_notes(), std::mem::take(&mut self.notes)].concat()
    }
}

fn relation_of(status: &Status) -> Option<Relation> {
    status.object.as_ref()?.relation
}

fn relations_in(period: &Period) -> impl Iterator<Item = Relation> {
    let statuses = period.times.iter().flat_map(|(sample, _)| sample.statuses());
    let wanted = period.sessions.iter().filter_map(|session| session.wants.as_ref()?.relation);
    statuses.filter_map(|status| relation_of(status)).chain(wanted)
}

fn add_names(names: &mut Names, relations: &BTreeSet<Relation>, samples: &mut Samples) {
    for &relation @ Relation { server, database, .. } in relations {
        samples.relation_names.extend(names.relation(relation).map(|name| (relation, name)));
        let name = names.database(server, database);
        samples.database_names.extend(name.map(|name| ((server, database), name)));
    }
}

/// Counts the backends of the lookups as idle, and drops them from the sessions. Any session can copy their
/// application name, so they stay in the chains of those who wait behind them.
fn hide_own_sessions(period: &mut Period) {
    let own_name = lookup::application_name();
    let is_own = |session: &Session| {
        session.application.as_ref().is_some_and(|name| name.starts_with(&own_name))
    };
    period.sessions.retain(|status| !is_own(&status.session));
    for (sample, _) in &mut period.times {
        let Status { actor, state, session, .. } = &*sample.status;
        if session.as_deref().is_some_and(is_own) {
            let idle =
                Status { actor: Arc::clone(actor), state: *state, is_idle: true, ..<_>::default() };
            *sample = Arc::new(Sample { status: Arc::new(idle), chains: Vec::new() });
        }
    }
}
