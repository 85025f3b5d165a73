//! The public JSON report. Fields are only ever added; `docs/json.md` describes each.

pub mod cost;
pub mod diff;
pub mod findings;
pub mod flame;
pub mod postgres;
mod process;
mod row;
mod time;
pub mod words;

use std::collections::BTreeMap;

use serde::Serialize;

use self::row::Rows;
pub use self::{
    process::Process,
    row::{Filter, SYSCALLS, errno_name, ranked_rows},
    time::Time,
};
use crate::model::{
    self, Host, Loss, Prices, Profile, Section, collector, counter, name_from_bytes,
};

const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Report<'a> {
    format: u32,
    started_at: String,
    duration_ns: u64,
    host: &'a Host,
    target: Target<'a>,
    settings: model::Settings,
    collectors: BTreeMap<&'a str, Collector<'a>>,
    lost: BTreeMap<Loss, u64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    caveats: &'a [String],
    overhead_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    watch: Option<Watch<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prices: Option<Prices>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stacks: Option<flame::Quality<'a>>,
    #[serde(flatten)]
    diagnosis: Option<findings::Diagnosis>,
    processes: Vec<Process<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cpus: Vec<Cpu<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    daemons: &'a BTreeMap<String, BTreeMap<String, u64>>,
}

/// What a profile that is made of windows adds.
#[derive(Serialize)]
pub struct Watch<'a> {
    pub windows: u64,
    covered_ns: u64,
    /// The whole machine's counters, over all of the time.
    pub machine: BTreeMap<&'a str, u64>,
}

impl<'a> Watch<'a> {
    pub fn new(profile: &'a Profile) -> Option<Self> {
        let counters = profile.counters.iter();
        profile.has_gaps().then(|| Self {
            windows: profile.gaps.unwrap_or_default().windows,
            covered_ns: profile.duration_ns,
            machine: counters
                .filter_map(|(name, &count)| Some((name.strip_prefix(counter::MACHINE)?, count)))
                .collect(),
        })
    }
}

#[derive(Serialize)]
struct Cpu<'a> {
    cpu: u32,
    idle_ns: u64,
    steal_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    softirqs: Option<Rows<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hardirqs: Option<Rows<'a>>,
}

#[derive(Serialize)]
struct Target<'a> {
    whole_machine: bool,
    pids: &'a [u32],
    names: Vec<String>,
    cgroups: Vec<String>,
    command: Option<String>,
    children: bool,
}

#[derive(Serialize)]
struct Collector<'a> {
    status: &'static str,
    reason: Option<&'a str>,
    covered_ns: u64,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let model::Context { host, target, collectors, prices, sampling, .. } = &profile.context;
        let status = |name, reason: &'a Option<String>| match reason {
            None => {
                Collector { status: "active", reason: None, covered_ns: profile.covered_ns(name) }
            }
            Some(reason) => {
                Collector { status: "unavailable", reason: Some(reason), covered_ns: 0 }
            }
        };
        let cpu = |(&number, cpu): (&u32, &'a model::Cpu)| {
            let list = |name, filter| {
                profile.context.has(name).then_some(Rows {
                    rows: &cpu.rows,
                    filter,
                    is_split: false,
                })
            };
            Cpu {
                cpu: number,
                idle_ns: cpu.idle_ns,
                steal_ns: cpu.steal_ns,
                softirqs: list(collector::SOFTIRQS, |section| section == Section::Softirqs),
                hardirqs: list(collector::HARDIRQS, |section| section == Section::Hardirqs),
            }
        };
        Self {
            format: FORMAT,
            started_at: timestamp(profile),
            duration_ns: profile.span_ns(),
            watch: Watch::new(profile),
            host,
            target: Target {
                whole_machine: target.is_whole_machine(),
                pids: &target.pids,
                names: target.names.iter().map(|name| name_from_bytes(name)).collect(),
                cgroups: target.cgroups.iter().map(|path| path.display().to_string()).collect(),
                command: target.command.as_ref().map(|path| path.display().to_string()),
                children: target.children,
            },
            settings: profile.settings(),
            collectors: collectors
                .iter()
                .map(|(name, reason)| (name.as_str(), status(name, reason)))
                .collect(),
            lost: profile.losses(),
            caveats: &profile.context.notes,
            overhead_ns: profile.overhead_ns,
            prices: profile.context.has(collector::TIME).then_some(*prices),
            stacks: sampling.and_then(|sampling| {
                flame::Quality::new(profile, &flame::Flame::new(profile, sampling.mode))
            }),
            diagnosis: findings::Diagnosis::is_possible(profile)
                .then(|| findings::Diagnosis::new(profile)),
            processes: Process::ranked_by(profile, Process::rank),
            cpus: profile.cpus.iter().map(cpu).collect(),
            daemons: &profile.daemons,
        }
    }
}

fn timestamp(profile: &Profile) -> String {
    humantime::format_rfc3339_micros(profile.started_at.max(std::time::UNIX_EPOCH)).to_string()
}

/// What `profiler check` found.
#[derive(Serialize)]
pub struct Check {
    format: u32,
    pub host: Host,
    pub collectors: BTreeMap<&'static str, Availability>,
}

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Availability {
    Available,
    Unavailable { reason: String, cure: String },
}

impl Check {
    pub fn new(host: Host, collectors: BTreeMap<&'static str, Availability>) -> Self {
        Self { format: FORMAT, host, collectors }
    }
}
