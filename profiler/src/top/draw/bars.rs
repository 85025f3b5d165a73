//! Draws the lines around the panes: the header above them, and the key bar or a prompt below.

use ratatui::{buffer::Buffer, layout::Rect, style::Color};

use super::{
    pen::{Pen, width, wrap},
    theme::{ACCENT, ALARM, BOLD, DIM, PLAIN, REVERSED, WARNING},
};
use crate::{
    top::{
        app::{App, Focus},
        contents::{Source, age, one_line},
        timeline::{self, Motion},
    },
    words,
};

/// The most lines of a notice, such as the reason why a recording was not saved.
const MAX_NOTICE_LINES: usize = 3;

/// Draws the header, and returns its number of lines.
pub fn header(app: &App, frame: &mut Buffer, area: Rect) -> usize {
    title(app, &mut Pen::new(frame, area, 0));
    let mut lines = 1 + sessions(app, frame, area);
    let ended = "The targets have exited. Their samples stay here until you quit.";
    let ended = (app.source == Source::Ended).then(|| ended.to_owned());
    let logged = app.messages.lines().into_iter().rev();
    let caveats: Vec<_> = ended.into_iter().chain(app.caveats()).chain(logged).collect();
    if let Some(first) = caveats.first() {
        let mut pen = Pen::new(frame, area, lines);
        match caveats.len() - 1 {
            0 if width(first) <= pen.room() => &mut pen,
            0 => pen.put_last(" (? shows all)", DIM),
            more => pen.put_last(&format!(" (? shows {more} more)"), DIM),
        }
        .put(first, WARNING);
        lines += 1;
    }
    if !app.contents.breadcrumb.is_empty() {
        breadcrumb(&app.contents.breadcrumb, &mut Pen::new(frame, area, lines));
        lines += 1;
    }
    lines
}

/// Draws the sessions by state and the oldest snapshot under the title, on one line if they fit. Returns the
/// number of lines.
fn sessions(app: &App, frame: &mut Buffer, area: Rect) -> usize {
    let (label, snapshot_label) = ("Sessions ", "Oldest snapshot ");
    let (counts, snapshot) = (&app.contents.sessions, &app.contents.oldest_snapshot);
    let needs = counts.as_ref().map_or(0, |counts| width(counts) + 2)
        + snapshot.as_ref().map_or(0, |holder| snapshot_label.len() + width(holder));
    let spare = usize::from(area.width).checked_sub(needs);
    let mut pen = Pen::new(frame, area, 1);
    if let Some(counts) = counts {
        let is_crowded = spare.is_some_and(|spare| spare < label.len());
        pen.put(if is_crowded { "" } else { label }, DIM).put(counts, PLAIN).skip(2);
    }
    let Some(holder) = snapshot else { return counts.iter().count() };
    let lines = if spare.is_none() && counts.is_some() { 2 } else { 1 };
    let mut pen = if lines == 2 { Pen::new(frame, area, 2) } else { pen };
    pen.put(snapshot_label, DIM).put(holder, PLAIN);
    lines
}

fn title(app: &App, pen: &mut Pen) {
    let periods = &app.profile.samples.periods;
    let (end_ns, latest_ns) = (app.timeline.end_ns(periods), timeline::extent(periods).end);
    let (state, colour) = match (app.source, app.timeline.motion) {
        (Source::Live, Motion::Following) => ("LIVE".to_owned(), Color::Green),
        (Source::Live, _) => (format!("PAUSED {} ago", age(latest_ns - end_ns)), Color::Yellow),
        (_, Motion::Playing { .. }) => ("REPLAY playing".to_owned(), Color::Cyan),
        (Source::Ended, _) => ("ENDED".to_owned(), Color::Yellow),
        (Source::Recording, _) => ("REPLAY paused".to_owned(), Color::Cyan),
    };
    pen.put_last(&format!(" {state} "), BOLD.patch(REVERSED).fg(colour));
    if !periods.is_empty() {
        let format = if app.source == Source::Recording { " %F %T %Z " } else { " %T " };
        pen.put_last(&app.clock(end_ns, format), BOLD);
        let hz = app.contents.frequency_hz;
        pen.put_last(&format!(" {} Hz ", words::rounded(hz, usize::from(hz < 3.0))), PLAIN);
    }
    let context = &app.profile.context;
    pen.put("profiler top ", ACCENT).put(&words::target(&context.target), BOLD);
    if !context.host.name.is_empty() && pen.room() > 8 {
        pen.put(" on ", PLAIN).put(&context.host.name, PLAIN);
    }
}

/// Names the steps by which the view is narrowed. The longest names are cut first.
fn breadcrumb(names: &[String], pen: &mut Pen) {
    let names: Vec<_> = names.iter().map(|name| one_line(name)).collect();
    pen.put("All", PLAIN);
    let needs = |most: usize| names.iter().map(|name| 3 + width(name).min(most)).sum::<usize>();
    let most = (1..=pen.room()).rfind(|&most| needs(most) <= pen.room()).unwrap_or(1);
    for name in &names {
        pen.put(" › ", DIM).column(name, ACCENT, width(name).min(most), false);
    }
}

/// Draws the key bar or a prompt on the last line, and any notice above it. Returns their number of lines.
pub fn footer(app: &App, frame: &mut Buffer, area: Rect) -> usize {
    let last = usize::from(area.height).saturating_sub(1);
    let mut pen = Pen::new(frame, area, last);
    match &app.focus {
        Focus::Rows => key_bar(app, &mut pen),
        Focus::Search => prompt(&mut pen, "Filter", &app.choice.search, "", "keep"),
        Focus::Save(typed) => prompt(&mut pen, "Save as", typed, &app.default_name(), "save"),
        Focus::Page(..) => keys(&mut pen, &[("↑↓", "scroll", 1), ("Esc", "close", 0)]),
    }
    let Some(notice) = &app.notice else { return 1 };
    let lines = wrap(&notice.text, area.width.into());
    let count = lines.len().min(MAX_NOTICE_LINES).min(last);
    for (line, text) in (last - count..last).zip(lines) {
        Pen::new(frame, area, line)
            .put(&text, if notice.is_error { ALARM } else { BOLD.fg(Color::Green) });
    }
    1 + count
}

fn prompt(pen: &mut Pen, label: &str, typed: &str, default: &str, action: &str) {
    pen.put(&format!("{label}: "), ACCENT);
    if pen.room() > 24 + width(typed).max(default.len()) {
        pen.put_last(" cancel", PLAIN).put_last("Esc", ACCENT);
        pen.put_last(&format!(" {action}  "), PLAIN).put_last("Enter", ACCENT);
    }
    // The end of a long text stays in sight.
    let mut tails = typed.char_indices().map(|(start, _)| &typed[start..]);
    let tail = tails.find(|tail| width(tail) < pen.room()).unwrap_or_default();
    pen.put(tail, PLAIN).put(" ", REVERSED).put(if typed.is_empty() { default } else { "" }, DIM);
}

fn key_bar(app: &App, pen: &mut Pen) {
    let (is_live, motion) = (app.source == Source::Live, app.timeline.motion);
    let space = match (is_live, motion) {
        (true, Motion::Following) | (_, Motion::Playing { .. }) => "pause",
        (true, Motion::Paused { .. }) => "live",
        (false, Motion::Following | Motion::Paused { .. }) => "play",
    };
    let search = &app.choice.search;
    if !search.is_empty() {
        pen.column(
            &format!("/{search}"),
            WARNING.patch(REVERSED),
            (1 + width(search)).min(20),
            false,
        );
        pen.skip(2);
    }
    let mut all = vec![("Enter", "narrow", 2)];
    all.extend((!search.is_empty()).then_some(("Esc", "clear", 1)));
    all.extend((search.is_empty() && !app.trail.is_empty()).then_some(("Esc", "back", 1)));
    all.extend([
        ("i", "details", 6),
        ("Tab", "table", 8),
        ("Space", space, 3),
        ("←→", "time", 3),
        ("+-", "span", 5),
        ("/", "filter", 4),
        ("o", "order", 7),
        ("a", "idle", 9),
        ("s", "save", 4),
        ("?", "help", 0),
        ("q", "quit", 0),
    ]);
    keys(pen, &all);
}

/// Lists keys with their actions. Those with the highest ranks are left out if not all fit.
fn keys(pen: &mut Pen, all: &[(&str, &str, u8)]) {
    let up_to = |most: u8| all.iter().filter(move |&&(.., rank)| rank <= most);
    let needs =
        |most| up_to(most).map(|(key, action, _)| width(key) + action.len() + 3).sum::<usize>();
    let most = (0..10).rfind(|&most| needs(most) <= pen.room() + 2).unwrap_or(0);
    for (key, action, _) in up_to(most) {
        pen.put(key, ACCENT).skip(1).put(action, PLAIN).skip(2);
    }
}
