//! Shows the episodes of a profile: the start, end, size and cause of each. It also lists the profile's marks.

use jiff::Timestamp;

use crate::{
    document::Block,
    explain::{Diagnosis, Episode},
    model::Mark,
    words::{self, counted, duration, rounded, whole_percent},
};

/// On one screen: the most marks that are listed, and the most characters of each.
const MAX_MARKS: usize = 5;
const MAX_MARK_LENGTH: usize = 70;

/// How far the span that is suggested for an episode reaches beyond it, in nanoseconds, so that it shows the end.
const ZOOM_MARGIN_NS: u64 = 2_000_000_000;

/// The episodes in time order. Unless `is_whole`, only the first finding of each is given, without its evidence.
pub(super) fn list(
    Diagnosis { episodes, unexamined_rises, .. }: &Diagnosis,
    is_whole: bool,
) -> Vec<Block> {
    let count = counted(episodes.len() as u64, "episode stands", "episodes stand");
    let more = match *unexamined_rises as u64 {
        0 => String::new(),
        more => format!(
            " A shorter span would show {}.",
            counted(more, "smaller rise", "smaller rises")
        ),
    };
    let mut blocks = vec![Block::Paragraph(format!(
        "The load was uneven: {count} out.{more} Times are in UTC."
    ))];
    for (episode, number) in episodes.iter().zip(1..) {
        let [start, end] = [episode.start_unix_ns, episode.end_unix_ns].map(to_the_second);
        let is_one_day = start.strftime("%F").to_string() == end.strftime("%F").to_string();
        blocks.push(Block::Space);
        blocks.push(Block::Heading(format!(
            "Episode {number}: {} to {} ({}{})",
            start.strftime("%F %T"),
            end.strftime(if is_one_day { "%T" } else { "%F %T" }),
            words::age(episode.duration_ns),
            if episode.ongoing { ", up to the end of the span" } else { "" }
        )));
        let lead = episode.findings.first();
        let ids = episode.findings.iter().map(|finding| finding.id).collect::<Vec<_>>().join(", ");
        let fields = [
            ("Size:", Some(size(episode))),
            (
                "Cause:",
                Some(
                    episode.cause.clone() + &lead.map(|_| format!(" ({ids})")).unwrap_or_default(),
                ),
            ),
            (
                "Evidence:",
                lead.map(|lead| lead.evidence.clone())
                    .filter(|it| is_whole && *it != episode.cause),
            ),
            ("Next:", lead.map(|lead| lead.advice.clone())),
        ];
        blocks.extend(
            fields
                .into_iter()
                .filter_map(|(label, text)| Some(Block::Field { label, text: text? })),
        );
        let commands = lead
            .filter(|_| episode.ongoing || is_whole)
            .into_iter()
            .flat_map(|lead| &lead.commands);
        blocks.extend(commands.enumerate().map(|(place, text)| Block::Command {
            label: if place == 0 { "Run:" } else { "" },
            text: text.clone(),
        }));
    }
    blocks
}

/// The options that narrow a report on the history to the largest episode.
pub(super) fn hint(episodes: &[Episode]) -> Option<Block> {
    let largest = episodes.iter().max_by_key(|episode| episode.busy_ns)?;
    let ends = [
        largest.start_unix_ns.saturating_sub(ZOOM_MARGIN_NS),
        largest.end_unix_ns.saturating_add(ZOOM_MARGIN_NS),
    ];
    let [start, end] = ends.map(to_the_second);
    Some(Block::Command { label: "Zoom in:", text: format!("--since {start} --until {end}") })
}

/// The incidents and the changes of settings. Unless `is_whole`, only the latest few are given, on a line each.
pub(super) fn marks(marks: &[Mark], is_whole: bool) -> Vec<Block> {
    if marks.is_empty() {
        return Vec::new();
    }
    let (hidden, shown) =
        marks.split_at(if is_whole { 0 } else { marks.len().saturating_sub(MAX_MARKS) });
    let mut blocks =
        vec![Block::Space, Block::Heading("Incidents and changed settings".to_owned())];
    let count = counted(hidden.len() as u64, "earlier one", "earlier ones");
    blocks.extend((!hidden.is_empty()).then(|| Block::item(format!("--all shows {count}."))));
    for mark in shown {
        let text =
            if is_whole { mark.text.clone() } else { words::excerpt(&mark.text, MAX_MARK_LENGTH) };
        blocks.push(Block::item(format!(
            "{}  {text}",
            to_the_second(mark.unix_ns).strftime("%F %T")
        )));
    }
    blocks
}

fn to_the_second(unix_ns: u64) -> Timestamp {
    let seconds = unix_ns / 1_000_000_000 + u64::from(unix_ns % 1_000_000_000 >= 500_000_000);
    Timestamp::from_second(seconds as i64).unwrap_or(Timestamp::UNIX_EPOCH)
}

fn size(episode: &Episode) -> String {
    format!(
        "{} of work and waiting: {} active threads on average and {} at the peak, against the usual {}. {} of it is {}.",
        duration(episode.busy_ns),
        rounded(episode.busy_ns as f64 / episode.duration_ns.max(1) as f64, 1),
        rounded(episode.peak_threads, 1),
        rounded(episode.usual_threads, 1),
        whole_percent(episode.wait_ns, episode.busy_ns),
        episode.wait
    )
}
