//! The `subsystems` part of the benchmark: the time that tracing adds to a block request, a wait for a kernel lock
//! and a TCP segment, compared with the other tracers that need no kprobes or fentry.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};
use profiler_tests::{loop_device::LoopDevice, process::Gated};

use super::{
    EQUAL_WITHIN, Target,
    tools::{Job, Tool},
};

/// One kind of event, and the labels of its two targets.
struct Event<'a> {
    name: &'static str,
    job: Job,
    workload: &'static str,
    peers: &'a [Tool],
    against_peer: &'static str,
    when_off: &'static str,
}

/// The best time of an event in nanoseconds, under each condition.
struct Times {
    alone: f64,
    /// Under `profiler waits`, which does not run the event's collector or trace anything else that the workload does.
    off: f64,
    /// While the profiler runs that collector for another process.
    bystander: f64,
    traced: f64,
    peers: Vec<f64>,
}

fn best_times(profiler: &Path, event: &Event, disk: &LoopDevice, rounds: u32) -> Result<Times> {
    let start = |name: &str| {
        Gated::start(
            Command::new(profiler.with_file_name("workload"))
                .args(name.split(' '))
                .env("FILE", disk.path()),
        )
    };
    let (mut workload, other) = (start(event.workload)?, start("syscall-cost 1 0")?);
    // Each condition is a tool, its job and its target, and whether the tool must then report the workload's events.
    let mut conditions = vec![
        None,
        Some((Tool::Waits, event.job, workload.pid(), false)),
        Some((Tool::Profiler, event.job, other.pid(), false)),
    ];
    let tools = [Tool::Profiler].into_iter().chain(event.peers.iter().copied());
    conditions.extend(tools.map(|tool| Some((tool, event.job, workload.pid(), true))));
    let mut best_ns = vec![f64::MAX; conditions.len()];
    for _ in 0..rounds {
        for (condition, best_ns) in conditions.iter().zip(&mut best_ns) {
            let running = condition
                .as_ref()
                .map(|(tool, job, pid, _)| tool.start(*job, profiler, pid))
                .transpose()?;
            workload.go()?;
            *best_ns = best_ns.min(workload.read_line()?.parse()?);
            if let Some((running, (tool, .., must_report))) = running.zip(condition.as_ref()) {
                ensure!(
                    running.stop()? || !must_report,
                    "{} did not trace what it was asked to",
                    tool.name()
                );
            }
        }
    }
    Ok(Times {
        alone: best_ns[0],
        off: best_ns[1],
        bystander: best_ns[2],
        traced: best_ns[3],
        peers: best_ns.split_off(4),
    })
}

pub fn measure(profiler: &Path, rounds: u32) -> Result<Vec<Target>> {
    let disk = LoopDevice::new(1)?;
    let events = [
        Event {
            name: "Block request",
            job: Job::DiskRequest(disk.name.trim_start_matches("loop").parse()?),
            workload: "disk-cost",
            peers: &[Tool::Biolatency, Tool::Bpftrace],
            against_peer: "Block request, against the cheapest peer",
            when_off: "Block request with its collector off, against no profiler",
        },
        Event {
            name: "Context switch under `disk`",
            job: Job::SyncWait,
            workload: "switch-cost",
            peers: &[Tool::Runqlat, Tool::Bpftrace],
            against_peer: "Context switch under `disk`, against the cheapest peer",
            when_off: "Context switch with `disk` off, against no profiler",
        },
        Event {
            name: "Wait for a kernel lock",
            job: Job::LockWait,
            workload: "lock-cost",
            peers: &[Tool::Bpftrace],
            against_peer: "Wait for a kernel lock, against the cheapest peer",
            when_off: "Wait for a kernel lock with its collector off, against no profiler",
        },
        Event {
            name: "TCP segment",
            job: Job::TcpSegment,
            workload: "segment-cost",
            peers: &[Tool::Bpftrace],
            against_peer: "TCP segment, against the cheapest peer",
            when_off: "TCP segment with its collector off, against no profiler",
        },
    ];
    println!("\n| Event | Alone | Added by | Added to a bystander |\n|---|--:|---|--:|");
    let mut targets = Vec::new();
    for event in &events {
        let Times { alone, off, bystander, traced, peers } =
            best_times(profiler, event, &disk, rounds)?;
        let by_peers: String = event
            .peers
            .iter()
            .zip(&peers)
            .map(|(peer, ns)| format!(", `{}` {:.0} ns", peer.name(), ns - alone))
            .collect();
        println!(
            "| {} | {alone:.0} ns | `profiler` {:.0} ns{by_peers} | {:.0} ns |",
            event.name,
            traced - alone,
            bystander - alone
        );
        // A peer that seems to cost nothing has been measured badly, which must not count as a target met.
        let cheapest = (peers.into_iter().fold(f64::MAX, f64::min) - alone).max(1.0);
        targets.extend([
            (event.against_peer, (traced - alone) / cheapest, 1.0),
            (event.when_off, off / alone, EQUAL_WITHIN),
        ]);
        if event.job == Job::TcpSegment {
            targets.push((
                "A bystander's TCP segment, against no profiler",
                bystander / alone,
                EQUAL_WITHIN,
            ));
        }
    }
    Ok(targets)
}
