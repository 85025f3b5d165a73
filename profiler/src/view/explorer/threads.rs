//! Active threads over time: a profile's thread samples, reduced to the labels that the page shows.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};

use super::{
    blockers::Trees,
    labels::{self, DIMENSIONS, Ranking, Statements},
};
use crate::{
    analysis::Analysis,
    document::explorer::{Period, Span, Threads},
    model::samples::{Sample, Status},
    query::samples::{Dimension, SampleQuery},
    view::samples::{rate, thinned},
    words::{self, count},
};

/// The most distinct samples that keep their process and their object. Smaller ones are summed without those.
const MAX_DETAILED: usize = 20_000;

/// The threads' part of the explorer, if threads were sampled.
pub fn build(analysis: Analysis) -> Option<Threads> {
    let query = analysis.samples().filter(|query| query.covered_ns() != 0)?;
    let statements = Statements::new(query.samples);
    let samples = largest_first(&query);
    let keys = Vec::from_iter(samples.iter().map(|(sample, _)| {
        DIMENSIONS.map(|(dimension, ..)| labels::key(dimension, sample, &statements))
    }));
    let rankings = Vec::from_iter(DIMENSIONS.into_iter().enumerate().map(|(index, dimension)| {
        let own = keys.iter().zip(&samples).map(|(keys, &(it, ns))| (&*keys[index], it, ns));
        // A root's last statement may have no time of its own, but the root's row must still name it.
        let holders = holders_statements(&samples, &statements, dimension.0);
        Ranking::new(dimension, own, &holders, analysis, &statements)
    }));
    let queries = DIMENSIONS.iter().position(|it| it.0 == Dimension::Query)?;
    let mut trees = Trees::new(&query, &statements, rankings.get(queries)?);

    let (mut distinct, mut places) = (IndexSet::new(), HashMap::default());
    let mut is_coarse = false;
    for (&(sample, _), keys) in samples.iter().zip(&keys) {
        let labels = rankings.iter().zip(keys).map(|(ranking, key)| ranking.place(key));
        let mut row = Vec::from_iter(labels.chain(trees.add(sample)));
        if distinct.len() >= MAX_DETAILED && !distinct.contains(&row) {
            is_coarse = true;
            for ((label, ranking), (dimension, ..)) in row.iter_mut().zip(&rankings).zip(DIMENSIONS)
            {
                if matches!(dimension, Dimension::Session | Dimension::Object) {
                    *label = ranking.other;
                }
            }
        }
        places.insert(sample, distinct.insert_full(row).0);
    }

    let mut notes = Vec::from_iter([rate(query.samples)].into_iter().chain(thinned(query.samples)));
    notes.extend(summed(&rankings));
    notes.extend(is_coarse.then(|| {
        "To keep the page small, the smallest samples are summed without their process and object."
            .to_owned()
    }));
    notes.extend(trees.is_cut.then(|| {
        "To keep the page small, the smallest branches of the blocking trees are summed.".to_owned()
    }));
    let (blockers, steps) = trees.finish();
    Some(Threads {
        dimensions: rankings.into_iter().map(|ranking| ranking.dimension).collect(),
        blockers,
        steps,
        samples: distinct.into_iter().collect(),
        periods: periods(&query, &places),
        notes,
    })
}

/// Each distinct sample with its time, the largest first. Equal samples are summed by value, so that the result
/// does not depend on which of them share an allocation.
fn largest_first<'a>(query: &SampleQuery<'a>) -> Vec<(&'a Sample, u64)> {
    let mut sums = IndexMap::<&Sample, u64, foldhash::fast::RandomState>::default();
    query.summed().into_iter().for_each(|(sample, ns)| *sums.entry(sample).or_default() += ns);
    let mut samples = Vec::from_iter(sums);
    samples.sort_by_key(|&(_, ns)| Reverse(ns));
    samples
}

/// For the dimension of queries, a sample of each statement that a holder ran, with the time behind it.
fn holders_statements(
    samples: &[(&Sample, u64)],
    statements: &Statements,
    dimension: Dimension,
) -> Vec<(String, Sample, u64)> {
    let mut sums = BTreeMap::new();
    for (sample, ns) in samples.iter().filter(|_| dimension == Dimension::Query) {
        for link in sample.chains.iter().flat_map(|chain| &chain.links) {
            let (_, sum) = sums.entry(link.statement).or_insert((link, 0_u64));
            *sum = sum.saturating_add(*ns);
        }
    }
    let alone = |status: &Arc<Status>| Sample { status: status.clone(), chains: Vec::new() };
    sums.into_iter().map(|(it, (status, ns))| (statements.key(it), alone(status), ns)).collect()
}

/// Says which dimensions have more values than labels.
fn summed(rankings: &[Ranking]) -> Option<String> {
    let cut = rankings.iter().filter(|ranking| ranking.summed != 0);
    let list =
        words::list(cut.map(|it| format!("{} by {}", count(it.summed as u64), it.dimension.name)));
    (!list.is_empty())
        .then(|| format!("To keep the page small, the smallest rows are summed: {list}."))
}

fn periods(query: &SampleQuery, places: &HashMap<&Sample, usize>) -> Vec<Period> {
    // A sample's address is much cheaper to hash than its value.
    let summed = query.summed().into_iter();
    let places: HashMap<_, _> =
        summed.filter_map(|(it, _)| Some((Arc::as_ptr(it), *places.get(&**it)?))).collect();
    let periods = query.periods.iter().map(|period| {
        let mut times = BTreeMap::<_, u64>::new();
        for (sample, ns) in &period.times {
            if let Some(&place) = places.get(&Arc::as_ptr(sample)) {
                *times.entry(place).or_default() += ns;
            }
        }
        Period {
            span: Span::from_unix_ns(period.start_unix_ns, period.end_unix_ns()),
            covered_us: period.duration_ns / 1000,
            times: times.into_iter().map(|(place, ns)| (place, ns / 1000)).collect(),
        }
    });
    periods.filter(|it| it.span.start_ms < it.span.end_ms && it.covered_us != 0).collect()
}
