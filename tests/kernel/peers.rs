//! Tests that trace real programs (tar and PostgreSQL), and compare the syscall counts with what
//! strace or the program itself reports.

use std::{collections::BTreeMap, fs, process::Stdio};

use profiler_tests::{postgres::Postgres, process::Owned};

use crate::harness::*;

#[test]
#[ignore = "cargo xtask test: host, guests"]
fn counts_and_errors_equal_those_of_strace() {
    let folder = tempfile::tempdir().unwrap();
    for index in 0..200 {
        fs::write(folder.path().join(format!("file-{index}")), vec![b'x'; index * 100]).unwrap();
    }
    let tar = format!("tar --create --file /dev/zero --directory {} .", folder.path().display());
    let ours = Report::parse(&stdout(&mut shell(
        "",
        &format!(r#"exec "$PROFILER" syscalls --json -- {tar}"#),
    )))
    .exact();
    let mut ours: BTreeMap<_, _> = ours
        .rows()
        .map(|row| (row["name"].as_str().unwrap(), [&row["count"], &row["errors"]].map(number)))
        .collect();
    // strace counts a call only when it returns, so it does not count `exit_group`.
    assert_eq!(ours.remove("exit_group"), Some([1, 0]));

    let summary =
        stderr(&shell("", &format!("exec strace -c -U name,calls,errors {tar}")).output().unwrap());
    let rows = summary.lines().skip(2).take_while(|line| !line.starts_with('-'));
    let theirs: BTreeMap<_, _> = rows
        .map(|row| {
            let cells: Vec<_> = row.split_whitespace().collect();
            (
                cells[0],
                [1, 2]
                    .map(|column| cells.get(column).map_or(0, |cell| cell.parse::<u64>().unwrap())),
            )
        })
        .collect();
    assert!(theirs["read"][0] > 200, "{summary}");
    assert_eq!(ours, theirs);
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_postgresql_backend_syncs_its_wal_once_per_transaction() {
    let postgres = Postgres::start(1, &["autovacuum=off", "wal_writer_delay=10s"]).unwrap();
    let tracing = Tracing::start(&format!("-p {}", postgres.pid()));
    stdout(postgres.program("pgbench").args([
        "--no-vacuum",
        "--skip-some-updates",
        "--transactions=300",
    ]));
    let report = tracing.stop().exact();
    let syncs = report
        .rows()
        .filter(|row| row["name"] == "fdatasync")
        .map(|row| number(&row["count"]))
        .max();
    // A few of the 300 commits can be synced by PostgreSQL's WAL writer before the backend gets to them.
    assert!(matches!(syncs, Some(295..=300)), "{syncs:?}");
    assert!(report.processes().iter().all(|process| process["name"] == "postgres"));

    let _load =
        Owned::spawn(postgres.program("pgbench").args(["-nS", "-T", "600"]).stdout(Stdio::null()))
            .unwrap();
    let backend = postgres.busy_backend().unwrap();
    let tracing = Tracing::start(&format!("-p {backend}"));
    // Wait until the PostgreSQL backend has run over 100 queries during the capture. The server's count
    // of index scans lags behind, so only the difference between two readings taken after the start is
    // reliable.
    let scans = "select idx_scan from pg_stat_user_tables where relname = 'pgbench_accounts'";
    let mut seen: u64 = postgres.query(scans).unwrap().parse().unwrap();
    for more in [1, 102] {
        seen = postgres
            .wait_for(&format!("{scans} and idx_scan >= {}", seen + more))
            .unwrap()
            .parse()
            .unwrap();
    }
    let report = tracing.stop().exact();
    let queries = report.sum("recvfrom", "count") - report.sum("recvfrom", "errors");
    assert!(queries > 100 && queries.abs_diff(report.sum("sendto", "count")) <= 2, "{}", report.0);
}
