//! Tests of the metrics' values, of their bounds, and of what they keep private.

use std::sync::Arc;

use super::*;
use crate::{
    model::{
        GroupId, Histogram, LabelType,
        samples::{Period, Samples, Statement},
    },
    query::samples::scenes::{Party, SECOND, START, lock_queue, profile},
};

/// The documented limits on the number of Prometheus series. That of the full set excludes the one series for each CPU.
const MAX_SERIES: usize = 4700;
const MAX_LEAN_SERIES: usize = 499;

fn window(names: impl Iterator<Item = (String, u64)>) -> Profile {
    let mut window = Profile::new(std::time::UNIX_EPOCH, Context::default());
    for (name, ns) in names {
        let (id, names) =
            (GroupId::Name(name.clone()), Names { process: name, ..Names::default() });
        let read = model::families::SYSCALLS.key("read");
        window.groups.update(&id, &names, read, |row| row.latency = Histogram::of(&[ns]));
        window.groups.add_time(&id, &names, &[ns; 10]);
    }
    window
}

fn sum(text: &str, start: &str) -> f64 {
    text.lines()
        .filter(|line| line.starts_with(start))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

#[test]
fn endless_names_level_off_and_a_late_heavy_one_still_gets_its_series() {
    let mut metrics = Metrics::new(MetricSet::Full);
    metrics.add_window(&window((0..500).map(|index| (format!("first{index}"), 1000))));
    assert_eq!(
        sum(&metrics.registry.text().unwrap(), "profiler_syscall_duration_seconds_count"),
        500.0
    );
    for round in 0..60 {
        metrics.add_window(&window((0..200).map(|index| (format!("{round}-{index}"), 1000))));
    }
    metrics.add_window(&window([("heavy".to_owned(), 1_000_000_000)].into_iter()));
    let text = metrics.registry.text().unwrap();
    assert!(text.lines().count() < MAX_SERIES, "{}", text.lines().count());
    assert_eq!(
        sum(&text, r#"profiler_syscall_duration_seconds_sum{name="heavy",syscall="read"}"#),
        1.0
    );
    assert_eq!(sum(&text, r#"profiler_thread_seconds_total{name="heavy",line="user"}"#), 1.0);
}

#[test]
fn a_new_family_gets_its_histogram_through_its_declaration_alone() {
    let mut metrics = Metrics::new(MetricSet::Full);
    metrics.add_window(&model::arbitrary::with_invented_family(200));
    let text = metrics.registry.text().unwrap();
    assert_eq!(
        sum(&text, r#"profiler_nap_duration_seconds_count{name="cat",nap="siesta"}"#),
        200.0
    );
}

#[test]
fn every_metric_is_in_the_manual() {
    let manual = include_str!("../../../../docs/metrics.md");
    let histograms =
        crate::registry::catalog().families.iter().filter_map(|family| Some(family.metric?.name));
    for name in ALL.iter().map(|metric| metric.name).chain(histograms) {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

/// Adds a period as the second with this number.
fn add_second(metrics: &mut Metrics, recent: &mut Recent, second: u64, period: Period) {
    let period = Period {
        start_unix_ns: START + second * SECOND,
        duration_ns: SECOND,
        passes: 10,
        ..period
    };
    let statements = period.times.iter().filter_map(|(sample, _)| sample.status.statement);
    let texts = statements.map(|it| (it, format!("select {it:?}").into())).collect();
    recent.add(&Samples { periods: vec![period], texts, keeps_texts: true, ..Samples::default() });
    metrics.add_samples(recent);
}

fn in_cluster(party: Party, cluster: &str) -> Party {
    party.with_actor(|actor| actor.cluster = Some(cluster.into()))
}

/// A window with every registered family in many processes and on many CPUs. Names and weights change with `round`.
fn crowded_window(round: u64, cpus: u32) -> Profile {
    let catalog = crate::registry::catalog();
    let collectors = crate::registry::collectors().into_iter().map(|it| (it.name.to_owned(), None));
    let context = Context { catalog, collectors: collectors.collect(), ..Context::default() };
    let mut window = Profile::new(std::time::UNIX_EPOCH, context);
    let weight = |index: u64| 1000 << (2 * round + index % 3);
    for index in 0..40 {
        let names = Names { process: format!("{round}-{index}"), ..Names::default() };
        let id = GroupId::Name(names.process.clone());
        window.groups.add_time(&id, &names, &[weight(index); 10]);
        for family in catalog.families.iter().filter(|it| it.metric.is_some()) {
            let labels = match family.label_type {
                LabelType::OneOf(all) => all.iter().map(|&name| name.to_owned()).collect(),
                _ => vec![format!("Lock:{round}-{index}")],
            };
            for label in labels {
                window.groups.update(
                    &id,
                    &names,
                    family.key(family.label_type.decode(label)),
                    |row| {
                        row.latency = Histogram::of(&[weight(index)]);
                    },
                );
            }
        }
    }
    for cpu in 0..cpus {
        let rows = &mut window.cpus.entry(cpu).or_default().rows;
        let key = model::families::SOFTIRQS.key(format!("vector {}", cpu % 10));
        rows.entry(key).latency = Histogram::of(&[weight(u64::from(cpu) + round)]);
    }
    window
}

/// The most series that a set ever has under endless processes, operations, clusters and queries.
fn most_series(set: MetricSet, cpus: u32) -> usize {
    let (mut metrics, mut recent) = (Metrics::new(set), Recent::default());
    let diagnosis = crate::registry::analyse(&crowded_window(0, 1)).diagnose();
    let rules = diagnosis.checked.iter().chain(diagnosis.not_checked.keys());
    metrics.set_findings(&rules.map(|&id| (id, Some(1.0))).collect());
    metrics.add_load(&Load::read("/proc".as_ref()));
    // Other parts of `watch` set these: one series for each trigger, and the rest for the overhead and the health.
    let elsewhere = crate::watch::trigger::ids().count() + 12;
    let count_after = |round: u64| {
        let window = crowded_window(round, cpus);
        metrics.describe(&window.context);
        metrics.add_window(&window);
        for second in 5 * round..5 * round + 5 {
            let sample = |index: u64| {
                let party = Party::waiter(index as u32, "", 1000 * round + index);
                let party = if index == 0 {
                    party
                } else {
                    in_cluster(party, &(10 * round + index % 30).to_string())
                };
                (party.behind(&[]), SECOND << (2 * round))
            };
            let times = (0..100).map(sample).collect();
            add_second(&mut metrics, &mut recent, second, Period { times, ..Period::default() });
        }
        metrics.registry.text().unwrap().lines().filter(|line| !line.starts_with('#')).count()
    };
    (0..8).map(count_after).max().unwrap() + elsewhere
}

#[test]
fn each_set_stays_within_its_limit_on_series_whatever_the_load() {
    let [full, lean] = [MetricSet::Full, MetricSet::Lean].map(|set| most_series(set, 512));
    assert!(full <= MAX_SERIES + 512 && lean <= MAX_LEAN_SERIES, "{full} and {lean}");
}

#[test]
fn a_pile_up_shows_in_its_own_cluster_which_is_down_once_it_stops_and_is_forgotten_an_hour_later() {
    let (mut metrics, mut recent) = (Metrics::new(MetricSet::Lean), Recent::default());
    let other = in_cluster(Party::waiter(7, "", 9), "other");
    let mut queue = lock_queue(&Party::idle(100));
    for (sample, _) in &mut queue.times {
        let status = Arc::make_mut(&mut Arc::make_mut(sample).status);
        Arc::make_mut(&mut status.actor).cluster = Some("shop".into());
    }
    for session in &mut queue.sessions {
        Arc::make_mut(&mut Arc::make_mut(session).actor).cluster = Some("shop".into());
    }
    queue.times.push((other.behind(&[]), SECOND / 2));
    (0..20).for_each(|second| add_second(&mut metrics, &mut recent, second, queue.clone()));
    let text = metrics.registry.text().unwrap();
    for (series, value) in [
        (r#"active_seconds_total{cluster="shop",class="lock"}"#, 180.0),
        (r#"active_seconds_total{cluster="other",class="lock"}"#, 10.0),
        (r#"blocked_threads{cluster="shop"}"#, 9.0),
        (r#"longest_block_seconds{cluster="shop"}"#, 20.0),
        (r#"longest_block_seconds{cluster="other"}"#, 0.0),
        (r#"oldest_transaction_seconds{cluster="shop"}"#, 270.0),
        (r#"query_seconds_total{cluster="shop",fingerprint="0000000000000003"}"#, 160.0),
        ("query_seconds_total", 210.0),
        ("cluster_up", 2.0),
    ] {
        assert_eq!(sum(&text, &format!("profiler_{series}")), value, "{series}");
    }
    let mut text_at = |second| {
        let times = vec![(other.behind(&[]), SECOND)];
        add_second(&mut metrics, &mut recent, second, Period { times, ..Period::default() });
        metrics.registry.text().unwrap()
    };
    assert!(text_at(20).contains(r#"cluster_up{cluster="shop"} 0"#));
    assert!(!text_at(3700).contains("shop"));
}

#[test]
fn a_statement_has_one_series_under_its_id_and_its_text_only_if_texts_are_kept() {
    for keeps_texts in [false, true] {
        let (mut metrics, mut recent) = (Metrics::new(MetricSet::Full), Recent::default());
        let [unparsed, mut parsed] = [1, 2].map(|pid| Party::waiter(pid, "", 1));
        parsed.status.statement = Some(Statement::Id(-7));
        let times = vec![(unparsed.behind(&[]), SECOND), (parsed.behind(&[]), SECOND)];
        let mut samples =
            profile((0..10).map(|_| Period { times: times.clone(), ..<_>::default() })).samples;
        samples.texts.insert(Statement::Id(-7), samples.texts[&Statement::Fingerprint(1)].clone());
        recent.add(&Samples { keeps_texts, ..samples });
        metrics.add_samples(&recent);
        let text = metrics.registry.text().unwrap();
        assert_eq!(sum(&text, r#"profiler_query_seconds_total{query_id="-7"}"#), 20.0);
        assert_eq!(
            [text.contains("from orders"), text.contains("fingerprint=")],
            [keeps_texts, false]
        );
    }
}
