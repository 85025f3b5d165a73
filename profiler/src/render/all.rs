//! Any of the tables, from one profile.

use std::io::{self, Write};

use super::{table::View, text::inert};
use crate::{
    model::{Mode, Profile, collector},
    report::flame::Flame,
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Table {
    Findings,
    Time,
    Syscalls,
    Futex,
    Faults,
    Softirqs,
    Flame,
    Machine,
    Settings,
}

impl Table {
    pub const ALL: &[Self] = &[
        Self::Findings,
        Self::Time,
        Self::Syscalls,
        Self::Futex,
        Self::Faults,
        Self::Softirqs,
        Self::Flame,
        Self::Machine,
        Self::Settings,
    ];

    pub fn is_in(self, profile: &Profile) -> bool {
        let collectors: &[&str] = match self {
            Self::Findings | Self::Time => &[collector::TIME],
            Self::Syscalls => &[collector::SYSCALLS],
            Self::Futex => &[collector::FUTEX],
            Self::Faults => &[collector::FAULTS, collector::STALLS],
            Self::Softirqs => &[collector::SOFTIRQS, collector::HARDIRQS],
            Self::Flame => &[collector::STACKS],
            Self::Machine => return profile.has_gaps(),
            Self::Settings => return true,
        };
        collectors.iter().any(|name| profile.context.has(name))
    }
}

/// Each as its own command prints it. The footer comes once, at the end.
pub fn write(
    out: &mut impl Write,
    profile: &Profile,
    tables: &[Table],
    view: View,
    mode: Mode,
) -> io::Result<()> {
    for (index, table) in tables.iter().enumerate() {
        if index != 0 {
            writeln!(out, "\n{}\n", "-".repeat(super::table::TERMINAL_WIDTH))?;
        }
        match table {
            Table::Findings => super::findings::write(out, profile)?,
            Table::Time => super::time::write(out, profile, view)?,
            Table::Syscalls => super::syscalls::write(out, profile, view)?,
            Table::Futex => super::futex::write(out, profile, view)?,
            Table::Faults => super::faults::write(out, profile, view)?,
            Table::Softirqs => super::interrupts::write(out, profile, view)?,
            Table::Flame => {
                super::flame::write(out, profile, &Flame::new(profile, mode), view.top)?
            }
            Table::Machine => super::machine::write(out, profile)?,
            Table::Settings => {
                writeln!(out, "Settings of {}\n", inert(&profile.context.host.name))?;
                for (name, value) in profile.settings() {
                    writeln!(out, "{:<40} {}", inert(&name), inert(&value.to_string()))?;
                }
            }
        }
    }
    super::table::write_footer(out, profile)
}
