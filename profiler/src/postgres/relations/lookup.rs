//! One visit to one database: log in, ask for names, check who answered, and leave.
//!
//! A visit blocks its thread for as long as the server takes. No error quotes the server's message or anything
//! from the connection string, because errors become notes in recordings.

use std::{fs, iter, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::AsyncReadExt;
use tokio_postgres::{Config, NoTls, SimpleQueryMessage, config::SslMode, error::SqlState};

use super::{
    catalog::{Answer, Question},
    conninfo::{Conninfo, Endpoint},
    owner::Owner,
    socket::{self, Socket},
};
use crate::postgres::{process::Process, program::Program};

/// The most bytes that are accepted from a server in one visit.
const MAX_ANSWER_BYTES: u64 = 4 << 20;

/// The start of the `application_name` of this profiler's sessions.
pub fn application_name() -> String {
    format!("profiler --connect (PID {})", std::process::id())
}

/// What earlier visits have learnt about how to reach a server, so that no failed login is repeated.
#[derive(Clone, Default)]
pub struct Route {
    endpoint: usize,
    user: Option<String>,
    /// The database to ask about databases and shared catalogs.
    entry_database: Option<String>,
    /// The traced postmaster's `PgStartTime`.
    server_start: Option<u64>,
}

pub struct Visit {
    pub postmaster: u32,
    /// The OID and the name of the database to visit, unless any will do.
    pub database: Option<(u32, String)>,
    pub question: Question,
    pub route: Route,
}

impl Visit {
    pub fn run(&mut self, conninfo: &Conninfo) -> Result<Answer> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (first, count) = (self.route.endpoint, conninfo.endpoints.len());
        let mut result = Err(anyhow!("there is no host"));
        for index in (first..count).chain(0..first) {
            result = runtime.block_on(self.try_logins(conninfo, &conninfo.endpoints[index]));
            if result.is_ok() {
                self.route.endpoint = index;
                break;
            }
        }
        result
    }

    /// Tries the usual roles and databases, where the user has named none.
    async fn try_logins(&mut self, conninfo: &Conninfo, endpoint: &Endpoint) -> Result<Answer> {
        let owner = Owner::of(self.postmaster)?.name();
        let choices = |known: Option<&String>, usual: &[&str]| -> Vec<String> {
            let mut usual: Vec<_> = usual.iter().rev().map(|&name| name.to_owned()).collect();
            usual.dedup();
            known.map_or(usual, |known| vec![known.clone()])
        };
        let mut users = choices(
            conninfo.user.as_ref().or(self.route.user.as_ref()),
            &[owner.as_deref().unwrap_or("postgres"), "postgres"],
        );
        let entry = conninfo.database.as_ref().or(self.route.entry_database.as_ref());
        let mut databases = choices(
            self.database.as_ref().map(|(_, name)| name).or(entry),
            &["postgres", "template1"],
        );
        let (mut user, mut database) =
            (users.pop().unwrap_or_default(), databases.pop().unwrap_or_default());
        loop {
            let is_for_owner = conninfo.user.is_none() || conninfo.user == owner;
            let login = Login { conninfo, endpoint, user: &user, database: &database };
            let error = match login.ask(self.postmaster, is_for_owner, &self.question).await {
                Ok((answer, is_direct)) => {
                    self.check(&answer, is_direct)?;
                    self.route.user = Some(user);
                    if self.database.is_none() {
                        self.route.entry_database = Some(database);
                    }
                    return Ok(answer);
                }
                Err(error) => error,
            };
            let Some(failure) = error.downcast_ref() else { return Err(error) };
            let failure = Failure::of(failure);
            match failure {
                Failure::Role if let Some(next) = users.pop() => user = next,
                Failure::Database if let Some(next) = databases.pop() => database = next,
                _ => return Err(anyhow!(failure.explanation())),
            }
        }
    }

    /// Checks that the traced server gave the answer. Its replicas and clones share its system identifier, and a
    /// pooler hides its address, but no other postmaster started in the same microsecond.
    fn check(&mut self, answer: &Answer, is_direct: bool) -> Result<()> {
        if !is_direct {
            let start = self.route.server_start.or_else(|| read_start_time(self.postmaster));
            self.route.server_start = start;
            ensure!(
                start.context("cannot check that the connection reached the traced cluster")?
                    == answer.server_start,
                "the connection reached another cluster than the traced one"
            );
        }
        ensure!(
            self.database.as_ref().is_none_or(|&(oid, _)| oid == answer.database),
            "the connection reached another database than the one that it asked for"
        );
        Ok(())
    }
}

/// Reads `PgStartTime` from a child if there is one, since a reader can delay the postmaster's forks. The logger
/// is forked before the variable is set.
fn read_start_time(postmaster: u32) -> Option<u64> {
    const SYMBOL: &str = "PgStartTime";
    let executable = format!("/proc/{postmaster}/exe");
    let program = Program::read(Path::new(&executable), iter::once((SYMBOL, 8))).ok()?;
    let distance = *program.variables.get(SYMBOL)?;
    let children = fs::read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children"));
    let children = children.unwrap_or_default();
    // A postmaster that is the first process of a container adopts orphans, which can run other programs.
    let runs_server = |pid: &u32| {
        fs::read_link(format!("/proc/{pid}/exe")).ok() == fs::read_link(&executable).ok()
    };
    let pids = children.split_whitespace().filter_map(|pid| pid.parse().ok()).chain([postmaster]);
    pids.filter(runs_server)
        .find_map(|pid| Process::open(pid)?.variable(distance).filter(|&start| start != 0))
}

struct Login<'a> {
    conninfo: &'a Conninfo,
    endpoint: &'a Endpoint,
    user: &'a str,
    database: &'a str,
}

impl Login<'_> {
    fn config(&self, socket: &Socket) -> Config {
        let Self { conninfo, user, database, .. } = *self;
        let mut config = Config::new();
        let name = iter::once(application_name()).chain(conninfo.application.clone());
        config.user(user).dbname(database).ssl_mode(SslMode::Disable);
        config.application_name(name.collect::<Vec<_>>().join(" "));
        let hosts: Vec<_> = socket.hosts.iter().map(String::as_str).collect();
        if let Some(password) = conninfo.password(&hosts, socket.port, database, user) {
            config.password(password);
        }
        if let Some(options) = &conninfo.options {
            config.options(options);
        }
        config
    }

    /// Returns the answer, and whether it is certain to have come straight from the traced server.
    async fn ask(
        &self,
        postmaster: u32,
        is_for_owner: bool,
        question: &Question,
    ) -> Result<(Answer, bool)> {
        let login = async {
            let socket = socket::open(self.endpoint, postmaster, is_for_owner).await?;
            let config = self.config(&socket);
            let (reader, writer) = tokio::io::split(socket.stream);
            let stream = tokio::io::join(reader.take(MAX_ANSWER_BYTES), writer);
            anyhow::Ok((config.connect_raw(stream, NoTls).await?, socket.is_direct))
        };
        // By default a login is never given up. A backend that waits for a lock while it starts does not notice
        // that its client has gone, so each new attempt would use up one more of the server's connections.
        let ((client, connection), is_direct) = match self.conninfo.timeout {
            Some(limit) => tokio::time::timeout(limit, login)
                .await
                .map_err(|_| anyhow!("the server did not answer within connect_timeout"))??,
            None => login.await?,
        };
        // The connection ends politely once the client has been dropped.
        let (messages, _) =
            tokio::join!(async move { client.simple_query(&question.sql()).await }, connection);
        let mut answer = Answer::default();
        for message in messages? {
            if let SimpleQueryMessage::Row(row) = message {
                let column = |index| row.try_get(index).ok().flatten().unwrap_or_default();
                answer.add([0, 1, 2, 3].map(column)).context("the server's answer is malformed")?;
            }
        }
        Ok((answer, is_direct))
    }
}

/// Why a server did not answer.
enum Failure {
    Role,
    Database,
    Other(String),
}

impl Failure {
    fn of(error: &tokio_postgres::Error) -> Self {
        let other = |reason: &str| Self::Other(reason.to_owned());
        let Some(code) = error.code() else {
            // The library has no other way to tell its errors apart.
            return match error.to_string().as_str() {
                "invalid configuration" => Self::Role,
                "authentication error" => other("the server's way of logging in is not supported"),
                _ => other("the connection broke"),
            };
        };
        match *code {
            SqlState::INVALID_AUTHORIZATION_SPECIFICATION | SqlState::INVALID_PASSWORD => {
                Self::Role
            }
            SqlState::INVALID_CATALOG_NAME => Self::Database,
            SqlState::TOO_MANY_CONNECTIONS => other("the server has too many connections"),
            SqlState::CANNOT_CONNECT_NOW => other("the server is starting up or shutting down"),
            SqlState::LOCK_NOT_AVAILABLE => other("a catalog is locked"),
            SqlState::QUERY_CANCELED => other("the query of the catalog timed out"),
            SqlState::INSUFFICIENT_PRIVILEGE => other("the role lacks a privilege"),
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => other("a database allows no connections"),
            _ => Self::Other(format!("the server reported SQLSTATE {:.5}", code.code())),
        }
    }

    fn explanation(self) -> String {
        match self {
            Self::Role => {
                "the server refused the login; give --connect a user or a password".into()
            }
            Self::Database => "a database does not exist; give --connect a dbname".into(),
            Self::Other(reason) => reason,
        }
    }
}
