//! The kernel's own counters, which `watch` reads all the time.

use std::io::{self, Write};

use super::{
    table,
    text::{count, duration, inert, per_second, percent},
};
use crate::{model::Profile, report::Watch};

pub fn write(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    let (Some(Watch { machine, .. }), span_ns) = (Watch::new(profile), profile.span_ns()) else {
        return Ok(());
    };
    let cpus_ns =
        machine.iter().filter(|(name, _)| name.starts_with("cpu.")).map(|(_, ns)| ns).sum();
    table::write_dated(out, &format!("The whole machine in {}", duration(span_ns)), profile)?;
    writeln!(out)?;
    for (name, &amount) in &machine {
        let (total, share) = match name.split_once('.').map(|parts| parts.0) {
            Some("cpu") => (duration(amount), percent(amount, cpus_ns) + " of the CPUs"),
            Some("pressure") => (duration(amount), percent(amount, span_ns) + " of the time"),
            _ => (count(amount), per_second(amount, span_ns) + " a second"),
        };
        writeln!(out, "{:<16} {total:>14}  {share}", inert(name.trim_end_matches("_ns")))?;
    }
    let cost = percent(profile.overhead_ns, cpus_ns);
    writeln!(
        out,
        "{:<16} {:>14}  {cost} of the CPUs",
        "the profiler",
        duration(profile.overhead_ns)
    )
}
