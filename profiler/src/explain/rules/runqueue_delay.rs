//! Finds threads that are ready to run but wait long for a CPU.

use super::cpu_throttled;
use crate::{
    explain::{
        Facts, Found, Need, Rule,
        facts::{active_ns, reaches},
    },
    model::{Activity, collector},
    query::Process,
    words::{counted, duration, percent, processes},
};

pub const RULE: Rule = Rule {
    id: "runqueue-delay",
    title: "Threads wait long for a CPU",
    needs: &[Need::collector(collector::TIME)],
    settings: &[
        "cpu.online",
        "cgroup.cpuset",
        "cgroup.cpu.shares",
        "cgroup.cpu.weight",
        "kernel.preemption",
    ],
    explained_by: &[],
    check,
};

/// A mean wait for a CPU of this length means waiting out other threads' whole time slices.
const LONG_WAIT_NS: u64 = 1_000_000;

fn check(facts: &Facts) -> Option<Found> {
    let is_starved = |process: &Process| {
        let time = &process.group.time;
        let waited_ns = time[Activity::RunQueue];
        waited_ns / time.turns.max(1) >= LONG_WAIT_NS
            && reaches(waited_ns, 20, active_ns(&process.query))
    };
    let starved: Vec<_> =
        facts.threads.processes().filter(is_starved).map(|process| process.group).collect();
    let worst = starved
        .iter()
        .max_by_key(|group| (!group.names.is_other(), group.time[Activity::RunQueue]))?;
    let (waited_ns, turns) = starved.iter().fold((0, 0), |(ns, turns), group| {
        (ns + group.time[Activity::RunQueue], turns + group.time.turns)
    });
    // Waiting for a cgroup's CPU quota also shows as run queue time, but is reported as a separate problem.
    let throttled_ns = cpu_throttled::check(facts).map_or(0, |throttled| throttled.cost_ns);
    let cost_ns = waited_ns.saturating_sub(throttled_ns);
    let cpus = &facts.profile.cpus;
    let (idle_ns, all_ns) = (
        cpus.values().map(|cpu| cpu.idle_ns).sum(),
        facts.profile.duration_ns.saturating_mul(cpus.len() as u64),
    );
    let advice = match reaches(idle_ns, 25, all_ns) {
        true => {
            "Other CPUs were free: look at affinity and cpusets, and for threads of a higher priority on the same CPU."
        }
        false => {
            "The CPUs are full. `profiler time` with no target shows who uses them. Run fewer things at once, or add CPUs."
        }
    };
    reaches(cost_ns, 10, facts.busy_ns).then(|| Found {
        cost_ns,
        evidence: format!(
            "{} waited {} on average for each turn on a CPU, {} most of all. The machine was {} idle.",
            counted(starved.len() as u64, "process", "processes"),
            duration(waited_ns / turns.max(1)),
            processes(&worst.names),
            percent(idle_ns.min(all_ns), all_ns)
        ),
        advice: advice.to_owned(),
    })
}
