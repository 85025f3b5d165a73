//! Database sessions and their statements, and the rule for who may see a statement's text.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Text, object::Object, status::Actor};

/// The facts about a database session that seldom change.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Session {
    /// The PID of the server's main process.
    pub server: u32,
    /// The database's name, or its OID while the name is unknown.
    pub database: Option<Text>,
    /// The user's name, or their OID while the name is unknown.
    pub user: Option<Text>,
    pub application: Option<Text>,
    /// The client's address and port, or `local` for a Unix socket.
    pub client: Option<Text>,
    /// The client's process, if it runs on this machine and has been looked for.
    pub client_process: Option<Arc<Actor>>,
    /// For a parallel worker, the PID of the session that it works for.
    pub leader_pid: Option<u32>,
}

/// A database session at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SessionStatus {
    pub actor: Arc<Actor>,
    pub session: Arc<Session>,
    /// `None` for a process that serves no client, or whose state could not be read.
    pub state: Option<SessionState>,
    /// When the open transaction began, in nanoseconds since the Unix epoch.
    pub transaction_start_unix_ns: Option<u64>,
    /// When the current or the last statement began, in nanoseconds since the Unix epoch.
    pub statement_start_unix_ns: Option<u64>,
    /// The current or the last statement.
    pub statement: Option<Statement>,
    /// The statement as the client sent it, which can hold secrets. No file ever stores it. Read it through
    /// [`Self::literal_text`].
    pub secret_text: Option<Text>,
    /// The wait event, such as `Lock:relation`.
    pub event: Option<Text>,
    /// The lock that the session waits for.
    pub wants: Option<Arc<Object>>,
    /// Everyone who holds that lock or is queued ahead for it in a conflicting mode.
    pub blocked_by: Vec<Arc<Actor>>,
}

impl SessionStatus {
    /// The statement with its literals, which only the person who runs a live command may see.
    pub fn literal_text(&self, audience: Audience) -> Option<&str> {
        self.secret_text.as_deref().filter(|_| audience == Audience::Terminal)
    }
}

/// Who will read an output, which decides how much of a statement's text it shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    /// The person who runs the command reads the tables that it prints.
    Terminal,
    /// That person has redirected the tables into a file, which gets the text of statements but no literals.
    Redirected,
    /// The output is JSON, a file or an HTTP response, which anyone may come to read.
    #[default]
    Stored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    Starting,
    Active,
    Idle,
    IdleInTransaction,
    IdleInAbortedTransaction,
    FastPath,
    /// The server does not track what the session does.
    #[serde(other)]
    Disabled,
}

impl SessionState {
    /// The state's name, as the server's own views spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Active => "active",
            Self::Idle => "idle",
            Self::IdleInTransaction => "idle in transaction",
            Self::IdleInAbortedTransaction => "idle in transaction (aborted)",
            Self::FastPath => "fastpath function call",
            Self::Disabled => "disabled",
        }
    }
}

/// Identifies the statements that differ only in their literals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Statement {
    /// The query id that the server computed.
    Id(i64),
    /// A hash of the text without its literals, for a server that computes no ids.
    Fingerprint(u64),
}

/// The session, prepared transaction or replication slot that keeps a server from removing old row versions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OldestSnapshot {
    /// The PID of the server's main process.
    pub server: u32,
    pub holder: Arc<Actor>,
    /// The oldest transaction id that the holder needs.
    pub transaction_id: u32,
    /// How many transactions have been assigned an id since then.
    pub age_transactions: u64,
}
