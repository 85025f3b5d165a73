//! The futex table.

use std::io::{self, Write};

use super::{table::*, text};
use crate::model::{Profile, Row, Section};

const TIMEOUTS: Column = Column("TIMEOUTS", 8, |row, _| text::count(row.timeouts()));

const LAYOUT: Layout = Layout {
    filter: |section| section == Section::Futexes,
    noun: ["wait", "waits"],
    heading: "FUTEX",
    columns: &[count("WAITS"), TIMEOUTS, TOTAL, BLOCKED, RUN_QUEUE, P99],
    shows_parts: false,
    rank: Row::time_ns,
};

pub fn write(out: &mut impl Write, profile: &Profile, view: View) -> io::Result<()> {
    write_processes(out, profile, &LAYOUT, view)?;
    super::postgres::write(out, profile, view.top)
}
