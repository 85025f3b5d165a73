//! Finds a disk that takes long to make writes durable.

use super::lock_contention;
use crate::{
    explain::{
        CommitLog, Facts, Found, Level, Need, Rule,
        facts::{mean_ns, own_ns, reaches, syscalls},
    },
    model::{Names, Row, collector, families::SPINLOCKS},
    query::disks::SyncSplit,
    words::{self, duration},
};

pub const RULE: Rule = Rule {
    id: "slow-sync",
    title: "The disk is slow to make writes durable",
    level: Level::Work,
    is_fault: true,
    needs: &[Need::collector(collector::SYSCALLS)],
    settings: &["mount."],
    explained_by: &[],
    check,
};

/// A median sync of this length is slower than any healthy solid-state or network disk.
const SLOW_NS: u64 = 5_000_000;
/// Unfinished syncs that have run this long on average are hung.
const HUNG_NS: u64 = 1_000_000_000;
/// The time after which a sync counts as hung when tracing ran in short windows, which cut most syncs
/// off. It is half of the shortest window.
const HUNG_IN_WINDOWS_NS: u64 = 50_000_000;

pub const SYNCS: [&str; 3] = ["fsync", "fdatasync", "msync"];
const WRITES: [&str; 5] = ["write", "writev", "pwrite64", "pwritev", "pwritev2"];

/// The syscalls by which some processes make data durable.
struct Candidate {
    names: Names,
    /// What the diagnosis calls these syscalls in its evidence: "syncs" or "writes".
    what: &'static str,
    row: Row,
}

fn candidates(facts: &Facts) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for (names, processes) in facts.threads.by_name() {
        let CommitLog { syncs, writes } = match facts.server_of(&names) {
            Some(server) => server.commit_log(&processes),
            None => CommitLog {
                syncs: syscalls(&processes, &SYNCS),
                writes: syscalls(&processes, &WRITES),
            },
        };
        candidates.push(Candidate { names: names.clone(), what: "syncs", row: syncs });
        // On a file that was opened with `O_DSYNC`, each write waits for the disk as a sync does.
        // Writers that take turns at a file's lock sleep in the same way, and wait for no disk.
        let on_locks_ns = processes.list(&SPINLOCKS).sum(|row| row.blocked_ns);
        if reaches(writes.uninterruptible_ns.saturating_sub(on_locks_ns), 50, own_ns(&writes)) {
            candidates.push(Candidate { names, what: "writes", row: writes });
        }
    }
    candidates
}

fn is_slow(row: &Row, facts: &Facts) -> bool {
    let is_usually_slow = row.latency.percentile(500) >= Some(SLOW_NS) && mean_ns(row) >= SLOW_NS;
    let is_cut_off = facts.profile.has_gaps() && row.unfinished.time_ns > row.latency.total_ns;
    let hung_ns = if is_cut_off { HUNG_IN_WINDOWS_NS } else { HUNG_NS };
    is_usually_slow || row.unfinished.time_ns / row.unfinished.count.max(1) >= hung_ns
}

/// The lock waits that a process causes by holding its locks while it syncs.
fn waits_behind_ns(names: &Names, facts: &Facts) -> u64 {
    match facts.server_of(names) {
        Some(server) => server.behind_commits_ns(&facts.threads),
        None => {
            let own =
                facts.locks.iter().filter(|lock| lock.process.as_ref() == Some(&names.process));
            own.map(|lock| lock.blocked_ns).sum()
        }
    }
}

/// A sentence on what the slow calls waited for, if that was measured.
fn causes(facts: &Facts, names: &Names, what: &str) -> String {
    let processes = facts
        .threads
        .owned_by(|other| (&other.process, &other.role) == (&names.process, &names.role));
    match SyncSplit::of(&processes.named(if what == "writes" { &WRITES } else { &SYNCS })) {
        split if split.total_ns() == 0 => String::new(),
        split => format!(" They were blocked {}.{}", split.shares(), split.remark_on_runqueue()),
    }
}

fn check(facts: &Facts) -> Option<Found> {
    let mut slow = candidates(facts);
    slow.retain(|candidate| is_slow(&candidate.row, facts));
    let Candidate { names, what, row } = slow
        .iter()
        .max_by_key(|candidate| (!candidate.names.is_other(), own_ns(&candidate.row)))?;
    let syncing_ns: u64 = slow.iter().map(|candidate| own_ns(&candidate.row)).sum();
    // Syncs that take up little of the capture cannot account for the lock waits.
    let is_frequent = reaches(syncing_ns, 30, facts.profile.duration_ns);
    let behind_ns = if is_frequent { waits_behind_ns(names, facts) } else { 0 };
    let queue = if behind_ns == 0 {
        String::new()
    } else {
        format!(" The cost takes in {} of lock waits behind them.", duration(behind_ns))
    };
    let queue = causes(facts, names, what) + &queue;
    let unfinished_ns = row.unfinished.time_ns / row.unfinished.count.max(1);
    let own = facts.time().only(|piece| *piece.names == *names);
    let time = match facts.server_of(names) {
        Some(server) => facts.time().only(|piece| server.is_commit(piece)),
        None => {
            own.only(|piece| piece.is_in_call(if *what == "writes" { &WRITES } else { &SYNCS }))
        }
    };
    let behind = own.only(|piece| is_frequent && lock_contention::is_lock_wait(facts, piece));
    let file = time
        .top(|piece| Some(facts.labels.stable_object(piece.object()?)))
        .map(|(file, _)| format!(" to {file}"));
    let typical_ns = row.latency.percentile(500).unwrap_or(unfinished_ns);
    reaches(syncing_ns + behind_ns, 10, facts.busy_ns).then(|| Found {
        cost_ns: syncing_ns + behind_ns,
        verdict: format!(
            "The disk is slow: {what}{} take {} each.",
            file.unwrap_or_default(),
            duration(typical_ns)
        ),
        evidence: match row.latency.percentile(500) {
            Some(median_ns) => format!(
                "{} {what} a second in {}, with a median of {} and a longest of {}.{queue}",
                facts.rate(row.latency.count()),
                words::processes(names),
                duration(median_ns),
                duration(row.latency.max_ns.max(unfinished_ns))
            ),
            None => format!(
                "No {what} in {} both began and ended in the capture. They took {} or more on average.{queue}",
                words::processes(names),
                duration(unfinished_ns)
            ),
        },
        advice: "Check the device with `profiler disk` or `iostat -x`: a limit on IOPS, a lost write cache, or other traffic. Put the log on a \
                 faster device, and commit more at a time. Never turn fsync off: a crash would corrupt the data.".to_owned(),
        ..Found::claiming(facts, &time.and(&behind))
    })
}
