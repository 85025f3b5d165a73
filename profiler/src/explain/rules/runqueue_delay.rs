//! Finds threads that are ready to run but wait long for a CPU.

use super::{cpu_neighbours, cpu_saturated, cpu_throttled};
use crate::{
    explain::{
        Cause, Facts, Found, Level, Need, Piece, Rule,
        facts::{active_ns, reaches, scaled},
    },
    model::{Activity, collector},
    query::Process,
    words::{counted, duration, percent, processes},
};

pub const RULE: Rule = Rule {
    id: "runqueue-delay",
    title: "Threads wait long for a CPU",
    level: Level::Symptom,
    is_fault: true,
    needs: &[Need::collector(collector::TIME)],
    settings: &[
        "cpu.online",
        "cgroup.cpuset",
        "cgroup.cpu.shares",
        "cgroup.cpu.weight",
        "kernel.preemption",
    ],
    explained_by: &[
        Cause { id: cpu_neighbours::RULE.id, applies: |_| true },
        Cause { id: cpu_saturated::RULE.id, applies: |_| true },
    ],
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
    let (waited_ns, turns) = starved.iter().fold((0_u64, 0_u64), |(ns, turns), group| {
        (ns + group.time[Activity::RunQueue], turns + group.time.turns)
    });
    // Waiting for a cgroup's CPU quota also shows as run queue time, but is reported as a separate problem.
    let throttled_ns = (cpu_throttled::RULE.check)(facts).map_or(0, |throttled| throttled.cost_ns);
    let queued = facts.time().only(Piece::is_queued);
    let behind_profiler_ns = queued.only(Piece::is_behind_profiler).ns();
    let cost_ns = waited_ns.saturating_sub(throttled_ns + behind_profiler_ns);
    let cpus = &facts.profile.cpus;
    let (idle_ns, all_ns): (u64, _) = (
        cpus.values().map(|cpu| cpu.idle_ns).sum(),
        facts.profile.duration_ns.saturating_mul(cpus.len() as u64),
    );
    let has_cpu = |idle: std::ops::RangeInclusive<u64>| {
        cpus.values().any(|cpu| idle.contains(&scaled(100, cpu.idle_ns, facts.profile.duration_ns)))
    };
    // A CPU that the profiler kept busy was free too, if the targets never queued for it.
    let has_taken_one = reaches(facts.load.profiler_ns, 80, facts.profile.duration_ns)
        && !reaches(queued.only(|piece| facts.is_behind_neighbour(piece)).ns(), 5, queued.ns());
    let (has_free, has_full) = (has_cpu(50..=100) || has_taken_one, has_cpu(0..=25));
    let advice = match (has_free, has_full) {
        (true, true) => {
            "Some CPUs were free while others were full: look at affinity and cpusets, and for threads of a higher priority on the same CPU."
        }
        (true, false) => {
            "No CPU was full throughout, so threads want one at the same moments, or yield to a higher priority. `profiler waits --by wait,holder` names who had it."
        }
        (false, _) => {
            "No CPU had much to spare. Reduce the work that uses them, run fewer things at once, or add CPUs."
        }
    };
    let behind =
        queued.usual(|piece| facts.holder(piece, true)).map(|who| format!(", mostly behind {who}"));
    // Threads that crowd on some CPUs while others are free are slow for that reason, whatever they compute.
    let is_misplaced = has_free && has_full && reaches(cost_ns, 40, facts.busy_ns);
    let claimed =
        facts.time().only(|piece| piece.is_queued() || (is_misplaced && piece.is_on_cpu()));
    reaches(cost_ns, 10, facts.busy_ns).then(|| Found {
        cost_ns,
        level: is_misplaced.then_some(Level::Cause),
        verdict: format!(
            "Threads wait {} for each turn on a CPU{}{}.",
            duration(waited_ns / turns.max(1)),
            behind.unwrap_or_default(),
            if is_misplaced {
                ", while other CPUs are idle, as under an affinity mask or a cpuset"
            } else {
                ""
            }
        ),
        evidence: format!(
            "{} waited {} on average for each turn on a CPU, {} most of all. The machine was {} idle.",
            counted(starved.len() as u64, "process", "processes"),
            duration(waited_ns / turns.max(1)),
            processes(&worst.names),
            percent(idle_ns.min(all_ns), all_ns)
        ),
        advice: advice.to_owned(),
        commands: Vec::from_iter(
            queued
                .top(|piece| piece.pid)
                .filter(|_| is_misplaced)
                .map(|(pid, _)| format!("taskset -acp {pid}")),
        ),
        ..Found::claiming(facts, &claimed)
    })
}
