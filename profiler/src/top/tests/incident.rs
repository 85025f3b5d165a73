//! Constructs the samples of a database that runs well for a while, and then queues up behind a lock.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use crate::model::{Context, Host, Profile, Target, samples::*};

pub const SECOND_NS: u64 = 1_000_000_000;
/// The start of the capture, which is 03:00:00 UTC, in seconds since the Unix epoch.
pub const START_S: u64 = 1_767_236_400;
/// The second from which session 900 holds a lock that others want.
pub const LOCKED_S: u64 = 40;

const TEXTS: [&str; 4] = [
    "SELECT total\n  FROM orders\n WHERE customer = $1",
    "UPDATE orders SET total = total + $1 WHERE id = $2",
    "ALTER TABLE orders ADD COLUMN note text",
    "DELETE FROM orders WHERE id = $1",
];

fn backend(pid: u32, query: usize, state: State, event: Option<&str>) -> Status {
    let (name, role) = ("postgres".into(), Some("client backend".into()));
    let session = Session {
        server: 800,
        database: Some("shop".into()),
        user: Some(if pid == 900 { "alice" } else { "web" }.into()),
        application: Some(if pid == 900 { "psql" } else { "storefront" }.into()),
        client: Some(format!("10.0.0.7:{}", 50_000 + pid).into()),
        ..<_>::default()
    };
    let frames = ["do_syscall_64", "__x64_sys_epoll_wait", "ep_poll", "schedule", "__schedule"];
    Status {
        actor: Arc::new(Actor {
            pid: Some(pid),
            tid: Some(pid),
            name,
            role,
            started_ns: 999,
            ..<_>::default()
        }),
        state,
        cpu: event.is_none().then_some(pid % 2),
        event: event.map(Into::into),
        session: Some(session.into()),
        statement: Some(Statement::Id(query as i64)),
        stack: event.map(|_| frames.map(Text::from).into()),
        ..<_>::default()
    }
}

fn session(status: &Status, state: SessionState, since_s: u64) -> SessionStatus {
    let text = |statement| match statement {
        Statement::Id(index) => TEXTS[index as usize].replace('$', "4").into(),
        Statement::Fingerprint(_) => unreachable!(),
    };
    let start = Some((START_S + since_s) * SECOND_NS);
    SessionStatus {
        // A session's start is known less exactly than a sampled thread's.
        actor: Actor { started_ns: 0, ..(*status.actor).clone() }.into(),
        session: status.session.clone().unwrap(),
        state: Some(state),
        transaction_start_unix_ns: start.filter(|_| state != SessionState::Idle),
        statement_start_unix_ns: start,
        statement: status.statement,
        secret_text: status.statement.map(text),
        event: status.event.clone(),
        wants: status.object.clone(),
        blocked_by: Vec::new(),
    }
}

/// The profile of one second of the capture.
pub fn second(second: u64, is_locked: bool) -> Profile {
    let start_unix_ns = (START_S + second) * SECOND_NS;
    let mut period = Period { start_unix_ns, duration_ns: SECOND_NS, passes: 10, ..<_>::default() };
    let relation = Relation { server: 800, database: 5, id: RelationId::Oid(16_400) };
    let mut add = |status: Status, links: Vec<Arc<Status>>, tenths: u64, state, since_s| {
        let blocked_by = links.iter().take(1).map(|holder| holder.actor.clone()).collect();
        period
            .sessions
            .push(SessionStatus { blocked_by, ..session(&status, state, since_s) }.into());
        let chain = (!links.is_empty()).then_some(Chain { links, end: ChainEnd::AwaitsClient });
        let status = Arc::new(status);
        let sample = Sample { status: status.clone(), chains: Vec::from_iter(chain) };
        period.times.push((sample.into(), tenths * SECOND_NS / 10));
        status
    };
    let (active, asleep) = (SessionState::Active, State::Asleep);
    let idle = Status { is_idle: true, ..backend(950, 0, asleep, Some("Client:ClientRead")) };
    add(idle, vec![], 10, SessionState::Idle, 0);
    add(backend(910, 0, State::Running, None), vec![], 7 + second % 4, active, second);
    if is_locked {
        let holder = backend(900, 3, asleep, Some("Client:ClientRead"));
        let holder = add(holder, vec![], 10, SessionState::IdleInTransaction, 5);
        let waiter = |pid, query, mode: &str| {
            let lock = Object::new(ObjectKind::DatabaseLock, "relation");
            let lock = Object { mode: Some(mode.into()), relation: Some(relation), ..lock };
            Status {
                object: Some(lock.into()),
                ..backend(pid, query, asleep, Some("Lock:relation"))
            }
        };
        let alter = waiter(901, 2, "AccessExclusiveLock");
        let alter = add(alter, vec![holder.clone()], 10, active, LOCKED_S);
        for pid in 902..905 {
            let reader = waiter(pid, 0, "AccessShareLock");
            add(reader, vec![alter.clone(), holder.clone()], 10, active, LOCKED_S);
        }
        let holder = holder.actor.clone();
        let oldest =
            OldestSnapshot { server: 800, holder, transaction_id: 7, age_transactions: 1234 };
        period.oldest_snapshots.push(oldest);
    } else {
        add(backend(902, 1, State::Running, None), vec![], 9, active, second);
        add(backend(903, 0, State::Runnable, None), vec![], second % 7, active, second);
        let mut sync = backend(904, 1, State::Uninterruptible, Some("IO:WalSync"));
        sync.object = Some(Object::new(ObjectKind::File, "/data/pg_wal/00000001").into());
        add(sync, vec![], 8, active, second);
    }
    let mut profile = Profile::new(UNIX_EPOCH + Duration::from_nanos(start_unix_ns), context());
    profile.duration_ns = SECOND_NS;
    profile.samples.texts = (0..).map(Statement::Id).zip(TEXTS.map(Text::from)).collect();
    profile.samples.relation_names.insert(relation, "public.orders".into());
    profile.samples.database_names.insert((800, 5), "shop".into());
    profile.samples.push(period);
    profile
}

pub fn context() -> Context {
    let host = Host { name: "db1".to_owned(), cpus: 2, ..<_>::default() };
    Context { host, target: Target { pids: vec![800], ..<_>::default() }, ..<_>::default() }
}
