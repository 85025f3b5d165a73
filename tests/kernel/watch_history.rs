//! Tests of the history, the folder of recordings that `profiler watch` keeps: reading and
//! comparing spans of time from it, deleting old recordings, and surviving a kill or a full disk.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use profiler_tests::watch::get;

use crate::{
    graph::Folder,
    harness::*,
    watch::{FREQUENT_WINDOWS, history, watch},
};

#[test]
#[ignore = "cargo xtask test --full: host"]
fn spans_of_history_can_be_reported_and_compared_and_a_kill_loses_only_the_open_recording() {
    let mut paced = gated("paced 20000");
    let mut watch = watch(&format!("{FREQUENT_WINDOWS} -i 1 -p {}", paced.pid()));
    let started = Instant::now();
    let second = failure(profiler(&format!("watch -p {} --dir", paced.pid())).arg(watch.history()));
    assert!(second.contains("another `profiler watch` is writing"), "{second}");
    let now = || stdout(&mut shell("TZ=XYZ-5:30", "date +%T")).trim().to_owned();
    thread::sleep(Duration::from_secs(3));
    let before_calls = now();
    thread::sleep(Duration::from_secs(1));
    let calls_started = Instant::now();
    paced.go().unwrap();
    thread::sleep(Duration::from_secs(4));
    wait_until("the calls are saved", || history(&watch).marks() > 0);
    watch.process.kill().unwrap();
    let watched = started.elapsed();
    watch.process.wait().unwrap();
    // Killing `watch` loses the recording that was still open. A recording is closed only between periods
    // of tracing, so the lost one can hold up to two seconds.
    let lost = watched.saturating_sub(Duration::from_nanos(history(&watch).duration_ns()));
    assert!(lost < Duration::from_secs(3), "{lost:?}");

    let folder = Folder::new();
    let run = |arguments: &str| {
        folder.script(
            "TZ=XYZ-5:30",
            &format!(
                r#""$PROFILER" 2>&1 {arguments} --dir {} || echo "status $?""#,
                watch.history().display()
            ),
        )
    };
    let marks =
        |span: &str| Report::parse(&run(&format!("2>/dev/null report --json {span}"))).marks();
    assert_eq!(marks(&format!("--until {before_calls}")), 0);
    assert!(marks(&format!("--since {}s", calls_started.elapsed().as_secs())) > 0);
    let tables = run("report --since 1h");
    assert!(
        [
            "Reading the history from",
            "traced out of",
            "getppid",
            "The whole machine in",
            "not scaled up"
        ]
        .iter()
        .all(|text| tables.contains(text)),
        "{tables}"
    );
    let diff = run(&format!("diff ..{before_calls} {before_calls}.. -o d.html -o d.svg"));
    assert!(
        diff.split("Less time").next().unwrap().contains("workload: getppid")
            && !diff.contains("status"),
        "{diff}"
    );
    let nothing = run("report --since 2020-01-01 --until 2020-01-02");
    assert!(
        nothing.contains("the history runs from") && nothing.ends_with("status 1\n"),
        "{nothing}"
    );

    // A new `watch` daemon must start despite a damaged file in its folder of recordings, and `report`
    // must skip that file.
    std::fs::write(watch.history().join("watch-20990101T000000.000Z-60s.kprof"), "").unwrap();
    run(&format!("watch --listen off -d 0.2 -p {}", paced.pid()));
    assert!(run("report --since 2s --show time").contains("it is empty; it is left out"));
}

#[test]
#[ignore = "cargo xtask test: host"]
fn nothing_is_lost_to_a_disk_that_is_full_for_a_while() {
    let (folder, idle) = (Folder::new(), gated("calls 1"));
    let script = format!(
        r#"mkdir h; mount -t tmpfs -o size=1m none h; cat /dev/zero >h/fill 2>/dev/null || true
        "$PROFILER" watch --dir h --listen 0 -i 1 -d 60 -p {} 2>log >/dev/null & until [ -e go ]; do sleep 0.1; kill -0 $!; done
        rm h/fill; until grep -q again log; do sleep 0.1; kill -0 $!; done; kill $!; wait $!; "$PROFILER" report --dir h --json"#,
        idle.pid()
    );
    thread::scope(|scope| {
        let running = scope.spawn(|| folder.script("unshare --mount", &script));
        let log = || std::fs::read_to_string(folder.0.path().join("log")).unwrap_or_default();
        wait_until("the disk is found full", || log().contains("No space left"));
        thread::sleep(Duration::from_secs(3));
        let health =
            get(log().split("http://").nth(1).unwrap().split('/').next().unwrap(), "/healthz")
                .unwrap();
        folder.script("", "touch go");
        assert!(health.0 == 503 && health.1.contains("No space left"), "{health:?}");
        assert!(Report::parse(&running.join().unwrap()).duration_ns() > 3_000_000_000);
    });
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_recording_past_the_limit_of_file_size_is_lost_and_does_not_hold_up_the_next() {
    let script = r#"touch log; (ulimit -f 1; "$PROFILER" watch --dir h --listen off -i 1 -d 60 -- sh -c '
        until [ $(grep -c "is lost" log) -ge 2 ]; do sleep 0.1; done' || echo "status $?") 2>&1 | tee log"#;
    let log = Folder::new().script("", script);
    let lost: BTreeSet<_> = log
        .lines()
        .filter_map(|line| line.split_once("File too large")?.1.strip_suffix("is lost"))
        .collect();
    assert!(lost.len() >= 2 && log.ends_with("status 1\n"), "{log}");
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_max_age_with_no_unit_deletes_nothing_at_start_up_and_deletions_are_logged() {
    let folder = Folder::new();
    let old_ones = r#"mkdir h; "$PROFILER" record -o a.kprof -- true
        for day in 1 2 3; do cp a.kprof h/watch-2020010${day}T000000.000Z-60s.kprof; done"#;
    folder.script("", old_ones);
    let start = |options: &str| {
        let watch = format!(r#""$PROFILER" watch --dir h --listen off {options} -- true 2>&1"#);
        (folder.script("", &watch), folder.script("", "ls h").matches("watch-2020").count())
    };

    let (log, kept) = start("--max-age 30");
    assert!(kept == 3 && log.contains("30d") && !log.contains("Deleted"), "{kept} kept: {log}");
    let (log, kept) = start("--max-age 30s");
    assert!(
        kept == 0 && log.contains("Deleted ") && log.contains("2020-01-01"),
        "{kept} kept: {log}"
    );
}
