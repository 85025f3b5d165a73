//! The parts of the JSON report that come from thread samples. Anyone may come to read a report, so it has the
//! text of a query only where [`Audience::Stored`] allows it.

mod blockers;
mod processes;
mod sessions;

use indexmap::IndexMap;
use serde::Serialize;

pub use self::processes::{ObjectRow, SampledProcesses};
use crate::{
    analysis::Analysis,
    model::samples::{Audience, Samples, Statement},
    query::samples::{
        Dimension, SampleQuery, Total, Value,
        labels::{Labels, statement_key},
    },
    words,
};

/// The labels of `waits` if the user chose none.
const DEFAULT_LABELS: [Dimension; 4] =
    [Dimension::Wait, Dimension::State, Dimension::Object, Dimension::Holder];
/// The most entries in `waits`, before one more sums the rest.
const MAX_WAITS: usize = 1000;
/// The most series in `activity`, before one more sums the rest.
const MAX_SERIES: usize = 20;
/// The most periods in `activity`.
const MAX_PERIODS: u64 = 600;

/// The top-level fields of a report whose capture sampled threads.
#[derive(Serialize)]
pub struct Sampled<'a> {
    sampling: Sampling,
    blockers: Vec<blockers::Blocker<'a>>,
    waits: Vec<Wait>,
    activity: Activity,
    sessions: Vec<sessions::Session<'a>>,
    oldest_snapshots: Vec<sessions::OldestSnapshot<'a>>,
}

#[derive(Serialize)]
struct Sampling {
    frequency_hz: f64,
    covered_ns: u64,
    busy_ns: u64,
    idle_ns: u64,
    resolution_ns: u64,
    /// Why objects, holders or sessions are unknown.
    unknown: Vec<Unknown>,
}

#[derive(Serialize)]
struct Unknown {
    reason: String,
    total_ns: u64,
}

#[derive(Serialize)]
struct Wait {
    labels: LabelValues,
    sampled: bool,
    total_ns: u64,
    threads: f64,
}

#[derive(Serialize)]
struct Activity {
    sampled: bool,
    started_at: String,
    period_ns: u64,
    covered_ns: Vec<u64>,
    series: Vec<Series>,
}

#[derive(Serialize)]
struct Series {
    labels: LabelValues,
    total_ns: u64,
    threads: Vec<f64>,
}

type LabelValues = IndexMap<String, serde_json::Value>;

impl<'a> Sampled<'a> {
    pub fn new(analysis: Analysis<'a>) -> Option<Self> {
        let query = analysis.samples()?;
        let busy_ns = query.total_ns();
        let unknown = query.unknown().into_iter();
        Some(Self {
            sampling: Sampling {
                frequency_hz: rounded(query.samples.frequency_hz()),
                covered_ns: query.covered_ns(),
                busy_ns,
                idle_ns: query.clone().with_idle().total_ns() - busy_ns,
                resolution_ns: query.samples.resolution_ns,
                unknown: unknown
                    .map(|(reason, total_ns)| Unknown { reason: reason.to_owned(), total_ns })
                    .collect(),
            },
            blockers: blockers::all(analysis, &query),
            waits: waits(
                &query,
                if analysis.by.is_empty() { &DEFAULT_LABELS } else { analysis.by },
            ),
            activity: activity(&query),
            sessions: sessions::latest(&query),
            oldest_snapshots: sessions::oldest_snapshots(&query),
        })
    }
}

fn waits(query: &SampleQuery, dimensions: &[Dimension]) -> Vec<Wait> {
    let mut totals = query.by(dimensions);
    let rest = totals.split_off(MAX_WAITS.min(totals.len()));
    totals.extend((!rest.is_empty()).then(|| Total {
        values: vec![Value::Other; dimensions.len()],
        ns: rest.iter().map(|total| total.ns).sum(),
        samples: Vec::new(),
    }));
    let covered_ns = query.covered_ns();
    let wait = |total: Total| Wait {
        labels: label_values(query.samples, dimensions, &total.values),
        sampled: true,
        total_ns: total.ns,
        threads: threads(total.ns, covered_ns),
    };
    totals.into_iter().map(wait).collect()
}

fn activity(query: &SampleQuery) -> Activity {
    let activity = query.activity(Dimension::Wait, MAX_SERIES, MAX_PERIODS);
    let series = activity.series.into_iter().map(|level| Series {
        labels: label_values(query.samples, &[Dimension::Wait], &[level.value]),
        total_ns: level.total_ns,
        threads: level.threads.into_iter().map(rounded).collect(),
    });
    Activity {
        sampled: true,
        started_at: words::precise_timestamp(words::moment(activity.start_unix_ns)),
        period_ns: activity.step_ns,
        covered_ns: activity.covered_ns,
        series: series.collect(),
    }
}

/// Each value as text under its dimension's name. A process also has its PID and a query its id, so that no
/// reader has to parse the text.
fn label_values(samples: &Samples, dimensions: &[Dimension], values: &[Value]) -> LabelValues {
    let mut fields = LabelValues::new();
    for (dimension, value) in dimensions.iter().zip(values) {
        let name = dimension.name();
        let text = (*value != Value::None).then(|| stored(samples).of(*dimension, value));
        fields.insert(name.clone(), text.into());
        let (key, id) = match value {
            Value::Actor(actor) => (format!("{name}_pid"), actor.pid.into()),
            Value::Statement(id @ Statement::Id(_)) => {
                ("query_id".to_owned(), statement_key(*id).into())
            }
            Value::Statement(hash) => ("fingerprint".to_owned(), statement_key(*hash).into()),
            _ => continue,
        };
        fields.insert(key, id);
    }
    fields
}

fn stored(samples: &Samples) -> Labels<'_> {
    Labels { samples, audience: Audience::Stored }
}

/// The mean number of threads that a thread time stands for.
fn threads(ns: u64, covered_ns: u64) -> f64 {
    rounded(ns as f64 / covered_ns.max(1) as f64)
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}
