//! Checks the objects and the holders that `profiler waits` names, against workloads that say who holds what.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use profiler_tests::{
    postgres::Postgres,
    process::{Gated, Owned},
};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    guest,
    harness::{WORKLOAD, number, profiler, wait_until},
    postgres::session,
};

/// Each waiter of the `holders` workload, with its object's kind, a part of its name and its holder's state.
const WAITS: [(&str, &str, &str, &str); 15] = [
    ("pipe", "pipe", "", "stopped"),
    ("fifo", "pipe", "/fifo", "stopped"),
    ("unix", "socket", "unix ", "stopped"),
    ("tcp", "socket", "tcp 127.0.0.1:", "stopped"),
    ("tcp6-poll", "socket", "tcp [::1]:", "stopped"),
    ("unix-request", "socket", "unix ", "stopped"),
    ("unaccepted-request", "socket", "tcp 127.0.0.1:", "stopped"),
    ("flock", "file_lock", "/whole", "asleep"),
    ("inherited", "file_lock", "/inherited", "asleep"),
    ("posix", "file_lock", "/ranges", "asleep"),
    ("ofd", "file_lock", "/ranges", "asleep"),
    ("mutex", "futex", "holders::NAMED_MUTEX", "asleep"),
    ("child", "child", "", "stopped"),
    ("vfork", "child", "", "asleep"),
    ("chain", "futex", "0x", "stopped"),
];
/// The threads of that workload that wait for work, and so behind nobody.
const IDLE: [&str; 4] = ["condition", "idle-reader", "idle-parent", "supervisor"];
/// Its other threads that are sampled.
const OTHERS: [&str; 5] =
    ["deadlock-first", "deadlock-second", "flooding-first", "flooding-second", "terminal"];

/// A running workload, and the thread that has each role in it.
struct Scene {
    workload: Gated,
    tids: BTreeMap<String, u64>,
    _folder: TempDir,
}

impl Scene {
    /// Starts a workload under `unshare` with some options, and waits for this many threads to announce themselves.
    fn start(options: &str, arguments: &str, roles: usize) -> Self {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new("unshare"));
        command.args(options.split_whitespace()).arg(WORKLOAD).args(arguments.split(' '));
        let mut workload = Gated::start(command.current_dir(folder.path())).unwrap();
        let mut role = || {
            let line = workload.read_line().unwrap();
            let (role, tid) = line.split_once(' ').unwrap();
            (role.to_owned(), tid.parse().unwrap())
        };
        Self { tids: (0..roles).map(|_| role()).collect(), workload, _folder: folder }
    }

    fn with_every_wait(options: &str) -> Self {
        // The chain has two more links, and the idle reader has a stopped peer.
        let roles = 2 * WAITS.len() + IDLE.len() + OTHERS.len() + 3;
        Self::start(options, &format!("holders {}", u8::from(!options.is_empty())), roles)
    }

    fn status(&self, role: &str, field: &str) -> Vec<String> {
        status(format!("/proc/{}", self.tids[role]), field)
    }

    fn pid(&self, role: &str) -> String {
        self.status(role, "Tgid:").remove(0)
    }

    /// The blockers that a role waits behind, each with the nodes of its tree from the root's waiter to that role.
    fn chains<'a>(&self, report: &'a Value, role: &str) -> Vec<(&'a Value, Vec<&'a Value>)> {
        let blockers = report["blockers"].as_array().unwrap().iter();
        let blockers = blockers.filter(|root| root["objects"][0]["kind"] != "cpu");
        blockers.filter_map(|root| Some((root, path(root, self.tids[role])?))).collect()
    }

    fn expect(&self, report: &Value, (role, kind, name, state): (&str, &str, &str, &str)) -> Check {
        let chains = self.chains(report, role);
        let [(root, path)] = &chains[..] else {
            return Err(format!("{role} is behind {chains:?}"));
        };
        let (wants, holder) = (&path.last().unwrap()["wants"], format!("{role}-holder"));
        let inner_pid = self.status(&holder, "NStgid:").get(1).map(|pid| pid.parse().unwrap());
        let is_right = root["tid"] == self.tids[&holder]
            && (root["inner_pid"].as_u64(), &root["thread_state"]) == (inner_pid, &state.into())
            && (wants["kind"] == kind && root["end"] == "root")
            && wants["name"].as_str().is_some_and(|found| found.contains(name));
        check(is_right, || format!("{role} is behind {root}"))
    }
}

/// The words after a field's name in the `status` file of a folder in `/proc`.
fn status(folder: impl AsRef<Path>, field: &str) -> Vec<String> {
    let text = fs::read_to_string(folder.as_ref().join("status")).unwrap_or_default();
    let rest = text.lines().find_map(|line| line.strip_prefix(field)).unwrap_or_default();
    rest.split_whitespace().map(str::to_owned).collect()
}

/// The nodes of a blocking tree that lead to a thread.
fn path(node: &Value, tid: u64) -> Option<Vec<&Value>> {
    node["tree"].as_array()?.iter().find_map(|waiter| match waiter["tid"] == tid {
        true => Some(vec![waiter]),
        false => Some([vec![waiter], path(waiter, tid)?].concat()),
    })
}

/// The objects that a process waited on.
fn objects<'a>(report: &'a Value, pid: &str) -> impl Iterator<Item = &'a Value> {
    let pid: u64 = pid.parse().unwrap();
    let processes =
        report["processes"].as_array().unwrap().iter().filter(move |it| it["pid"] == pid);
    processes.flat_map(|process| process["objects"].as_array().unwrap())
}

/// What a report does not show yet, if anything.
type Check = Result<(), String>;

pub fn check(is_right: bool, what: impl FnOnce() -> String) -> Check {
    if is_right { Ok(()) } else { Err(what()) }
}

/// Samples some targets until one interval's report passes a check, which also gets the profiler's PID. The
/// profiler must then exit when it is told to.
pub fn sample_until(targets: &str, mut passes: impl FnMut(&Value, u32) -> Check) {
    let mut command = profiler(&format!("waits --json -i 500ms {targets}"));
    let mut sampler = Owned::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null())).unwrap();
    let (mut lines, start) =
        (BufReader::new(sampler.stdout.take().unwrap()).lines(), Instant::now());
    loop {
        let report: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        match report.get("blockers").map(|_| passes(&report, sampler.id())) {
            Some(Ok(())) => break,
            failed => assert!(start.elapsed() < Duration::from_secs(60), "{failed:?}"),
        }
    }
    sampler.signal(Signal::SIGINT).unwrap();
    lines.for_each(drop);
    assert!(sampler.wait().unwrap().success());
}

fn every_holder_is_named(scene: &Scene) {
    let roles = WAITS.iter().map(|wait| wait.0).chain(IDLE).chain(OTHERS);
    let pids: Vec<_> = roles.map(|role| scene.pid(role)).collect();
    sample_until(&format!("-p {}", pids.join(",")), |report, _| {
        for role in IDLE {
            assert_eq!(scene.chains(report, role), [], "{role}");
        }
        let ends = |role| Vec::from_iter(scene.chains(report, role).iter().map(|it| &it.0["end"]));
        assert!(!ends("flooding-first").contains(&&"deadlock".into()));
        WAITS.into_iter().try_for_each(|wait| scene.expect(report, wait))?;

        let is_terminal = |it: &Value| it["kind"] == "file" && it["name"] == "/dev/ptmx";
        check(objects(report, &scene.pid("terminal")).any(is_terminal), || "no file".to_owned())?;

        let links = scene.chains(report, "chain").remove(0).1;
        let links: Vec<_> =
            links.iter().map(|it| (number(&it["tid"]), it["wants"]["kind"].as_str())).collect();
        let expected = [("chain-third", "pipe"), ("chain-second", "file_lock"), ("chain", "futex")];
        assert_eq!(links, expected.map(|(role, kind)| (scene.tids[role], Some(kind))));
        let request = &scene.chains(report, "unix-request")[0].0["objects"][0];
        assert_eq!(request["queued_bytes"], "request".len());

        for (role, end) in [
            ("deadlock-first", "deadlock"),
            ("deadlock-second", "deadlock"),
            ("flooding-first", "cut"),
        ] {
            check(ends(role) == [end], || format!("{role} is behind {:?}", ends(role)))?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "cargo xtask test: host"]
fn the_holder_of_every_kind_of_object_is_named_and_idle_threads_have_none() {
    every_holder_is_named(&Scene::with_every_wait(""));
}

#[test]
#[ignore = "cargo xtask test: host"]
fn holders_are_named_in_other_pid_network_and_mount_namespaces() {
    every_holder_is_named(&Scene::with_every_wait("--pid --net --mount --kill-child"));
}

/// The guests are too slow to look up all links of a chain at once.
#[test]
#[ignore = "cargo xtask test --full: guests"]
fn on_other_kernels_the_holders_of_objects_and_the_kinds_of_kernel_locks_are_named() {
    guest::load_modules("unix_diag tcp_diag");
    let (scene, writers) = (Scene::with_every_wait(""), Scene::start("", "hung-write", 2));
    let mut waits = WAITS.to_vec();
    waits.retain(|&(role, ..)| role != "chain");
    let (mut locks, writer) = (vec!["a file's position", "an inode's lock"], writers.pid("inode"));
    let pids = Vec::from_iter(waits.iter().map(|wait| scene.pid(wait.0)));
    sample_until(&format!("-p {writer},{}", pids.join(",")), |report, _| {
        waits.retain(|&wait| scene.expect(report, wait).is_err());
        let found = || objects(report, &writer).filter(|it| it["kind"] == "kernel_lock");
        locks.retain(|&lock| found().all(|it| it["name"] != lock));
        check(waits.is_empty() && locks.is_empty(), || {
            format!("no {waits:?} {locks:?} in {report}")
        })
    });
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_chain_leads_from_a_database_lock_to_the_client_of_its_holder() {
    let postgres = Postgres::start(1, &[]).unwrap();
    let backend = |condition: &str| -> u64 {
        let sql = format!("select pid from pg_stat_activity where {condition}");
        postgres.wait_for(&sql).unwrap().parse().unwrap()
    };
    let endless = "copy (select repeat('x', 9999), generate_series(1, 2000000000)) to stdout;";
    let stopped = session(&postgres, &format!("select pg_advisory_lock(1); {endless}"));
    let writer = backend("query like 'copy%'");
    stopped.signal(Signal::SIGSTOP).unwrap();
    let silent = session(&postgres, "select pg_advisory_lock(2), 'silent';");
    let idler = backend("state = 'idle' and query like '%silent%'");
    let waiters = [1, 2].map(|lock| {
        let client = session(&postgres, &format!("select pg_advisory_lock_shared({lock});"));
        (client, backend(&format!("query like '%shared({lock})%' and wait_event = 'advisory'")))
    });

    sample_until(&format!("-p {}", postgres.pid()), |report, _| {
        let root = |pid: u64| {
            let found =
                report["blockers"].as_array().unwrap().iter().find(|root| root["pid"] == pid);
            found.ok_or_else(|| format!("{pid} is not among {}", report["blockers"]))
        };
        let (reader, session) = (root(stopped.id().into())?, root(idler)?);
        let links =
            path(reader, waiters[0].1).ok_or_else(|| format!("no waiter behind {reader}"))?;
        assert_eq!((&reader["state"], number(&links[0]["pid"])), (&"stopped".into(), writer));
        assert_eq!(
            [&links[0]["wants"]["kind"], &links[1]["wants"]["kind"]],
            ["socket", "database_lock"]
        );
        let is_named = session["end"] == "awaits_client"
            && session["session"]["client_process"]["pid"] == silent.id()
            && path(session, waiters[1].1).is_some();
        check(is_named, || format!("no client in {session}"))
    });
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_process_whose_memory_hangs_delays_neither_other_samples_nor_the_exit() {
    let (mut hung, healthy) =
        (Scene::start("--mount", "hung-memory", 4), Scene::with_every_wait(""));
    hung.workload.go().unwrap();
    wait_until("the writer queues for the lock", || hung.status("hung-writer", "State:")[0] == "D");

    let (hung_pid, reader) = (hung.pid("hung-writer"), hung.pid("hung-reader"));
    sample_until(
        &format!("-p {hung_pid},{reader},{}", healthy.pid("mutex")),
        |report, profiler| {
            assert_eq!(hung.chains(report, "hung-mutex"), []);
            let threads = fs::read_dir(format!("/proc/{profiler}/task")).unwrap().flatten();
            let is_hung =
                |thread: fs::DirEntry| status(thread.path(), "State:").contains(&"D".to_owned());
            check(threads.into_iter().any(is_hung), || "no lookup hangs".to_owned())?;
            let unknown = report["sampling"]["unknown"].to_string();
            check(unknown.contains("did not finish in time"), || unknown.clone())?;
            check(objects(report, &hung_pid).any(|it| it["mode"] == "fault"), || {
                "no fault".to_owned()
            })?;
            let is_for_lock = |it: &Value| it["kind"] == "kernel_lock" && it["name"] == "mmap_lock";
            check(objects(report, &hung_pid).any(is_for_lock), || {
                format!("no mmap_lock in {report}")
            })?;
            let is_file = |it: &Value| {
                it["name"].as_str().unwrap().ends_with("/file") && it["mode"] == "read"
            };
            check(objects(report, &reader).any(is_file), || format!("no file in {report}"))?;
            healthy.expect(report, WAITS.into_iter().find(|wait| wait.0 == "mutex").unwrap())
        },
    );
    assert_eq!(hung.status("hung-writer", "State:")[0], "D");
}
