//! The chart of active threads over time, stacked by what they waited on.

use crate::{
    document::{Block, Layer, Stacked},
    model::samples::State,
    query::samples::{Dimension, SampleQuery, Value, labels::Labels},
    words,
};

/// The colours of the waits, from the largest. CPU and the run queue have the colours of the ledger instead.
const COLOURS: [&str; 7] =
    ["#d9534f", "#4f86c6", "#f8ac5a", "#a07cc5", "#4db6ac", "#b5763c", "#e78ac3"];
/// The most columns in the chart.
const MAX_STEPS: u64 = 150;

/// The chart with its legend, or nothing if no thread was active.
pub fn activity(query: &SampleQuery, labels: Labels, cpus: usize) -> Vec<Block> {
    let activity = query.activity(Dimension::Wait, COLOURS.len(), MAX_STEPS);
    let (mut colours, mut series) = (COLOURS.into_iter(), activity.series);
    // CPU time and the run queue lie at the bottom, to be compared with the line at the number of CPUs.
    series.sort_by_key(|level| {
        [State::Running, State::Runnable].map(|state| level.value != Value::State(state))
    });
    let layers = series.into_iter().map(|level| Layer {
        title: labels.value(&level.value),
        colour: match level.value {
            Value::State(State::Running) => "#96d08c",
            Value::State(State::Runnable) => "#f5e455",
            Value::Other => "#8f8f8f",
            _ => colours.next().unwrap_or("#8f8f8f"),
        },
        heights: level.threads,
    });
    let layers: Vec<_> = layers.collect();
    if layers.is_empty() {
        return Vec::new();
    }
    let start = |step: usize| {
        activity.start_unix_ns.saturating_add(activity.step_ns.saturating_mul(step as u64))
    };
    let steps = 0..activity.covered_ns.len();
    let key = format!(
        "The mean number of threads that were not idle, in steps of {}. The dashed line is the number of CPUs.",
        words::age(activity.step_ns)
    );
    vec![
        Block::Legend(layers.iter().map(|layer| (layer.title.clone(), layer.colour)).collect()),
        Block::Stacked(Stacked {
            steps: steps.map(|step| words::timestamp(words::moment(start(step)))).collect(),
            layers,
            line: cpus as f64,
        }),
        Block::Aside(key),
    ]
}
