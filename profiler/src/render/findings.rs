//! The diagnosis, for a terminal.

use std::io::{self, Write};

use super::{
    postgres, table,
    text::{duration, inert, percent},
    time,
};
use crate::{
    model::Profile,
    report::findings::{Diagnosis, Finding},
};

const WIDTH: usize = 96;
/// How many wait events and queries follow the ledger.
const TOP: usize = 6;

fn write_wrapped(out: &mut impl Write, label: &str, text: &str) -> io::Result<()> {
    let mut line = label.to_owned();
    for word in inert(text).split(' ') {
        if line.len() + word.len() >= WIDTH && line.len() > label.len() {
            writeln!(out, "{line}")?;
            line = " ".repeat(label.len());
        }
        line = line + " " + word;
    }
    writeln!(out, "{line}")
}

pub fn cost(finding: &Finding, diagnosis: &Diagnosis) -> String {
    match finding.cost_ns <= diagnosis.busy_ns {
        true => format!(
            "{}, {} of the time that is not idle",
            duration(finding.cost_ns),
            percent(finding.cost_ns, diagnosis.busy_ns)
        ),
        false => duration(finding.cost_ns),
    }
}

/// One line for each finding.
pub fn log_lines(diagnosis: &Diagnosis) -> Vec<String> {
    let line = |(finding, rank): (&Finding, u32)| {
        let Finding { title, id, evidence, advice, .. } = finding;
        format!("{rank}. {title} ({id}): {}. {evidence} Next: {advice}", cost(finding, diagnosis))
    };
    let nothing =
        diagnosis.findings.is_empty().then(|| "Nothing stands out among the targets".to_owned());
    diagnosis.findings.iter().zip(1..).map(line).chain(nothing).collect()
}

pub fn write(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    let diagnosis = Diagnosis::new(profile);
    table::write_header(
        out,
        &format!("{} of work and waiting", duration(diagnosis.busy_ns)),
        profile,
    )?;
    if profile.coverage() == crate::model::Coverage::Sampled {
        return writeln!(
            out,
            "\nNo window fell in this time. Take a longer span, or see `--show machine,flame`."
        );
    }
    if diagnosis.findings.is_empty() {
        writeln!(out, "\nNothing stands out.")?;
    }
    for (finding, rank) in diagnosis.findings.iter().zip(1..) {
        writeln!(out, "\n{rank}. {} ({})", finding.title, finding.id)?;
        write_wrapped(out, "   Cost:    ", &cost(finding, &diagnosis))?;
        write_wrapped(out, "   Evidence:", &finding.evidence)?;
        if !finding.settings.is_empty() {
            write_wrapped(out, "   Settings:", &finding.settings_text())?;
        }
        write_wrapped(out, "   Next:    ", &finding.advice)?;
    }
    time::write_sum(out, profile)?;
    postgres::write(out, profile, TOP)?;
    for (index, note) in diagnosis.notes.iter().enumerate() {
        write!(out, "{}", if index == 0 { "\n" } else { "" })?;
        write_wrapped(out, "Note:", note)?;
    }
    if !diagnosis.not_checked.is_empty() {
        writeln!(out, "\nNot checked:")?;
    }
    let mut by_reason = std::collections::BTreeMap::<_, Vec<_>>::new();
    diagnosis
        .not_checked
        .iter()
        .for_each(|(id, reason)| by_reason.entry(reason).or_default().push(*id));
    by_reason.into_iter().try_for_each(|(reason, ids)| {
        write_wrapped(out, "   ", &format!("{}: {reason}", ids.join(", ")))
    })
}
