//! Each rule names its cause, and leaves the healthy twin alone.

use std::collections::BTreeSet;

use insta::assert_snapshot;
use profiler::{model::Profile, report::findings::Diagnosis};

use crate::{cases, harness::*};

/// What the machine that made a recording can add by itself.
const AMBIENT: [&str; 2] = ["entry-cost", "steal-time"];

/// The dearest first, and without what the machine added unless that is `wanted`.
fn found(profile: &Profile, wanted: &str) -> Vec<&'static str> {
    let ids = Diagnosis::new(profile).findings.into_iter().map(|finding| finding.id);
    ids.filter(|id| *id == wanted || !AMBIENT.contains(id)).collect()
}

#[test]
fn every_rule_has_a_case() {
    let with_case: BTreeSet<_> = cases::all().iter().map(|case| case.finding).collect();
    assert_eq!(with_case, Diagnosis::ids().collect());
}

#[test]
fn a_sick_capture_leads_with_its_cause() {
    for case in cases::all() {
        // The checkpoints are staged together with slow commits, which cost more.
        let place = usize::from(case.finding == "pg-checkpoints");
        let ids = found(&case.sick, case.finding);
        assert_eq!(ids.get(place), Some(&case.finding), "{ids:?}");
    }
}

#[test]
fn a_healthy_twin_is_checked_for_the_cause_and_lacks_it() {
    for case in cases::all() {
        let not_checked = Diagnosis::new(&case.healthy).not_checked;
        assert!(!not_checked.contains_key(case.finding), "{not_checked:?}");
        assert!(!found(&case.healthy, case.finding).contains(&case.finding), "{}", case.finding);
    }
}

#[test]
fn a_cause_is_not_mistaken_for_the_one_that_it_resembles() {
    for (name, cause, lookalike) in [
        ("late-cpu", "runqueue-delay", "lock-contention"),
        ("held-lock", "lock-contention", "runqueue-delay"),
        ("cpu-quota", "cpu-throttled", "runqueue-delay"),
        ("dsync-on-slow-disk", "slow-sync", "lock-contention"),
    ] {
        let ids = found(&recorded(name), cause);
        assert!(ids.first() == Some(&cause) && !ids.contains(&lookalike), "{name}: {ids:?}");
    }
}

#[test]
fn each_diagnosis_reads_as_its_snapshot() {
    for case in cases::all() {
        let folder = case.folder();
        let [sick, healthy] = ["sick", "healthy"]
            .map(|name| folder.run(&format!("report {name}.kprof --show findings")));
        assert_snapshot!(
            case.name(),
            format!("=== sick\n{sick}\n=== healthy\n{healthy}"),
            "report --show findings"
        );
    }
}
