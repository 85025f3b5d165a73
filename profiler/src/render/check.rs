//! The list that `profiler check` prints.

use std::io::{self, Write};

use super::text::inert;
use crate::report::{Availability, Check};

pub fn write(out: &mut impl Write, check: &Check) -> io::Result<()> {
    writeln!(out, "Linux {} on {}\n", inert(&check.host.kernel), inert(&check.host.name))?;
    for (name, availability) in &check.collectors {
        match availability {
            Availability::Available => writeln!(out, "{name:<16} available")?,
            Availability::Unavailable { reason, cure } => {
                writeln!(out, "{name:<16} unavailable\n  reason:  {reason}\n  cure:    {cure}")?;
            }
        }
    }
    Ok(())
}
