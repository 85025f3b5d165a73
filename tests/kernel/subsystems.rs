//! Tests of what the collectors of disks, kernel locks and TCP have in common: their place in other commands, in
//! recordings and in `diff`, and what happens on a kernel that lacks them.

use profiler_tests::loop_device::LoopDevice;

use crate::{
    disk::gated_script,
    graph::Folder,
    harness::*,
    obstacles::with_renamed_types,
    watch::{FREQUENT_WINDOWS, history, watch},
};

const COLLECTORS: [&str; 4] = ["disk", "sync_waits", "locks", "net"];

#[test]
#[ignore = "cargo xtask test: host"]
fn they_run_in_record_and_diagnose_and_in_no_command_that_had_no_use_for_them() {
    let folder = Folder::new();
    for (command, status) in [
        ("record", "active".into()),
        ("diagnose", "active".into()),
        ("time", serde_json::Value::Null),
    ] {
        let report =
            Report::parse(&folder.script("", &format!(r#""$PROFILER" {command} --json -- true"#)));
        for collector in COLLECTORS {
            assert_eq!(
                report.0["collectors"][collector]["status"], status,
                "{collector} in {command}"
            );
        }
        assert!(report.0["collectors"]["funcs"].is_null());
    }
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_kernel_that_lacks_them_fails_only_their_own_commands() {
    let renames = [
        ("btf_trace_block_rq_issue", "btf_trace_block_rq_ISSUE"),
        ("btf_trace_contention_begin", "btf_trace_contention_BEGIN"),
        ("srtt_us", "srtt_US"),
    ];
    let lacking =
        |arguments: &str| with_renamed_types(&renames, &format!(r#"exec "$PROFILER" {arguments}"#));
    assert_eq!(
        lacking("check").output().unwrap().status,
        profiler("check").output().unwrap().status
    );
    let report = Report::parse(&stdout(&mut lacking(r#"diagnose --json -- "$WORKLOAD" calls 10"#)));
    assert_eq!(report.marks(), 10);
    for (collector, missing) in
        [("disk", "block_rq_issue"), ("locks", "contention_begin"), ("net", "srtt_us")]
    {
        assert!(
            report.0["collectors"][collector]["reason"].as_str().unwrap().contains(missing),
            "{}",
            report.0["collectors"]
        );
        assert!(failure(&mut lacking(&format!("{collector} -- true"))).contains(missing));
    }
}

#[test]
#[ignore = "cargo xtask test: host"]
fn recordings_keep_them_diff_compares_them_and_redaction_hides_their_names() {
    let (disk, folder) = (LoopDevice::new(64).unwrap(), Folder::new());
    for (name, count) in [("old", 2), ("new", 40)] {
        let script = format!(
            r#"ip link set lo up; ip address add 10.9.8.7/32 dev lo
            mkfs.ext4 -qF {0}; mkdir -p secret; mount {0} secret; export FILE=secret/log SERVER=10.9.8.7
            "$WORKLOAD" tcp-echo >server & trap "kill $!" EXIT; until [ -s server ]; do sleep 0.01; done
            "$PROFILER" record -o {name}.kprof -o {name}.json -- sh -c \
                '"$WORKLOAD" syncs {count}; "$WORKLOAD" held-mutex {count} 5; echo | "$WORKLOAD" tcp-ask {count} 1'; rm server"#,
            disk.path().display()
        );
        folder.script("unshare --mount --net", &script);
    }
    let run = |arguments: &str| folder.script("", &format!(r#""$PROFILER" {arguments}"#));
    let live = Report::parse(&folder.read("new.json"));
    assert_eq!(Report::parse(&run("report --json new.kprof")).0, live.0);

    let diff = Report::parse(&run("diff --json --work 1,1 old.kprof new.kprof"));
    let text = run("report new.kprof --show disk,locks,net");
    for (list, name) in [
        ("disk_requests", &*disk.name),
        ("sync_waits", "fdatasync"),
        ("kernel_locks", "n_tty_read"),
        ("connections", "10.9.8.7"),
    ] {
        let has_grown = |it: &serde_json::Value| {
            it["name"].as_str().unwrap().contains(name)
                && it["new"]["count"].as_f64() > it["old"]["count"].as_f64()
        };
        assert!(
            diff.0["diff"][list].as_array().unwrap().iter().any(has_grown),
            "{list}: {}",
            diff.0["diff"]
        );
        assert!(text.contains(name), "{text}");
    }

    run("report new.kprof --redact -o hidden.kprof");
    let hidden = run("report --json hidden.kprof");
    for secret in ["10.9.8.7", "secret", "holder\""] {
        let rows =
            |report: &Report| report.0["processes"].to_string() + &report.0["devices"].to_string();
        assert!(
            rows(&live).contains(secret) && !rows(&Report::parse(&hidden)).contains(secret),
            "{secret} in {hidden}"
        );
    }
    assert_eq!(Report::parse(&hidden).total_where("connections", &[], "/sent_bytes"), 40 * 200);
}

#[test]
#[ignore = "cargo xtask test: host"]
fn the_windows_of_watch_have_them_in_metrics_and_in_the_history() {
    let disk = LoopDevice::new(64).unwrap();
    let script = format!(
        r#"ip link set lo up; export SERVER=127.0.0.1; "$WORKLOAD" tcp-echo >/dev/null &
        "$WORKLOAD" held-mutex 1000000 5 &
        until echo | "$WORKLOAD" tcp-ask 1 1 >/dev/null 2>&1; do :; done
        while sleep 0.01; do dd if={} of=/dev/null iflag=direct count=1 status=none; echo; done | "$WORKLOAD" tcp-ask 1 1 >/dev/null"#,
        disk.path().display()
    );
    let mut load = gated_script("unshare --net --pid --fork --kill-child --mount-proc", &script);
    load.go().unwrap();
    let mut watch = watch(&format!("{FREQUENT_WINDOWS} -p {}", load.pid()));
    let metrics = [
        "disk_read_duration_seconds_count",
        "kernel_lock_wait_duration_seconds_count",
        "tcp_round_trip_seconds_count",
    ];
    watch
        .scrape_until(|all| {
            metrics.iter().all(|name| all.sum(name, &[]) > 0.0)
                && all.sum("windows_total", &[]) >= 3.0
        })
        .unwrap();
    watch.stop().unwrap();
    let report = history(&watch);
    for list in ["disk_requests", "kernel_locks", "connections"] {
        assert!(report.total_where(list, &[], "/count") > 0, "{list}");
    }
    // A request or a wait that a window's end cut off is not taken for one of the next window.
    assert_eq!(report.lost("no_room"), 0);
    let longest_ns = report
        .named("kernel_locks", "in n_tty_read")
        .map(|row| row["max_ns"].as_u64())
        .max()
        .unwrap();
    assert!(longest_ns <= report.0["watch"]["covered_ns"].as_u64());
}
