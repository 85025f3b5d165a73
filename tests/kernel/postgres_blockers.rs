//! Tests of the blocker and the advice on servers that are set up in less usual ways: in a PID namespace, with a
//! logger, and as a standby.

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use profiler_tests::{postgres::Postgres, process::Owned};
use serde_json::Value;

use crate::{
    harness::*,
    holders::sample_until,
    postgres::session,
    postgres_sessions::{all_versions, block, in_pid_namespace, pid_of, sessions},
};

/// Samples a server until a root of which `is_wanted` holds is an ongoing blocker, and returns that root.
fn ongoing(postmaster: u32, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut found = Value::Null;
    sample_until(&format!("-p {postmaster}"), |report, _| {
        let mut roots = report["blockers"].as_array().unwrap().iter();
        let root = roots.find(|root| root["persistence"] == "ongoing" && is_wanted(root));
        found = root.ok_or_else(|| report["blockers"].to_string())?.clone();
        Ok(())
    });
    found
}

fn advised(postmaster: u32) -> String {
    let root = ongoing(postmaster, |root| root["advice"]["statement"].is_string());
    root["advice"]["statement"].as_str().unwrap().to_owned()
}

/// Sends a signal to a process when it is dropped.
struct AtEnd(u32, Signal);

impl Drop for AtEnd {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0 as i32), self.1);
    }
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn the_advice_for_a_server_in_a_pid_namespace_ends_the_holder() {
    let postgres = in_pid_namespace();
    let _sessions = block(&postgres);
    let (holder, statement) = (pid_of(&postgres, "holder"), advised(postgres.pid()));
    assert_eq!(statement, format!("SELECT pg_terminate_backend({holder});"));
    assert_eq!(postgres.query(&statement).unwrap(), "t");
    postgres.wait_for("select 1 from pg_locks where not granted having count(*) = 0").unwrap();
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_stopped_logger_is_named_and_so_is_a_newer_session_that_blocks_the_same_backend_later() {
    let postgres = Postgres::start(1, &["autovacuum=off", "logging_collector=on"]).unwrap();
    let children = format!("/proc/{0}/task/{0}/children", postgres.pid());
    let children = std::fs::read_to_string(children).unwrap();
    let logger: u32 = children.split(' ').next().unwrap().parse().unwrap();
    let mut stopped = Some(AtEnd(logger, Signal::SIGCONT));
    kill(Pid::from_raw(logger as i32), Signal::SIGSTOP).unwrap();
    // The backend waits for the logger, then for nobody until the newer session has the lock, and then for that.
    let _writer = session(
        &postgres,
        "set application_name = writer;
         do $$ begin raise log '%', repeat('x', 1000000);
             while not exists (select from pg_locks where locktype = 'advisory') loop perform pg_sleep(0.01); end loop;
         end $$;
         select pg_advisory_lock(1);",
    );
    postgres.wait_for("select 1 from pg_stat_activity where query like 'do %'").unwrap();
    let (writer, mut newer) = (pid_of(&postgres, "writer"), None);

    sample_until(&format!("-p {}", postgres.pid()), |report, _| {
        let (holder, role) = match &newer {
            None => (logger.into(), "logger"),
            Some((pid, _)) => (*pid, "client backend"),
        };
        let mut roots = report["blockers"].as_array().unwrap().iter();
        let root = roots.find(|root| root["pid"] == holder && root["persistence"] == "ongoing");
        let root = root.ok_or_else(|| report["blockers"].to_string())?;
        assert_eq!([&root["role"], &root["waiters"][0]], [&Value::from(role), &writer.into()]);
        if stopped.take().is_none() {
            return Ok(());
        }
        assert_eq!([&root["state"], &root["advice"]], [&"stopped".into(), &Value::Null]);
        let clients = sessions(&postgres, &[("newer", "select pg_advisory_lock(1)")]);
        newer = Some((pid_of(&postgres, "newer"), clients));
        Err("the newer session has only just begun".to_owned())
    });
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn on_a_standby_a_query_can_block_recovery_and_recovery_a_query() {
    for programs in all_versions() {
        let primary = Postgres::start_from(programs, 1, &["autovacuum=off"]).unwrap();
        let copy = "--pgdata=standby --write-recovery-conf --checkpoint=fast --no-sync";
        stdout(primary.program("pg_basebackup").args(copy.split(' ')));
        let mut command = primary.program("postgres");
        let options =
            "-D standby -p 5433 -c listen_addresses= -c max_standby_streaming_delay=-1 -k";
        command.args(options.split(' ')).arg(primary.folder()).stderr(std::process::Stdio::null());
        let standby = Owned::spawn(&mut command).unwrap();
        let answer = |sql: &str| {
            let mut answer = String::new();
            wait_until(sql, || {
                let output = primary.program("psql").args(["-XAtp5433", "-c", sql]).output();
                answer = String::from_utf8(output.unwrap().stdout).unwrap().trim().to_owned();
                !answer.is_empty()
            });
            answer
        };
        let mut standby = (AtEnd(standby.id(), Signal::SIGQUIT), standby);
        let read = || session(&primary, "\\c - - - 5433\nbegin; select from pgbench_branches;");
        answer("select 1");

        let _holder = read();
        let holder = answer(
            "select pid from pg_stat_activity where query like 'select from%' and wait_event = 'ClientRead'",
        );
        let _locker = sessions(&primary, &[("locker", "begin; lock pgbench_branches")]);
        primary.query("select pg_switch_wal()").unwrap();
        let statement = advised(standby.1.id());
        assert_eq!(statement, format!("SELECT pg_terminate_backend({holder});"));
        assert_eq!(answer(&statement), "t");

        answer("select 1 from pg_locks where mode = 'AccessExclusiveLock' and granted");
        let _waiter = read();
        let waiter = answer("select pid from pg_locks where not granted");
        let root = ongoing(standby.1.id(), |root| root["role"] == "startup");
        assert_eq!((root["waiters"][0].to_string(), &root["advice"]), (waiter, &Value::Null));
        drop(standby.0);
        standby.1.wait().unwrap();
    }
}
