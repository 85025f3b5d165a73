//! Tests of sampling a PostgreSQL server whose memory is unusual: in huge pages, or swapped out to a device that
//! does not answer. They change the machine's settings, and so run only in a guest.

use std::{fs::File, io::Write, os::unix::process::CommandExt, process::Command};

use profiler_tests::{
    postgres::{self, Postgres},
    process::{Gated, Owned},
};
use serde_json::Value;

use crate::{
    guest::{self, AtEnd, Setting},
    harness::*,
    holders::{check, sample_until},
    postgres_sessions::{block, pid_of},
};

/// Starts a small server in the cgroup `server`. A guest's disks are read-only, so the server's folder is in
/// memory until the guard is dropped.
fn start(setting: &str) -> (AtEnd, Postgres) {
    guest::require_guest();
    let script = "mount -t tmpfs tmpfs /var/tmp
        cd /sys/fs/cgroup; echo +memory >cgroup.subtree_control; mkdir -p server";
    stdout(&mut shell("", script));
    let unmount = AtEnd("umount --lazy /var/tmp");
    let members = File::create("/sys/fs/cgroup/server/cgroup.procs").unwrap();
    let spawn = |server: &mut Command| {
        // SAFETY: the closure runs between fork and exec, where it only writes to an open file.
        Owned::spawn(unsafe { server.pre_exec(move || (&members).write_all(b"0")) })
    };
    let settings = ["shared_buffers=16MB", "autovacuum=off", setting];
    (unmount, Postgres::start_by(spawn, postgres::programs().unwrap(), 1, &settings).unwrap())
}

/// The roots that hold a database lock, each with its waiters.
fn lock_holders(report: &Value) -> Vec<(u64, Vec<u64>)> {
    let roots = report["blockers"].as_array().unwrap().iter();
    let waiters = |root: &Value| root["waiters"].as_array().unwrap().iter().map(number).collect();
    roots
        .filter(|root| root["objects"][0]["kind"] == "database_lock")
        .map(|root| (number(&root["pid"]), waiters(root)))
        .collect()
}

#[test]
#[ignore = "cargo xtask test --full: guests"]
fn the_holder_is_named_in_a_server_with_huge_pages() {
    let _pages = Setting::change("/proc/sys/vm/nr_hugepages", "32");
    let (_folder, postgres) = start("huge_pages=on");
    let _sessions = block(&postgres);
    let expected = [(pid_of(&postgres, "holder"), vec![pid_of(&postgres, "waiter")])];
    sample_until(&format!("-p {}", postgres.pid()), |report, _| {
        check(lock_holders(report) == expected, || report["blockers"].to_string())
    });
}

#[test]
#[ignore = "cargo xtask test --full: guests"]
fn a_server_whose_swap_device_hangs_delays_no_other_samples_and_is_read_once_it_answers() {
    guest::load_modules("dm_mod");
    let _swap = AtEnd("swapoff /dev/dm-0; dmsetup --noudevsync remove swap");
    let script = r#"size=$(blockdev --getsz /dev/ram1)
        for n in $(seq 15); do echo "$(((n - 1) * size)) $size linear /dev/ram$n 0"; done |
            dmsetup --noudevsync create swap
        mkswap /dev/dm-0; swapon /dev/dm-0"#;
    let healthy = Gated::start(&mut workload("compat-write")).unwrap();
    stdout(&mut shell("", script));
    let (_folder, postgres) = start("huge_pages=off");
    let _sessions = block(&postgres);
    let expected = [(pid_of(&postgres, "holder"), vec![pid_of(&postgres, "waiter")])];

    // Only the server's own pages are swapped out, because this test must not hang with it.
    let script = "for _ in 1 2 3; do echo 1G >/sys/fs/cgroup/server/memory.reclaim || true; done
        dmsetup --noudevsync suspend swap; cat /sys/fs/cgroup/server/memory.swap.current";
    let mut suspension = Some(AtEnd("dmsetup --noudevsync resume swap"));
    let swapped_bytes: u64 = stdout(&mut shell("", script)).trim().parse().unwrap();
    assert!(swapped_bytes > 10 << 20, "the server was not swapped out");
    let targets = format!("-p {},{} --by session", postgres.pid(), healthy.pid());
    let is_late = |report: &Value| report.to_string().contains("could not be read in time");
    let is_undelayed = |report: &Value| {
        let mut waits = report["waits"].as_array().unwrap().iter();
        let own = waits.find(|wait| wait["labels"]["session_pid"] == healthy.process.id());
        own.is_some_and(|wait| wait["total_ns"] == report["sampling"]["covered_ns"])
            && report["sampling"]["frequency_hz"].as_f64() > Some(5.0)
    };
    // The first profiler must start and exit during the hang, and the second must recover from it.
    sample_until(&targets, |report, _| {
        assert_eq!(lock_holders(report), []);
        check(is_late(report) && is_undelayed(report), || report.to_string())
    });
    sample_until(&targets, |report, _| {
        suspension.take_if(|_| is_late(report));
        check(lock_holders(report) == expected, || report.to_string())
    });
}
