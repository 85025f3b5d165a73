//! Finds threads that sleep while other threads hold the locks that they need.

use crate::{
    explain::{Facts, Found, Need, Rule, facts::reaches},
    model::collector,
    words::duration,
};

pub const RULE: Rule = Rule {
    id: "lock-contention",
    title: "Threads wait for each other's locks",
    needs: &[Need::collector(collector::FUTEX)],
    settings: &[],
    explained_by: &[],
    check,
};

const FUTEX_ADVICE: &str = "`profiler futex` names the thread that wakes them, and `profiler flame --mode offcpu` where they wait. A pool that is waiting for work looks the same.";

fn check(facts: &Facts) -> Option<Found> {
    let locks: Vec<_> = facts.locks.iter().filter(|lock| !lock.is_part_of_commit).collect();
    let (cost_ns, top) = (locks.iter().map(|lock| lock.blocked_ns).sum(), locks.first()?);
    let mut servers = facts.servers.iter();
    let advice = servers
        .find_map(|server| server.lock_advice(&facts.threads, top, cost_ns))
        .unwrap_or(FUTEX_ADVICE);
    let longest: Vec<_> = locks
        .iter()
        .take(3)
        .map(|lock| format!("{} for {}", lock.title, duration(lock.blocked_ns)))
        .collect();
    reaches(cost_ns, 20, facts.busy_ns).then(|| Found {
        cost_ns,
        evidence: format!(
            "Asleep until woken, not counting the wait for a CPU: {}.",
            longest.join(", ")
        ),
        advice: advice.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        explain::tests::{SECOND, diagnose, profile},
        model::{
            Activity, GroupId, Histogram, Label, Ledger, Names, OTHER,
            families::{FUTEXES, SYSCALLS},
        },
    };

    #[test]
    fn no_evidence_names_what_is_summed_as_other_as_the_culprit() {
        let mut profile = profile(&[]);
        profile.groups = <_>::default();
        let collectors = [collector::FUTEX, collector::SYSCALLS];
        profile.context.collectors.extend(collectors.map(|name| (name.to_owned(), None)));
        let (other, app) = (
            (GroupId::Other, Names::other()),
            (GroupId::Name("app".into()), Names { process: "app".into(), ..Names::default() }),
        );
        for ((id, names), key, count) in [
            (&other, FUTEXES.key(Label::OTHER), 3000),
            (&other, FUTEXES.key(Label::Address { address: 16, is_shared: false }), 2000),
            (&app, FUTEXES.key(Label::OTHER), 1000),
        ] {
            profile.groups.update(id, names, key, |row| {
                row.latency = Histogram::of(&vec![1_000_000; count]);
                row.blocked_ns = row.latency.total_ns;
            });
        }
        let sync = SYSCALLS.key("fsync");
        profile.groups.update(&other.0, &other.1, sync, |row| row.add_one(None, 2 * SECOND));
        let mut time = Ledger::default();
        (time[Activity::RunQueue], time.turns) = (3 * SECOND, 10);
        profile.groups.add_ledger(&other.0, &other.1, &time);

        let findings = diagnose(&profile).findings;
        let evidence: Vec<_> = findings.iter().map(|finding| &finding.evidence).collect();
        assert!(
            evidence.len() == 3 && !evidence.iter().any(|text| text.contains(OTHER)),
            "{evidence:?}"
        );
        let expected = "various futexes in processes that are not listed separately for 5.00 s, \
            various futexes in app for 1.00 s.";
        assert!(evidence.iter().any(|text| text.ends_with(expected)), "{evidence:?}");
    }
}
