//! Tests the diagnosis of a profile that was traced only in windows, against that of the same time traced in full.

use profiler::{
    model::{Activity, Extent, Gaps, Groups, Profile},
    registry::analyse,
};

use crate::cases;

fn ids(profile: &Profile) -> Vec<&'static str> {
    analyse(profile).diagnose().findings.into_iter().map(|finding| finding.id).collect()
}

/// The profile as `watch` would have saved it, if its windows had seen a typical tenth of the time.
fn windowed(exact: &Profile) -> Profile {
    let duration_ns = exact.duration_ns / 10;
    let gaps = Some(Gaps { windows: 1, total_ns: exact.duration_ns - duration_ns });
    let mut profile = Profile {
        duration_ns,
        gaps,
        groups: Groups::default(),
        neighbours: Groups::default(),
        ..exact.clone()
    };
    for (from, to) in
        [(&exact.groups, &mut profile.groups), (&exact.neighbours, &mut profile.neighbours)]
    {
        for (id, group) in from.iter() {
            let mut time = group.time;
            Activity::ALL.into_iter().for_each(|line| time[line] /= 10);
            (time.turns, time.crossings, time.probes_ns) =
                (time.turns / 10, time.crossings / 10, time.probes_ns / 10);
            to.introduce(id, &group.names);
            to.add_ledger(id, &group.names, &time);
            for (key, row) in group.rows.iter() {
                to.update(id, &group.names, key.clone(), |sum| sum.add(&row.scaled(0.1)));
            }
        }
    }
    for cpu in profile.cpus.values_mut() {
        (cpu.idle_ns, cpu.steal_ns) = (cpu.idle_ns / 10, cpu.steal_ns / 10);
        for (key, row) in cpu.rows.clone().iter() {
            *cpu.rows.entry(key.clone()) = row.scaled(0.1);
        }
    }
    profile.counters.values_mut().for_each(|count| *count /= 10);
    profile.uncovered_ns.values_mut().for_each(|ns| *ns /= 10);
    profile.samples.condense();
    profile
}

#[test]
fn windows_and_samples_find_the_cause_that_a_full_trace_finds_and_no_cause_in_health() {
    let mut misses = Vec::new();
    for case in cases::all().into_iter().filter(|case| !case.sick.samples.is_empty()) {
        let [sick, healthy] = [&case.sick, &case.healthy].map(|exact| ids(&windowed(exact)));
        if !sick.contains(&case.finding) || healthy.contains(&case.finding) {
            misses.push(format!(
                "{}: {sick:?} when sick, and {healthy:?} when healthy",
                case.finding
            ));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
fn thinning_keeps_every_total() {
    for case in cases::all() {
        let totals = |profile: &Profile| {
            let stacks = profile
                .stacks
                .iter()
                .fold([0, 0], |sum, it| [sum[0] + it.3.ns, sum[1] + it.3.samples]);
            let threads = analyse(profile).threads();
            let sampled = analyse(profile).samples().map(|it| (it.covered_ns(), it.total_ns()));
            (stacks, threads.ledger(), threads.count(), sampled)
        };
        let mut thinned = case.sick.clone();
        thinned.thin(Extent { process_rows: 0, stacks: 40, samples: 60, periods: 2 });
        assert_eq!(totals(&thinned), totals(&case.sick), "{}", case.finding);
        assert!(
            thinned.samples.periods.len() <= 2 && thinned.stacks.iter().count() < 150,
            "{}",
            case.finding
        );
    }
}

#[test]
fn the_work_of_processes_that_no_window_saw_is_known_from_their_stacks() {
    let case = cases::all().into_iter().find(|case| case.finding == "pg-dominant-query").unwrap();
    let seen = windowed(&case.sick);
    let mut unseen = Profile { groups: Groups::default(), ..seen.clone() };
    seen.groups.iter().for_each(|(id, group)| unseen.groups.introduce(id, &group.names));
    let title = |profile: &Profile| analyse(profile).diagnose().findings.remove(0).title;
    assert_eq!(title(&unseen), title(&case.sick));
    assert!(title(&unseen).contains(", "), "the title names the phase that the stacks are in");
}
