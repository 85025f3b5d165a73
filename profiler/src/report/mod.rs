//! The public JSON report. Fields are only ever added; `docs/json.md` describes each.

mod process;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::process::{Process, errno_name, ranked_rows};
use crate::profile::{self, Host, Loss, Profile, name_from_bytes};

const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Report<'a> {
    format: u32,
    started_at: String,
    duration_ns: u64,
    host: &'a Host,
    target: Target<'a>,
    settings: &'a BTreeMap<String, String>,
    collectors: BTreeMap<&'a str, Collector>,
    lost: BTreeMap<Loss, u64>,
    overhead_ns: u64,
    processes: Vec<Process<'a>>,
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
struct Collector {
    status: &'static str,
    reason: Option<String>,
    covered_ns: u64,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let profile::Context { host, target, settings, collectors } = &profile.context;
        let active =
            || Collector { status: "active", reason: None, covered_ns: profile.duration_ns };
        Self {
            format: FORMAT,
            started_at: humantime::format_rfc3339_micros(
                profile.started_at.max(std::time::UNIX_EPOCH),
            )
            .to_string(),
            duration_ns: profile.duration_ns,
            host,
            target: Target {
                whole_machine: target.is_whole_machine(),
                pids: &target.pids,
                names: target.names.iter().map(|name| name_from_bytes(name)).collect(),
                cgroups: target.cgroups.iter().map(|path| path.display().to_string()).collect(),
                command: target.command.as_ref().map(|path| path.display().to_string()),
                children: target.children,
            },
            settings,
            collectors: collectors.iter().map(|name| (name.as_str(), active())).collect(),
            lost: profile.losses(),
            overhead_ns: profile.overhead_ns,
            processes: Process::ranked(profile),
        }
    }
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
