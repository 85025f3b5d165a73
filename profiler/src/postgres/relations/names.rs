//! Remembers the names of relations and databases, and decides when to visit which database for more.
//!
//! Everything here runs on the sampler's thread, and blocks only in [`Names::wait`]. Each visit has a thread of its
//! own. Visits follow one another, except that one more may start beside a visit that hangs.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZero,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use lru::LruCache;

use super::{
    catalog::{Answer, Question},
    conninfo::Conninfo,
    lookup::{Route, Visit},
};
use crate::{
    machine::priority,
    model::samples::{Relation, RelationId, Text},
};

/// The most relations, and the most databases of a server, that are remembered.
const MAX_NAMES: NonZero<usize> = NonZero::new(20_000).unwrap();
/// The most relations of one database that can await a visit, all of which that visit asks about.
const MAX_WANTED: usize = 1000;
/// How long a name is used before it is looked up again, since a table can be renamed.
const MAX_AGE: Duration = Duration::from_mins(5);
/// After how long a visit is taken to hang.
const HANGING_AFTER: Duration = Duration::from_secs(1);
const MAX_OPEN_VISITS: usize = 2;
/// The mean time between visits, and how many may come in a burst.
const VISIT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_BURST: u32 = 20;
/// The pause after a failed visit to a database. It is multiplied by four with each further failure.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_mins(10);

/// A server's PID and a database's OID. Zero stands for the list of databases and the shared catalogs.
type Place = (u32, u32);

/// The state of the lookups in one place.
#[derive(Default)]
struct Queue {
    wanted: BTreeSet<RelationId>,
    open_since: Option<Instant>,
    failure: Option<Failure>,
}

struct Failure {
    reason: String,
    at: Instant,
    pause: Duration,
}

#[derive(Default)]
struct Server {
    route: Route,
    has_answered: bool,
    /// The name of each database, or `None` for one that does not exist.
    databases: BTreeMap<u32, Option<Vec<u8>>>,
    queues: BTreeMap<u32, Queue>,
}

type Report = (Place, Visit, Result<Answer>);

pub struct Names {
    conninfo: Arc<Conninfo>,
    servers: BTreeMap<u32, Server>,
    /// Each relation's name, or `None` for one that does not exist, and when that was learnt.
    relations: LruCache<Relation, (Option<Text>, Instant)>,
    /// When the visits so far would have ended if they had kept to their mean interval.
    paid_until: Instant,
    reports: (mpsc::Sender<Report>, mpsc::Receiver<Report>),
}

impl Names {
    pub fn new(conninfo: Conninfo) -> Self {
        Self {
            conninfo: Arc::new(conninfo),
            servers: BTreeMap::new(),
            relations: LruCache::sparse(MAX_NAMES),
            paid_until: Instant::now(),
            reports: mpsc::channel(),
        }
    }

    /// Plans a first visit to a server, so that a login that cannot work is reported at once.
    pub fn meet(&mut self, server: u32) {
        self.servers.entry(server).or_default().queues.entry(0).or_default();
    }

    /// A relation's name. If it is unknown or old, it is looked up for a later call.
    pub fn relation(&mut self, relation: Relation) -> Option<Text> {
        let known = self.relations.get(&relation).cloned();
        if known.as_ref().is_none_or(|(_, at)| at.elapsed() > MAX_AGE) {
            self.meet(relation.server);
            let server = self.servers.entry(relation.server).or_default();
            let is_dropped = server.databases.get(&relation.database) == Some(&None);
            let queue = (!is_dropped).then(|| server.queues.entry(relation.database).or_default());
            if let Some(queue) = queue.filter(|queue| queue.wanted.len() < MAX_WANTED) {
                queue.wanted.insert(relation.id);
            }
        }
        known?.0
    }

    pub fn database(&self, server: u32, oid: u32) -> Option<Text> {
        let name = self.servers.get(&server)?.databases.get(&oid)?.as_ref()?;
        Some(String::from_utf8_lossy(name).into())
    }

    /// Takes in the answers that have come, and starts the next visit. Half of the burst is kept for [`Self::wait`].
    pub fn poll(&mut self) {
        while let Ok(report) = self.reports.1.try_recv() {
            self.finish(report);
        }
        self.start_next(MAX_BURST / 2);
    }

    /// Waits until all wanted names are known, or no visit can be expected to end within `patience`.
    pub fn wait(&mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        loop {
            self.poll();
            self.start_next(MAX_BURST);
            let Some(newest) = self.open_visits().max() else { return };
            let left =
                deadline.min(newest + HANGING_AFTER).saturating_duration_since(Instant::now());
            let Ok(report) = self.reports.1.recv_timeout(left) else { return };
            self.finish(report);
        }
    }

    /// Why names are missing, for each server. `is_final` says that no later answer will be of any use.
    pub fn problems(&self, is_final: bool) -> impl Iterator<Item = (u32, &str)> {
        self.servers.iter().flat_map(move |(&pid, server)| {
            let problem = move |queue: &'_ Queue| match (&queue.failure, queue.open_since) {
                (None, Some(since)) if since.elapsed() >= HANGING_AFTER => true,
                (None, _) => is_final && !queue.wanted.is_empty(),
                (Some(_), _) => false,
            };
            let failures = server.queues.values().filter_map(|queue| queue.failure.as_ref());
            let mut reasons: BTreeSet<_> =
                failures.map(|failure| failure.reason.as_str()).collect();
            if reasons.is_empty() && server.queues.values().any(problem) {
                reasons.insert(match self.open_visits().next() {
                    Some(_) => "the server did not answer in time",
                    None => "connections are limited to about one a second",
                });
            }
            reasons.into_iter().map(move |reason| (pid, reason))
        })
    }

    fn open_visits(&self) -> impl Iterator<Item = Instant> {
        let queues = self.servers.values().flat_map(|server| server.queues.values());
        queues.filter_map(|queue| queue.open_since)
    }

    fn start_next(&mut self, burst: u32) {
        let now = Instant::now();
        if self.paid_until >= now + VISIT_INTERVAL * burst
            || self.open_visits().count() >= MAX_OPEN_VISITS
            || self.open_visits().any(|since| now - since < HANGING_AFTER)
        {
            return;
        }
        let due = self.servers.iter().flat_map(|(&pid, server)| {
            server.queues.keys().filter_map(move |&oid| Some(((pid, oid), server.plan(pid, oid)?)))
        });
        // The list of databases goes first, and then the database with the most to name.
        let urgency =
            |(place, visit): &(Place, Visit)| (place.1 == 0, visit.question.relations.len());
        let Some((place, mut visit)) = due.max_by_key(urgency) else { return };
        let (conninfo, reports) = (Arc::clone(&self.conninfo), self.reports.0.clone());
        let started = thread::Builder::new().name("waits-connect".to_owned()).spawn(move || {
            priority::lower();
            let answer = visit.run(&conninfo);
            let _ = reports.send((place, visit, answer));
        });
        self.paid_until = self.paid_until.max(now) + VISIT_INTERVAL;
        let queue = self.servers.entry(place.0).or_default().queues.entry(place.1).or_default();
        match started {
            Ok(_) => queue.open_since = Some(now),
            Err(error) => queue.fail(format!("cannot start a thread: {error}")),
        }
    }

    fn finish(&mut self, ((pid, database), visit, answer): Report) {
        let server = self.servers.entry(pid).or_default();
        let queue = server.queues.entry(database).or_default();
        (queue.open_since, server.route) = (None, visit.route);
        let answer = match answer {
            Ok(answer) => answer,
            Err(_) if !std::path::Path::new(&format!("/proc/{pid}")).exists() => {
                self.servers.remove(&pid);
                return;
            }
            Err(error) => {
                queue.fail(format!("{error:#}"));
                // The database may have been renamed or dropped.
                server.databases.remove(&database);
                return;
            }
        };
        queue.failure = None;
        let mut found = BTreeMap::new();
        for (id, name) in &answer.relations {
            let name = Text::from(String::from_utf8_lossy(name));
            found.entry(*id).and_modify(|ambiguous| *ambiguous = None).or_insert(Some(name));
        }
        for id in visit.question.relations {
            queue.wanted.remove(&id);
            let relation = Relation { server: pid, database, id };
            self.relations.put(relation, (found.remove(&id).flatten(), Instant::now()));
        }
        if let Some(asked) = visit.question.databases {
            server.has_answered = true;
            let has_room = server.databases.len() < MAX_NAMES.get();
            server.databases.retain(|_, name| has_room && name.is_none());
            server.databases.extend(asked.into_iter().map(|oid| (oid, None)));
            server.databases.extend(answer.databases.into_iter().map(|(oid, it)| (oid, Some(it))));
            server.review_queues();
        }
    }
}

impl Server {
    /// The visit that a database is due for.
    fn plan(&self, postmaster: u32, oid: u32) -> Option<Visit> {
        let queue = self.queues.get(&oid).filter(|queue| queue.is_ready())?;
        let (database, databases, is_due) = if oid == 0 {
            let is_unnamed = |(oid, queue): (&u32, &Queue)| {
                *oid != 0 && queue.is_ready() && !self.databases.contains_key(oid)
            };
            let is_due = !self.has_answered || self.queues.iter().any(is_unnamed);
            (None, Some(self.queues.keys().copied().skip(1).collect()), is_due)
        } else {
            let name = str::from_utf8(self.databases.get(&oid)?.as_ref()?).ok()?;
            (Some((oid, name.to_owned())), None, false)
        };
        (is_due || !queue.wanted.is_empty()).then(|| Visit {
            postmaster,
            database,
            question: Question { relations: queue.wanted.iter().copied().collect(), databases },
            route: self.route.clone(),
        })
    }

    /// Gives up on the databases that cannot be visited, after their names have been fetched.
    fn review_queues(&mut self) {
        for (oid, queue) in &mut self.queues {
            match self.databases.get(oid) {
                Some(None) => (queue.wanted, queue.failure) = (BTreeSet::new(), None),
                Some(Some(name)) if str::from_utf8(name).is_err() => {
                    queue.fail("a database's name is not UTF-8".to_owned());
                }
                Some(Some(_)) | None => {}
            }
        }
        self.queues.retain(|&oid, queue| oid == 0 || !queue.wanted.is_empty());
    }
}

impl Queue {
    fn is_ready(&self) -> bool {
        self.open_since.is_none()
            && self.failure.as_ref().is_none_or(|failure| failure.at.elapsed() >= failure.pause)
    }

    fn fail(&mut self, reason: String) {
        let pause = self.failure.as_ref().map_or(FIRST_PAUSE, |last| MAX_PAUSE.min(last.pause * 4));
        self.failure = Some(Failure { reason, at: Instant::now(), pause });
    }
}
