//! Tests of conditions that a production server adds: hundreds of connections, a database in a
//! container, a second profiler at the same time, and the profiler being killed.

use std::{fs, process::Stdio, thread, time::Duration};

use nix::sys::signal::Signal;
use profiler_tests::{
    postgres::{self, Postgres},
    process::Owned,
};

use crate::{
    graph::Folder,
    harness::*,
    ledger::{assert_little_is_unaccounted, wall_ns},
};

#[test]
#[ignore = "cargo xtask test --full: host"]
fn five_hundred_connections_each_have_their_role_and_ledger() {
    let postgres = Postgres::start(1, &["max_connections=520"]).unwrap();
    let _load = postgres.load("-S -c500").unwrap();
    let working =
        "select 1 from pg_stat_activity where query like '%abalance FROM%' having count(*) > 500";
    postgres.wait_for(working).unwrap();
    thread::sleep(Duration::from_millis(200));
    let folder = Folder::new();
    let report = Report::parse(&stdout(
        &mut folder.command(&format!("--mode wall -d 3 -p {}", postgres.pid())),
    ));
    assert_little_is_unaccounted(&report);
    assert_eq!(report.backends().count(), 500);
    assert_near(
        "their time",
        report.backends().map(wall_ns).sum(),
        500 * report.duration_ns(),
        0.01,
    );
    assert!(
        ["map_full", "row_limit", "thread_state"]
            .iter()
            .all(|kind| report.0["lost"][kind].is_null()),
        "{}",
        report.0["lost"]
    );
    folder.graph().assert_share(&["client backend", ";PostgresMain;"], 0.9);
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_server_in_its_own_pid_and_mount_namespaces_gets_roles_and_symbols_from_outside() {
    // As in a container, the PostgreSQL server's executable is a copy on a mount that exists only in the
    // server's own namespace.
    let inside = format!(
        r#"mount -t tmpfs none /dev/shm; bin={}; cp $bin/postgres $bin/initdb $bin/pgbench .; mount -t tmpfs none $bin
        mv postgres initdb pgbench $bin; chown {NOBODY} .; as="setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups $bin"
        $as/initdb -N -U me db; $as/postgres -D db -k $PWD/db -h '' -c work_mem=7MB &
        export PGHOST=$PWD/db PGUSER=me PGDATABASE=postgres; until $as/pgbench -iq; do sleep 0.1; done
        $as/pgbench -nS -T 600 -P 1 2>progress"#,
        postgres::programs().unwrap().display()
    );
    let folder = Folder::new();
    let mut container =
        shell("unshare --pid --fork --kill-child --mount-proc --ipc --mount", &inside);
    let container =
        Owned::spawn(container.current_dir(&folder.0).stdout(Stdio::null()).stderr(Stdio::null()))
            .unwrap();
    wait_until("pgbench runs", || {
        fs::read_to_string(folder.0.path().join("progress")).is_ok_and(|text| text.contains("tps"))
    });
    let report = Report::parse(&stdout(
        &mut folder.command(&format!("--mode wall -d 1 -p {}", container.id())),
    ));
    assert_eq!(
        (report.backends().count(), report.0["settings"]["postgres.work_mem"].as_str()),
        (1, Some("7MB"))
    );
    let graph = folder.graph();
    assert!(
        graph.us(&["client backend", ";PostgresMain;"]) > graph.us(&["client backend"]) * 9 / 10
    );
}

#[test]
#[ignore = "cargo xtask test: host"]
fn two_profilers_at_once_each_count_everything() {
    let mut workload = gated("threads 4 100000");
    let captures = ["time", "syscalls"]
        .map(|command| Tracing::with(&format!("{command} -p {}", workload.pid())));
    workload.run().unwrap();
    assert_eq!(captures.map(|tracing| tracing.report().marks()), [400_000; 2]);
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_kill_at_any_moment_leaves_nothing_in_the_kernel() {
    let (folder, idle, mut objects) = (Folder::new(), gated("calls 1"), Vec::new());
    let exists = |(kind, id): &(&str, u64)| {
        shell("", &format!("bpftool {kind} show id {id}")).output().unwrap().status.success()
    };
    for step in 0..16 {
        // Alternate between `watch` and `record`. The last step must be a `record`, because it waits for
        // attached probes, and `watch` detaches most of them between its short periods of tracing.
        let command = ["watch --budget 100% --dir h --listen off", "record"][step % 2];
        let mut command = profiler(&format!("{command} -p {}", idle.pid()));
        let process = Owned::spawn(command.current_dir(&folder.0).stderr(Stdio::null())).unwrap();
        thread::sleep(Duration::from_millis(7 * (step * step) as u64));
        if step == 15 {
            wait_until("the profiler has attached its probes", || {
                !descriptor_values(process.id(), "link_id:").is_empty()
            });
        }
        process.signal(Signal::SIGSTOP).unwrap();
        let known = objects.len();
        for kind in ["prog", "map", "link"] {
            objects.extend(
                descriptor_values(process.id(), &format!("{kind}_id:"))
                    .into_iter()
                    .map(|id| (kind, id)),
            );
        }
        assert!(step < 15 || exists(&objects[known]));
    }
    assert!(
        ["prog", "map", "link"].iter().all(|kind| objects.iter().any(|object| object.0 == *kind))
    );
    objects.iter().for_each(|object| wait_until("the BPF object is freed", || !exists(object)));
}
