//! Constructed thread samples of well-known situations, for the tests of queries, views and advice.

use std::sync::Arc;

use crate::{
    model::{Context, Profile, collector, samples::*},
    words,
};

pub const SECOND: u64 = 1_000_000_000;
pub const START: u64 = 1_800_000_000 * SECOND;

/// A process, with its status and its session.
#[derive(Clone)]
pub struct Party {
    pub status: Status,
    pub session: SessionStatus,
}

impl Party {
    /// A backend that has waited since five seconds before [`START`] for a lock in this mode on one table.
    pub fn waiter(pid: u32, mode: &str, statement: u64) -> Self {
        let actor = Arc::new(Actor {
            pid: Some(pid),
            tid: Some(pid),
            name: "postgres".into(),
            role: Some("client backend".into()),
            ..Actor::default()
        });
        let session = Arc::new(Session {
            server: 1,
            database: Some("shop".into()),
            user: Some("ann".into()),
            application: Some("psql".into()),
            client: Some("10.0.0.7:40112".into()),
            ..Session::default()
        });
        let object = Object {
            mode: Some(mode.into()),
            relation: Some(Relation { server: 1, database: 5, id: RelationId::Oid(16_400) }),
            ..Object::new(ObjectKind::DatabaseLock, "relation")
        };
        let status = Status {
            actor: actor.clone(),
            state: State::Asleep,
            event: Some("Lock:relation".into()),
            object: Some(object.into()),
            session: Some(session.clone()),
            statement: Some(Statement::Fingerprint(statement)),
            ..Status::default()
        };
        let session = SessionStatus {
            actor,
            session,
            state: Some(SessionState::Active),
            transaction_start_unix_ns: Some(START - 5 * SECOND),
            statement_start_unix_ns: Some(START - 5 * SECOND),
            statement: status.statement,
            ..SessionStatus::default()
        };
        Self { status, session }
    }

    /// A backend that has been idle in a transaction since 250 seconds before [`START`].
    pub fn idle(pid: u32) -> Self {
        let Self { mut status, mut session } = Self::waiter(pid, "", 1);
        (status.event, status.object) = (Some("Client:ClientRead".into()), None);
        session.state = Some(SessionState::IdleInTransaction);
        session.transaction_start_unix_ns = Some(START - 250 * SECOND);
        session.secret_text = Some("select * from orders\n  where card = 'hunter2'".into());
        Self { status, session }
    }

    /// A transaction that was prepared at a moment.
    pub fn prepared(name: &str, started_ns: u64) -> Self {
        let (kind, name) = (ActorKind::PreparedTransaction, name.into());
        Self::idle(0)
            .with_actor(|actor| *actor = Actor { kind, name, started_ns, ..<_>::default() })
    }

    /// The same party with some change to its actor.
    pub fn with_actor(mut self, change: impl FnOnce(&mut Actor)) -> Self {
        change(Arc::make_mut(&mut self.status.actor));
        self.session.actor = self.status.actor.clone();
        self
    }

    /// The sample of this party waiting behind a chain of others, or behind nobody.
    pub fn behind(&self, links: &[&Self]) -> Arc<Sample> {
        let links: Vec<_> = links.iter().map(|link| Arc::new(link.status.clone())).collect();
        let chains = (!links.is_empty()).then_some(Chain { links, end: ChainEnd::Root });
        Arc::new(Sample { status: self.status.clone().into(), chains: Vec::from_iter(chains) })
    }

    pub fn blocked_by(&self, holders: &[&Self]) -> Arc<SessionStatus> {
        let blocked_by = holders.iter().map(|holder| holder.status.actor.clone()).collect();
        Arc::new(SessionStatus { blocked_by, ..self.session.clone() })
    }
}

/// One second in which `root` holds a table, DDL waits for it, and eight readers queue behind the DDL.
pub fn lock_queue(root: &Party) -> Period {
    let first = root.status.actor.pid.unwrap_or(100);
    let ddl = Party::waiter(first + 1, "AccessExclusiveLock", 2);
    let mut period = Period {
        times: vec![(ddl.behind(&[root]), SECOND)],
        sessions: vec![ddl.blocked_by(&[root])],
        ..Period::default()
    };
    if root.status.actor.pid.is_some() {
        period.times.push((root.behind(&[]), SECOND));
        period.sessions.push(root.blocked_by(&[]));
    }
    for reader in (2..10).map(|number| Party::waiter(first + number, "AccessShareLock", 3)) {
        period.times.push((reader.behind(&[&ddl, root]), SECOND));
        period.sessions.push(reader.blocked_by(&[&ddl]));
    }
    period
}

/// One second in which one long statement waits for some time for a lock with this name, which `root` holds.
pub fn behind_lock(root: &Party, name: &str, ns: u64) -> Period {
    let mut waiter = Party::waiter(2, "", 2);
    waiter.status.object = Some(Object::new(ObjectKind::DatabaseLock, name).into());
    let own = root.status.actor.pid.map(|_| root.blocked_by(&[]));
    Period {
        times: vec![(waiter.behind(&[root]), ns)],
        sessions: own.into_iter().chain([waiter.blocked_by(&[root])]).collect(),
        ..Period::default()
    }
}

/// The second with this number, in which two backends take turns on a row. By chance, nearly every sample
/// catches the same one holding it.
pub fn hot_row(second: u64) -> Period {
    let [first, other] = [1, 2].map(|pid| {
        let mut party = Party::waiter(pid, "ShareLock", 3);
        let lock = Object::new(
            ObjectKind::DatabaseLock,
            format!("transaction {}", 700 + 2 * second + u64::from(pid)),
        );
        party.status.object = Some(lock.into());
        party.session.statement_start_unix_ns = Some(START + (second + 1) * SECOND - 1_000_000);
        party.session.transaction_start_unix_ns = party.session.statement_start_unix_ns;
        party
    });
    Period {
        times: vec![
            (other.behind(&[&first]), SECOND / 10 * 9),
            (first.behind(&[&other]), SECOND / 10),
        ],
        sessions: vec![first.blocked_by(&[]), other.blocked_by(&[&first])],
        ..Period::default()
    }
}

/// One second in which about this many of 100 backends run, queue for a CPU, and wait briefly for each other's rows.
pub fn ordinary(random: &mut fastrand::Rng, threads: [f64; 3]) -> Period {
    let mut times = Vec::new();
    for (state, mean) in [State::Running, State::Runnable, State::Asleep].into_iter().zip(threads) {
        // Load comes in bursts, so a second has from half to one and a half times the mean.
        for _ in 0..(mean * (5.0 + 10.0 * random.f64()) + random.f64()) as u32 {
            let [mut own, holder] = [0; 2]
                .map(|_| Party::waiter(random.u32(1000..1100), "ShareLock", random.u64(1..4)));
            own.status.state = state;
            let is_waiting = state == State::Asleep;
            let lock =
                Object::new(ObjectKind::DatabaseLock, format!("transaction {}", random.u32(..)));
            own.status.object = is_waiting.then(|| lock.into());
            own.status.event = is_waiting.then(|| "Lock:transactionid".into());
            times.push((own.behind(&[&holder][..usize::from(is_waiting)]), SECOND / 10));
        }
    }
    Period { times, ..Period::default() }
}

/// A profile that has only samples, with these periods as its seconds from [`START`].
pub fn profile(periods: impl IntoIterator<Item = Period>) -> Profile {
    let collectors = [(collector::WAITS.to_owned(), None)].into();
    let mut profile =
        Profile::new(words::moment(START), Context { collectors, ..Context::default() });
    for (period, second) in periods.into_iter().zip(0..) {
        let start_unix_ns = START + second * SECOND;
        profile.samples.periods.push(Period {
            start_unix_ns,
            duration_ns: SECOND,
            passes: 10,
            ..period
        });
        profile.duration_ns += SECOND;
    }
    let texts = [
        "select * from orders where card = ?",
        "alter table orders add column note text",
        "select total, currency, customer, placed_at, shipped_at from orders where id = ?",
    ];
    profile.samples.texts = (1..).map(Statement::Fingerprint).zip(texts.map(Text::from)).collect();
    profile.samples.database_names.insert((1, 5), "shop".into());
    profile
}
