//! Says how to release the PostgreSQL lock that a lasting root blocker holds, and at what risk.
//!
//! The advice is always SQL. A signal that kills a backend makes the server restart every session.

use crate::{
    analysis::Advice,
    model::samples::{ActorKind, ChainEnd, ObjectKind, SessionState, SessionStatus, State},
    query::samples::{LASTING_NS, SampleQuery, blockers::Blocker},
};

/// A transaction is taken to consist of its current statement if it began at most this many nanoseconds earlier.
const SAME_START_NS: u64 = 1_000_000;

/// The advice for a root that still blocked at the end of `query`, if it holds one of PostgreSQL's locks.
pub fn for_root(root: &Blocker, query: &SampleQuery) -> Option<Advice> {
    let status = root.tree.status;
    let holds_lock = root.tree.holds().iter().any(|object| object.kind == ObjectKind::DatabaseLock);
    if !holds_lock || root.waits_behind_others() {
        return None;
    }
    if status.actor.kind == ActorKind::PreparedTransaction {
        return Some(roll_back(root));
    }
    let remark = match (root.end, status.state, status.actor.role.as_deref()?) {
        (ChainEnd::Deadlock, ..) => {
            "PostgreSQL ends a deadlock among its own locks after deadlock_timeout, by cancelling one statement."
        }
        (_, State::Stopped | State::Frozen, _) => {
            "The process cannot release its lock, or even be terminated, until whatever stopped it lets it continue."
        }
        (.., "autovacuum worker") => {
            "Let the vacuum finish. Autovacuum gives way by itself unless it is preventing transaction id \
             wraparound, and such a vacuum starts again if it is cancelled. Cancel the statement that waits for it instead."
        }
        _ if status.event.as_deref() == Some("IPC:SyncRep") => {
            "The transaction has committed locally, and waits for a synchronous standby. Restore the standby: \
             ending the session would leave the commit unreplicated."
        }
        (.., "client backend") => return end_session(root, query),
        _ => return None,
    };
    Some(Advice { statement: None, remark: remark.to_owned() })
}

fn end_session(root: &Blocker, query: &SampleQuery) -> Option<Advice> {
    let (session, now) = root.course.session?;
    let actor = &root.tree.status.actor;
    let pid = actor.inner_pid.or(actor.pid)?;
    let age_ns = |start: Option<u64>| start.map_or(0, |start| now.saturating_sub(start));
    if root.course.lasted_ns.max(age_ns(session.transaction_start_unix_ns)) < LASTING_NS {
        return None;
    }
    let (function, risk) = match can_be_cancelled(root, session) {
        true => (
            "pg_cancel_backend",
            "This fails the session's statement and rolls back its work. If the lock stays, \
             it predates a savepoint, and only pg_terminate_backend releases it.",
        ),
        false if session.transaction_start_unix_ns.is_none() => (
            "pg_terminate_backend",
            "This disconnects the client, and releases all of the session's locks.",
        ),
        false => (
            "pg_terminate_backend",
            "This disconnects the client and rolls back its open transaction. It is safer to have the \
             client commit or roll back.",
        ),
    };
    let server = session.session.server;
    let mut sessions = query.periods.last().into_iter().flat_map(|period| &period.sessions);
    let place = match sessions.any(|other| other.session.server != server) {
        true => format!(" Run it on the cluster whose postmaster is PID {server}."),
        false => String::new(),
    };
    Some(Advice {
        statement: Some(format!("SELECT {function}({pid});")),
        remark: format!("{risk}{place}"),
    })
}

/// Whether cancelling the session's statement is sure to release its locks. It is not if an earlier statement
/// took them before a savepoint, if they are advisory locks of the session, or if the backend waits for its client.
fn can_be_cancelled(root: &Blocker, session: &SessionStatus) -> bool {
    let starts = session.transaction_start_unix_ns.zip(session.statement_start_unix_ns);
    session.state == Some(SessionState::Active)
        && starts.is_some_and(|(transaction, statement)| {
            statement.abs_diff(transaction) <= SAME_START_NS
        })
        && root.end != ChainEnd::AwaitsClient
        && !session.event.as_ref().is_some_and(|event| event.starts_with("Client:"))
        && !root.tree.holds().iter().any(|lock| lock.name.starts_with("advisory"))
}

fn roll_back(root: &Blocker) -> Advice {
    let status = root.tree.status;
    let place = match status.session.as_ref().and_then(|session| session.database.as_ref()) {
        Some(database) => format!("in database {database}"),
        None => "in the database that pg_prepared_xacts gives for it".to_owned(),
    };
    let statement = literal(&status.actor.name).map(|gid| format!("ROLLBACK PREPARED {gid};"));
    let action = match statement {
        Some(_) => "Run it",
        None => {
            "Take the transaction's exact name from pg_prepared_xacts, and run ROLLBACK PREPARED"
        }
    };
    let remark = format!(
        "{action} {place}. That discards the transaction's work, so first ask its transaction manager: \
         if the other participants have committed, it needs COMMIT PREPARED instead."
    );
    Advice { statement, remark }
}

/// Quotes a prepared transaction's name as SQL that means the same under any client encoding and any value of
/// `standard_conforming_strings`, and that survives being copied from a terminal or a web page.
///
/// Returns `None` if the name may stand for bytes that were not UTF-8, since those cannot be told apart.
fn literal(name: &str) -> Option<String> {
    if name.contains("\\x") || name.contains(char::REPLACEMENT_CHARACTER) {
        return None;
    }
    let keeps_spaces = !name.contains("  ");
    let quoted: String = name
        .bytes()
        .map(|byte| match byte {
            b'\'' => "''".to_owned(),
            b' ' if keeps_spaces => " ".to_owned(),
            b'!'..=b'~' if byte != b'\\' => char::from(byte).to_string(),
            _ => format!("\\x{byte:02x}"),
        })
        .collect();
    Some(format!("{}'{quoted}'", if quoted.contains('\\') { "E" } else { "" }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        query::samples::scenes::{Party, lock_queue, profile},
        registry,
    };

    fn statement(root: Party) -> Option<String> {
        let profile = profile([lock_queue(&root)]);
        let query = SampleQuery::new(&profile.samples);
        registry::analyse(&profile).advice(&query.blockers()[0], &query)?.statement
    }

    fn running(pid: u32) -> Party {
        let mut party = Party::waiter(pid, "", 1);
        (party.status.state, party.status.event, party.status.object) =
            (State::Running, None, None);
        party
    }

    #[test]
    fn an_idle_session_is_terminated_by_its_pid_inside_its_namespace() {
        let root = Party::idle(100).with_actor(|actor| actor.inner_pid = Some(7));
        assert_eq!(statement(root).unwrap(), "SELECT pg_terminate_backend(7);");
    }

    #[test]
    fn a_statement_is_cancelled_only_if_it_is_its_whole_transaction() {
        let mut root = running(100);
        assert_eq!(statement(root.clone()).unwrap(), "SELECT pg_cancel_backend(100);");
        root.session.transaction_start_unix_ns = Some(1);
        assert_eq!(statement(root).unwrap(), "SELECT pg_terminate_backend(100);");
    }

    #[test]
    fn no_statement_ends_a_background_process_a_stopped_one_a_commit_or_a_waiter() {
        let with_role =
            |role: &str| running(100).with_actor(|actor| actor.role = Some(role.into()));
        let [mut stopped, mut committing] = [running(100), running(100)];
        stopped.status.state = State::Stopped;
        committing.status.event = Some("IPC:SyncRep".into());
        let background =
            ["autovacuum worker", "startup", "walsender", "parallel worker"].map(with_role);
        assert!(
            background
                .into_iter()
                .chain([stopped, committing, Party::waiter(100, "ShareLock", 1)])
                .all(|root| statement(root).is_none())
        );
    }

    #[test]
    fn a_prepared_transaction_is_rolled_back_under_its_exact_name() {
        for (name, quoted) in [
            ("order 17", Some("'order 17'")),
            ("x'; drop table t; --", Some("'x''; drop table t; --'")),
            ("a\\'\n\u{e9}", Some(r"E'a\x5c''\x0a\xc3\xa9'")),
            ("a  b", Some(r"E'a\x20\x20b'")),
            ("\\xff", None),
        ] {
            let root = Party::idle(1).with_actor(|actor| {
                (actor.kind, actor.pid, actor.name) =
                    (ActorKind::PreparedTransaction, None, name.into());
            });
            assert_eq!(statement(root), quoted.map(|gid| format!("ROLLBACK PREPARED {gid};")));
        }
    }
}
