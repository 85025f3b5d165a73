//! Shows the diagnosis: ranked problems, advisory notes, and the rules that could not be checked.

use std::collections::BTreeMap;

use super::{
    common::{Options, header},
    ledger, samples,
};
use crate::{
    analysis::Analysis,
    document::Block,
    explain::{Diagnosis, Finding},
    model::{Coverage, samples::Audience},
    words::{duration, percent},
};

/// The most rows in each application-specific table, such as PostgreSQL's, that follows the diagnosis.
const ENRICHER_ROWS: usize = 6;

/// The output of `profiler diagnose`: the problems found, then the thread time that they were judged against.
pub fn with_ledger(analysis: Analysis, audience: Audience) -> Vec<Block> {
    let diagnosis = analysis.diagnose();
    let mut blocks = vec![header(
        &format!("{} of work and waiting", duration(diagnosis.busy_ns)),
        analysis.profile,
    )];
    if analysis.profile.coverage() == Coverage::Sampled {
        let advice = "No tracing window fell in this time. Take a longer span, or see `--show machine,flame`.";
        blocks.extend([Block::Space, Block::Line(advice.to_owned())]);
        blocks.extend(samples::mention(analysis));
        return blocks;
    }
    blocks.extend(with_blocker(analysis, &diagnosis));
    blocks.extend(ledger::of_all(&analysis.threads()));
    blocks.extend(analysis.enricher_tables(ENRICHER_ROWS, audience));
    blocks.extend(samples::fingerprints(
        analysis,
        Options { top: ENRICHER_ROWS, audience, ..<_>::default() },
    ));
    blocks.extend(remarks(&diagnosis));
    blocks
}

/// The first lasting blocker, if there is one, and then the diagnosed problems.
pub fn with_blocker(analysis: Analysis, diagnosis: &Diagnosis) -> Vec<Block> {
    let mut blocks = samples::mention(analysis);
    if blocks.is_empty() || !diagnosis.findings.is_empty() {
        blocks.extend(ranked(diagnosis));
    }
    blocks
}

/// Each diagnosed problem with its time cost, evidence, settings and advice.
fn ranked(diagnosis: &Diagnosis) -> Vec<Block> {
    if diagnosis.findings.is_empty() {
        return vec![Block::Space, Block::Line("Nothing stands out.".to_owned())];
    }
    let mut blocks = Vec::new();
    for (finding, rank) in diagnosis.findings.iter().zip(1..) {
        let settings: Vec<_> =
            finding.settings.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        let fields = [
            ("Cost:", cost(finding, diagnosis)),
            ("Evidence:", finding.evidence.clone()),
            ("Settings:", settings.join("; ")),
            ("Next:", finding.advice.clone()),
        ];
        blocks.extend([
            Block::Space,
            Block::Heading(format!("{rank}. {} ({})", finding.title, finding.id)),
        ]);
        let fields = fields.into_iter().filter(|(_, text)| !text.is_empty());
        blocks.extend(fields.map(|(label, text)| Block::Field { label, text }));
    }
    blocks
}

/// The diagnosis's advisory notes, and its rules that could not be checked, grouped by the reason.
pub fn remarks(diagnosis: &Diagnosis) -> Vec<Block> {
    let mut blocks = Vec::new();
    blocks.extend((!diagnosis.notes.is_empty()).then_some(Block::Space));
    blocks.extend(diagnosis.notes.iter().map(|note| Block::Paragraph(format!("Note: {note}"))));
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    diagnosis
        .not_checked
        .iter()
        .for_each(|(id, reason)| by_reason.entry(reason).or_default().push(*id));
    if !by_reason.is_empty() {
        blocks.extend([Block::Space, Block::Aside("Not checked:".to_owned())]);
    }
    blocks.extend(
        by_reason
            .into_iter()
            .map(|(reason, ids)| Block::item(format!("{}: {reason}", ids.join(", ")))),
    );
    blocks
}

/// One log message for each diagnosed problem.
pub fn log_lines(diagnosis: &Diagnosis) -> Vec<String> {
    let line = |(finding, rank): (&Finding, u32)| {
        let Finding { title, id, evidence, advice, .. } = finding;
        format!("{rank}. {title} ({id}): {}. {evidence} Next: {advice}", cost(finding, diagnosis))
    };
    let nothing =
        diagnosis.findings.is_empty().then(|| "Nothing stands out among the targets".to_owned());
    diagnosis.findings.iter().zip(1..).map(line).chain(nothing).collect()
}

/// Describes the time that a diagnosed problem costs, its share of busy time, and the problems that cause it.
fn cost(finding: &Finding, diagnosis: &Diagnosis) -> String {
    let mut text = duration(finding.cost_ns);
    // Time that is measured for the whole machine can exceed the traced processes' busy time.
    if finding.cost_ns <= diagnosis.busy_ns {
        text += &format!(
            ", {} of the time that is not idle",
            percent(finding.cost_ns, diagnosis.busy_ns)
        );
    }
    if !finding.explained_by.is_empty() {
        text += &format!("; a symptom of {}", finding.explained_by.join(" and "));
    }
    text
}
