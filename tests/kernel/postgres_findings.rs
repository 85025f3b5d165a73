//! Live tests of the findings (diagnosed causes of slowness) about PostgreSQL. Each test misconfigures a
//! throwaway server and checks that `diagnose` reports the cause, in most cases under two different
//! loads.
//!
//! `cargo xtask recordings` saves the captures that are named with `keep_as`, and the tests in
//! `profiler/tests/replay` read them.

use profiler_tests::{
    postgres::{self, Postgres},
    process::Owned,
};

use crate::harness::*;

pub const QUERY_IDS: &str = "compute_query_id=on";
/// Enough shared buffers to hold all of pgbench's tables.
const LARGE_BUFFERS: &str = "shared_buffers=256MB";
/// The PostgreSQL setting that keeps commits from waiting for the disk. Without it, a slow disk could
/// rank as the first cause of slowness, which would be correct but is not what the test is about.
pub const NO_WAIT_FOR_DISK: &str = "synchronous_commit=off";
/// A query that sorts 50,000 rows into a shuffled order, which takes clearly longer than reading them. The numeric
/// key comes first, because comparing the blanks in pgbench's `filler` column would otherwise take nearly all the time.
const SORT: &str = "select count(*) from (select * from pgbench_accounts where aid <= 50000 order by aid * 7919 % 50021, filler offset 0) s";

/// Starts a PostgreSQL server whose files are on a disk, and loads as much of its largest table into
/// shared buffers as fits.
pub fn server(settings: &[&str]) -> Postgres {
    let postgres = Postgres::start(10, settings).unwrap();
    postgres.query("create extension pg_prewarm; select pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey'); checkpoint").unwrap();
    postgres
}

fn diagnose(postgres: &Postgres, load: anyhow::Result<Owned>) -> Report {
    capture("diagnose", None, postgres, load)
}

/// Like [`diagnose`], but `cargo xtask recordings` saves the capture under `name`.
pub fn diagnose_as(name: &str, postgres: &Postgres, load: anyhow::Result<Owned>) -> Report {
    capture("diagnose --query-text", Some(name), postgres, load)
}

/// Like [`diagnose_as`], but runs `record`, so that the saved capture has every collector.
fn record_as(name: &str, postgres: &Postgres, load: anyhow::Result<Owned>) -> Report {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.kprof");
    capture(&format!("record -F 19 -o {}", file.display()), Some(name), postgres, load)
}

fn capture(
    command: &str,
    name: Option<&str>,
    postgres: &Postgres,
    load: anyhow::Result<Owned>,
) -> Report {
    let mut load = load.unwrap();
    let report = Report::twice(name, |options| {
        Tracing::with(&format!("{command} {options} -d 3 -p {}", postgres.pid())).report()
    });
    assert_eq!(load.try_wait().unwrap(), None, "pgbench has ended");
    report
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_well_configured_server_has_no_finding_except_under_a_heavy_query_or_connection_churn() {
    let postgres = server(&[LARGE_BUFFERS, "work_mem=64MB", QUERY_IDS]);
    for report in [
        record_as("pg-reads", &postgres, postgres.load("-S -c2")),
        diagnose_as("pg-writes", &postgres, postgres.load("-N -c4")),
    ] {
        report.is_healthy();
    }
    // A backend that sorts without pause is saturated, although nothing spills.
    diagnose_as("pg-sorts", &postgres, postgres.repeat(SORT, "-c1"))
        .leads_with("pg-dominant-query")
        .names(&["sorting"])
        .lacks("pg-temp-files");
    diagnose_as("pg-reads-reconnecting", &postgres, postgres.load("-S -C -c2"))
        .leads_with("pg-connection-churn");
    postgres.query(&format!("alter database postgres set {NO_WAIT_FOR_DISK}")).unwrap();
    diagnose(&postgres, postgres.load("-N -C -c1")).leads_with("pg-connection-churn");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn small_buffers_rank_first_alone_and_are_still_reported_beside_a_second_cause() {
    let postgres = server(&["shared_buffers=1MB", QUERY_IDS]);
    let report = record_as("pg-reads-small-buffers", &postgres, postgres.load("-S -c2"));
    let finding = report.leads_with("pg-buffers-too-small").0["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["id"] == "pg-buffers-too-small");
    assert_eq!(finding.unwrap()["settings"]["postgres.shared_buffers"], "1MB");
    let _churn = postgres.load("-S -C -c1").unwrap();
    // Each row lies in another page, so that the reads are well above the finding's threshold.
    let scattered = "\\set first random(1, 990000)\nselect sum(abalance) from pgbench_accounts where aid = any(array(select generate_series(:first, :first + 9000, 300)))";
    diagnose(&postgres, postgres.repeat(scattered, "-c1"))
        .has("pg-buffers-too-small")
        .has("pg-connection-churn");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn synchronous_wal_writes_and_constant_checkpoints_are_both_named() {
    let checkpoints = [
        // Use 1 MB WAL segments. With the usual 16 MB, a slow machine would take seconds to reach
        // each checkpoint.
        "--wal-segsize=1",
        "max_wal_size=2MB",
        "min_wal_size=2MB",
        "checkpoint_completion_target=0",
        "checkpoint_flush_after=1",
    ];
    let postgres =
        server(&[&[LARGE_BUFFERS, "wal_sync_method=open_datasync"], &checkpoints[..]].concat());
    diagnose_as("pg-writes-small-wal", &postgres, postgres.load("-N -c4"))
        .leads_with("pg-wal-sync")
        .has("pg-checkpoints");
    let bulk = "\\set first random(1, 990000)\nupdate pgbench_accounts set abalance = 1 where aid between :first and :first + 200";
    diagnose(&postgres, postgres.repeat(bulk, "-c1")).has("pg-wal-sync").has("pg-checkpoints");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn autovacuum_that_runs_constantly_is_reported() {
    let zeroes = [
        "vacuum_threshold",
        "analyze_threshold",
        "vacuum_scale_factor",
        "analyze_scale_factor",
        "vacuum_cost_delay",
    ];
    let zeroes = zeroes.map(|name| format!("autovacuum_{name}=0"));
    let settings: Vec<_> = zeroes
        .iter()
        .map(String::as_str)
        .chain([LARGE_BUFFERS, "autovacuum_naptime=1", NO_WAIT_FOR_DISK])
        .collect();
    let postgres = server(&settings);
    diagnose_as("pg-writes-eager-autovacuum", &postgres, postgres.load("-N -c2"))
        .leads_with("pg-autovacuum");
    diagnose(&postgres, postgres.load("-c1 --rate=50")).leads_with("pg-autovacuum");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn spills_of_sorts_and_of_hashes_are_named() {
    let postgres = server(&[
        LARGE_BUFFERS,
        "work_mem=64kB",
        "enable_mergejoin=off",
        "enable_nestloop=off",
        "jit=off",
        "max_parallel_workers_per_gather=0",
    ]);
    let join = "select count(*) from pgbench_accounts a join pgbench_accounts b using (aid, filler) where aid <= 50000";
    diagnose_as("pg-sorts-small-work-mem", &postgres, postgres.repeat(SORT, "-c1"))
        .leads_with("pg-temp-files");
    diagnose(&postgres, postgres.repeat(join, "-c1")).leads_with("pg-temp-files");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn one_io_worker_is_too_few_and_many_are_enough() {
    let settings = [
        "debug_io_direct=data",
        "shared_buffers=32MB",
        "effective_io_concurrency=32",
        "enable_indexscan=off",
        "enable_seqscan=off",
    ];
    let postgres =
        Postgres::start_from(postgres::newest_programs().unwrap(), 10, &settings).unwrap();
    postgres.query("create index on pgbench_accounts ((aid % 5000))").unwrap();
    let with = |workers: u32, clients| {
        postgres.query(&format!("alter system set io_workers = {workers}")).unwrap();
        postgres.query("select pg_reload_conf()").unwrap();
        postgres.wait_for(&format!("select 1 from pg_stat_activity where backend_type = 'io worker' having count(*) = {workers}")).unwrap();
        postgres.repeat("\\set key random(0, 4999)\nselect sum(abalance) from pgbench_accounts where aid % 5000 = :key", clients)
    };
    diagnose_as("pg-scans-one-io-worker", &postgres, with(1, "-c4")).leads_with("pg-io-workers");
    diagnose(&postgres, with(1, "-c2")).leads_with("pg-io-workers");
    diagnose_as("pg-scans-many-io-workers", &postgres, with(32, "-c1")).lacks("pg-io-workers");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn commits_that_wait_for_a_missing_standby_are_named() {
    let postgres =
        server(&[LARGE_BUFFERS, "synchronous_standby_names=gone", "synchronous_commit=local"]);
    postgres.query("alter database postgres set synchronous_commit = on").unwrap();
    diagnose_as("pg-writes-missing-standby", &postgres, postgres.load("-N -c4"))
        .leads_with("pg-sync-replication");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn sessions_behind_a_table_lock_are_named() {
    let postgres = server(&[LARGE_BUFFERS, "work_mem=64MB", QUERY_IDS]);
    diagnose_as("pg-reads-paced", &postgres, postgres.load("-S -c20 --rate=1000")).is_healthy();
    let load = postgres.load("-S -c20 --rate=1000");
    let _holder = crate::postgres::session(&postgres, "begin; lock table pgbench_accounts;");
    postgres.wait_for("select 1 from pg_locks where not granted having count(*) = 20").unwrap();
    diagnose_as("pg-reads-locked-out", &postgres, load)
        .leads_with("blocker")
        .has("lock-contention");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_backend_beside_a_cpu_hog_waits_for_the_cpu_and_not_for_its_locks() {
    let postgres = Postgres::start(1, &[]).unwrap();
    let pin = |cpus, pid: &str| {
        stdout(&mut shell("", &format!("taskset --all-tasks --pid {cpus} {pid}")))
    };
    pin(2, &postgres.pid().to_string());
    let load = postgres.load("-N -M prepared -c4").unwrap();
    let backend = postgres.busy_backend().unwrap();
    pin(2, &load.id().to_string());
    pin(1, &backend);
    stdout(&mut shell("", &format!("chrt --batch --pid 0 {backend}")));
    let diagnose = || Tracing::with(&format!("diagnose -d 2 -p {backend}")).report();
    diagnose().lacks("runqueue-delay");
    let _hogs =
        [(); 2].map(|()| Owned::spawn(&mut shell("taskset 1", "while :; do :; done")).unwrap());
    diagnose().leads_with("cpu-neighbours").has("runqueue-delay").lacks("lock-contention");
}
