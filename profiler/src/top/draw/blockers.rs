//! Draws the blockers. Each has a line, and the selected one, or else the first, has as many more as fit.

use ratatui::{buffer::Buffer, layout::Rect, style::Style};

use super::{
    pen::{Pen, wrap},
    theme::{ACCENT, ALARM, BOLD, DIM, PLAIN, REVERSED, WARNING},
};
use crate::{
    query::samples::Persistence,
    top::{
        app::App,
        contents::{Blocker, MAX_LISTED, threads},
    },
};

/// The cells to the left of a blocker's name: the mark of the selection and the number of waiting threads.
const INDENT: usize = 7;

/// A line under a blocker's name. Those with the highest ranks are left out if not all fit.
struct Detail {
    rank: u8,
    parts: [(String, Style); 2],
}

pub fn draw(app: &App, frame: &mut Buffer, area: Rect) {
    let blockers = &app.contents.blockers;
    let has_heading = area.height > 2 || blockers.is_empty();
    if has_heading {
        heading(blockers, &mut Pen::new(frame, area, 0));
    }
    let selected = app.selection.is_blocker.then_some(app.selection.index);
    let open = selected.unwrap_or(0);
    let Some(opened) = blockers.get(open) else { return };
    let mut line = usize::from(has_heading);
    let room = usize::from(area.height).saturating_sub(line + 1);
    // Other blockers that still block matter more than this one's details, and the rest matter less.
    let ongoing = blockers.iter().filter(|it| it.persistence == Persistence::Ongoing).count();
    let mut details = details(opened, usize::from(area.width).saturating_sub(INDENT));
    let kept = match opened.persistence == Persistence::Brief && blockers.len() > 1 {
        true => usize::from(selected.is_some()) * room / 2,
        false => room - ongoing.saturating_sub(1).min(room / 2),
    };
    while details.len() > kept {
        let least = (0..details.len()).max_by_key(|&index| details[index].rank).unwrap_or(0);
        details.remove(least);
    }
    let others = room - details.len();
    for (index, blocker) in blockers.iter().enumerate().skip(open.saturating_sub(others)) {
        let (mut pen, is_selected) = (Pen::new(frame, area, line), selected == Some(index));
        pen.put(if is_selected { "›" } else { " " }, ACCENT);
        pen.fill(if is_selected { REVERSED } else { PLAIN });
        pen.column(&threads(blocker.waiting), PLAIN, INDENT - 2, true).skip(1);
        let style = if blocker.persistence == Persistence::Ongoing { ALARM } else { PLAIN };
        pen.put("behind ", PLAIN).put(&blocker.name, if is_selected { BOLD } else { style });
        if !blocker.state.is_empty() {
            pen.put(", ", PLAIN).put(&blocker.state, PLAIN);
        }
        let is_closed = index != open || details.is_empty();
        if let Some(holds) = blocker.holds.as_ref().filter(|_| is_closed && pen.room() > 12) {
            pen.put(&format!(", for {holds}"), PLAIN);
        }
        line += 1;
        for Detail { parts, .. } in details.iter().filter(|_| index == open) {
            let mut pen = Pen::new(frame, area, line);
            pen.skip(INDENT).put(&parts[0].0, parts[0].1).put(&parts[1].0, parts[1].1);
            line += 1;
        }
    }
}

fn heading(blockers: &[Blocker], pen: &mut Pen) {
    pen.put("Blockers ", BOLD);
    for persistence in [Persistence::Ongoing, Persistence::Ended, Persistence::Brief] {
        let count = blockers.iter().filter(|it| it.persistence == persistence).count();
        let style = if persistence == Persistence::Ongoing { ALARM } else { PLAIN };
        let is_cut = blockers.get(MAX_LISTED - 1).is_some_and(|it| it.persistence == persistence);
        if count != 0 {
            let more = if is_cut { "+" } else { "" };
            pen.put(&format!(" {count}{more} {} ", persistence.name()), style);
        }
    }
    pen.put(if blockers.is_empty() { " none known " } else { "" }, PLAIN);
    pen.put(&"─".repeat(pen.room()), DIM);
}

fn details(blocker: &Blocker, room: usize) -> Vec<Detail> {
    let fact = |(label, text): &(&str, String)| {
        let rank = match *label {
            "Blocks:" => return None,
            "Holds:" | "Deadlock:" | "Unknown:" => 1,
            "Query:" | "Waits on:" => 2,
            "Session:" => 4,
            _ => 5,
        };
        Some(Detail { rank, parts: [(format!("{label:<9} "), DIM), (text.clone(), PLAIN)] })
    };
    let mut details: Vec<_> = blocker.facts.iter().filter_map(fact).collect();
    if let Some(advice) = &blocker.advice {
        let (run, mark) = advice.statement.as_ref().map_or(("", ""), |run| (run, " -- "));
        let start = format!("{run}{mark}");
        let lines = wrap(&format!("{start}{}", advice.remark), room);
        // The remark goes on in a second line only if that is the end of it, so a cut one shows as cut.
        match (&lines[..], lines.first().and_then(|first| first.strip_prefix(&start))) {
            ([_, second], Some(first)) if room > 100 => {
                let parts =
                    [(run.to_owned(), BOLD.patch(WARNING)), (format!("{mark}{first}"), WARNING)];
                details.push(Detail { rank: 0, parts });
                details
                    .push(Detail { rank: 1, parts: [(second.clone(), WARNING), <_>::default()] });
            }
            _ => {
                let remark = format!("{mark}{}", advice.remark);
                let parts = [(run.to_owned(), BOLD.patch(WARNING)), (remark, WARNING)];
                details.push(Detail { rank: 0, parts });
            }
        }
    }
    details.extend(blocker.waiters.iter().enumerate().map(|(index, line)| Detail {
        rank: if index == 0 { 3 } else { 6 },
        parts: [(line.clone(), PLAIN), <_>::default()],
    }));
    details
}
