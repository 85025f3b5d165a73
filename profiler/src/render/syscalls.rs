//! The syscall table.

use std::io::{self, Write};

use super::{table::*, text};
use crate::{
    model::{Profile, Row, collector},
    report::SYSCALLS,
};

const ERRORS: Column = Column("ERRORS", 6, |row, _| text::count(row.errors.values().sum()));
const ON_CPU: Column = Column("ON CPU", 7, |row, _| time(row, row.on_cpu_ns()));

const PLAIN: Layout = Layout {
    filter: SYSCALLS,
    noun: ["call", "calls"],
    heading: "SYSCALL",
    columns: &[count("CALLS"), RATE, ERRORS, TOTAL, P50, P99, MAX],
    shows_parts: false,
    rank: Row::time_ns,
};
const SPLIT: Layout = Layout {
    columns: &[count("CALLS"), TOTAL, ON_CPU, BLOCKED, RUN_QUEUE, P99],
    // An idle process sleeps in one call for as long as any.
    rank: |row| row.on_cpu_ns() + row.runqueue_ns,
    ..PLAIN
};

pub fn write(out: &mut impl Write, profile: &Profile, view: View) -> io::Result<()> {
    write_processes(
        out,
        profile,
        if view.split && profile.context.has(collector::SCHEDULER) { &SPLIT } else { &PLAIN },
        view,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Loss, render::sample};

    #[test]
    fn the_table_ranks_a_stuck_call_first_and_keeps_a_hostile_name_inert() {
        let (mut profile, mut out) = (sample::profile(b"a\n\x1b[2J\xff"), Vec::new());
        profile.lose(Loss::Unpaired, 3);
        write(&mut out, &profile, View { top: 10, errors: true, histograms: true, split: false })
            .unwrap();
        write_footer(&mut out, &profile).unwrap();
        let expected = r"5 calls in 2.00 s, from 2027-01-15T08:00:00Z

a\n\u{1b}[2J\xff (PID 42): 5 calls, 2.00 s
SYSCALL               CALLS  PER SEC  ERRORS    TOTAL      P50      P99      MAX
futex                     0        -       0        -        -        -        -
  + 1 unfinished, 2.00 s inside the capture
read                      5      2.5       1  9.40 us  1.12 us  5.00 us  5.00 us
    1 EAGAIN
     1.02 us .. 2.05 us            4 |######################################
     2.05 us .. 4.10 us            0 |
     4.10 us .. 8.19 us            1 |##########

Lost: 3 events are missing: only their entry or their exit was seen
";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
