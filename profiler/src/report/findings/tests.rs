//! Constructed profiles, for what no test machine can be made to do.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::model::*;

const SECOND: u64 = 1_000_000_000;

/// Ten seconds in which one process computed for eight, on a machine with four CPUs.
fn profile(settings: &[(&str, &str)]) -> Profile {
    let context = Context {
        collectors: [collector::TIME, collector::SOFTIRQS]
            .map(|name| (name.to_owned(), None))
            .into(),
        settings: settings
            .iter()
            .map(|&(name, value)| (name.to_owned(), Value::decode(value)))
            .collect(),
        ..Context::default()
    };
    let mut profile = Profile::new(std::time::UNIX_EPOCH, context);
    profile.duration_ns = 10 * SECOND;
    let mut time = Ledger::default();
    time[Activity::User] = 8 * SECOND;
    profile.groups.add_ledger(&GroupId::Other, &Names::default(), &time);
    profile.cpus =
        (0..4).map(|number| (number, Cpu { idle_ns: 8 * SECOND, ..Cpu::default() })).collect();
    profile
}

fn found(profile: &Profile) -> Vec<(&'static str, u64)> {
    Diagnosis::new(profile).findings.iter().map(|finding| (finding.id, finding.cost_ns)).collect()
}

#[test]
fn a_slow_governor_is_a_finding_only_while_the_cpus_are_slow() {
    let at = |mhz| {
        profile(&[
            (setting::GOVERNOR, "powersave"),
            (setting::HARDWARE_KHZ, "3200000"),
            (setting::CPU_MHZ, mhz),
        ])
    };
    assert_eq!(found(&at("800")), [("cpu-frequency", 6 * SECOND)]);
    let fast = Diagnosis::new(&at("3000"));
    assert!(fast.findings.is_empty() && fast.notes[0].starts_with("cpu.governor is powersave"));
    assert!(Diagnosis::new(&profile(&[])).not_checked.contains_key("cpu-frequency"));
}

#[test]
fn steal_is_judged_against_the_time_that_the_cpus_had_work() {
    let with = |steal_ns| {
        let mut profile = profile(&[]);
        profile.cpus.values_mut().for_each(|cpu| cpu.steal_ns = steal_ns);
        found(&profile)
    };
    assert_eq!((with(SECOND / 2), with(SECOND / 20)), (vec![("steal-time", 2 * SECOND)], vec![]));
}

#[test]
fn a_card_with_unused_queues_is_named_beside_its_hot_cpu() {
    let with = |seconds: [u64; 4]| {
        let mut profile = profile(&[("net.eth0.rx_queues", "1"), ("net.eth0.max_rx_queues", "8")]);
        for (cpu, seconds) in profile.cpus.values_mut().zip(seconds) {
            cpu.rows.entry(Section::Softirqs.key("NET_RX")).latency =
                Histogram::of(&[seconds * SECOND]);
        }
        Diagnosis::new(&profile).findings
    };
    assert!(with([9, 0, 1, 0])[0].advice.starts_with("eth0 uses 1 of its 8 queues"));
    assert!(with([5, 4, 4, 5]).is_empty());
}

/// The same, with a backend that made this many writes of temporary files at 1 us each.
fn spilling(writes: usize, change: impl FnOnce(&mut Row), unlink_ns: u64) -> Profile {
    let mut profile = profile(&[]);
    profile.context.collectors.insert(collector::POSTGRES.to_owned(), None);
    profile.context.prices.entry_ns = 1000;
    let id = GroupId::Name("postgres".to_owned());
    let names =
        Names { role: Some(crate::postgres::families::role(facts::CLIENT)), ..Names::default() };
    let write = Section::Waits.key("IO:BufFileWrite");
    profile.groups.update(&id, &names, write, |row| {
        row.latency = Histogram::of(&vec![1000; writes]);
        change(row);
    });
    let unlink = Section::Syscalls(Abi::Native).key("unlink");
    profile.groups.update(&id, &names, unlink, |row| {
        row.latency = Histogram::of(&[unlink_ns]);
        [row.blocked_ns, row.uninterruptible_ns] = [unlink_ns; 2];
    });
    profile
}

#[test]
fn a_spill_counts_its_entries_and_its_hung_writes_and_few_of_anothers_removals() {
    let ms = |count: u64| vec![("pg-temp-files", count * SECOND / 1000)];
    assert_eq!(found(&spilling(100_000, |_| {}, 0)), []);
    assert_eq!(found(&spilling(150_000, |_| {}, 0)), ms(300));
    assert_eq!(found(&spilling(150_000, |_| {}, 9 * SECOND)), ms(600));
    assert_eq!(found(&spilling(0, |row| row.unfinished.add(1, 5 * SECOND), 0)), ms(5000));
}

#[test]
fn a_spill_points_to_the_disk_only_when_its_calls_hang() {
    let hung = Diagnosis::new(&spilling(0, |row| row.unfinished.add(1, 5 * SECOND), 0)).findings;
    assert!(hung[0].evidence.contains("outlast the capture took 5.00 s"), "{}", hung[0].evidence);
    assert!(hung[0].advice.starts_with("First check the disk"));
    let busy = Diagnosis::new(&spilling(150_000, |_| {}, 0)).findings;
    assert!(!busy[0].evidence.contains("outlast") && !busy[0].advice.contains("disk"));
}

#[test]
fn the_manual_has_every_rule() {
    let manual = include_str!("../../../../docs/findings.md");
    assert_eq!(
        RULES.iter().map(|rule| rule.id).find(|id| !manual.contains(&format!("| `{id}` |"))),
        None
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

    #[test]
    fn twice_as_long_a_capture_of_the_same_has_the_same_findings(profile in arbitrary::profile()) {
        let mut longer = profile.clone();
        longer.add(&profile);
        let ids = |profile| found(profile).into_iter().map(|finding| finding.0).collect::<std::collections::BTreeSet<_>>();
        prop_assert_eq!(ids(&longer), ids(&profile));
    }
}
