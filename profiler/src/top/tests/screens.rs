//! Checks what the screen shows of the incident, after each kind of key.

use insta::assert_snapshot;
use ratatui::style::Color;

use super::{incident::*, *};

const ADVICE: &str = "SELECT pg_terminate_backend(900);";

fn selected(screen: &str) -> &str {
    screen.lines().find(|line| line.starts_with('›')).unwrap()
}

#[test]
fn each_screen_is_as_it_was_reviewed() {
    let mut screens = String::new();
    for (keys, theme, size) in [
        ("", COLOUR, (80, 24)),
        ("2", MONOCHROME, (80, 24)),
        ("3", ASCII, (80, 24)),
        ("3a", MONOCHROME, (160, 50)),
        ("4++", MONOCHROME, (80, 24)),
        ("5←←←←←", MONOCHROME, (80, 24)),
        ("b\n", MONOCHROME, (80, 24)),
        ("bi", MONOCHROME, (80, 24)),
        ("b\n\n\n", MONOCHROME, (80, 24)),
        ("?", MONOCHROME, (80, 40)),
        ("", MONOCHROME, (40, 10)),
    ] {
        let mut app = live(60);
        press(&mut app, keys);
        screens += &format!("==== {keys:?} at {size:?}\n{}", text(&frame(&mut app, theme, size)));
    }
    assert_snapshot!(screens);
}

#[test]
fn the_chart_stacks_green_cpu_time_under_red_locks_at_their_true_heights() {
    let frame = frame(&mut live(60), COLOUR, (80, 24));
    // In the last second, one thread runs, four wait for a lock and one for its client. The scale ends at six.
    let rows: Vec<_> = (0..24).filter(|&y| "│┤".contains(frame[(4, y)].symbol())).take(5).collect();
    assert_eq!(frame[(3, rows[0])].symbol(), "6");
    let eighths = |colour: u8| -> usize {
        let of_cell = |&y: &u16| {
            let cell = &frame[(79, y)];
            let lower =
                " ▁▂▃▄▅▆▇█".chars().position(|it| cell.symbol().starts_with(it)).unwrap_or(0);
            let is = |part| usize::from(part == Color::Indexed(colour));
            is(cell.fg) * lower + is(cell.bg) * (8 - lower)
        };
        rows.iter().map(of_cell).sum()
    };
    assert_eq!([34, 160, 135].map(eighths), [7, 26, 7]);
}

#[test]
fn enter_leads_from_a_wait_down_to_its_frames_and_esc_leads_back() {
    let mut app = live(60);
    let first = after(&mut app, "");
    let query = after(&mut app, "\n");
    assert!(
        query.contains("All › Lock:relation\n") && query.contains("Active threads 4.00"),
        "{query}"
    );
    assert!(selected(&query).contains("SELECT total FROM orders"), "{query}");
    let sessions = after(&mut app, "\n");
    assert!(sessions.contains("Active threads 3.00") && selected(&sessions).contains("902"));
    assert!(after(&mut app, "i").contains("  FROM orders\n"), "the text keeps its lines");
    let stacks = after(&mut app, "␛\n");
    assert!(selected(&stacks).contains("ep_poll < __x64_sys_epoll_wait"), "{stacks}");
    assert!(after(&mut app, "\n").contains(" __schedule\n"));
    assert_eq!(after(&mut app, "␛␛⌫␛"), first);
}

#[test]
fn the_selection_stays_on_its_row_when_the_order_changes() {
    let mut app = live(LOCKED_S);
    let place = |screen: &str| screen.lines().position(|line| line.starts_with('›'));
    let before = after(&mut app, "↓");
    (0..6).for_each(|later| app.add(&second(LOCKED_S + later, true)));
    let later = after(&mut app, "");
    assert!([&before, &later].iter().all(|screen| selected(screen).contains("IO:WalSync")));
    assert!(place(&before) < place(&later), "{later}");
}

#[test]
fn a_pause_holds_the_span_and_withdraws_advice_once_the_block_has_ended() {
    let mut app = live(60);
    assert!(after(&mut app, " ").contains(ADVICE));
    (60..80).for_each(|later| app.add(&second(later, false)));
    let paused = after(&mut app, "");
    assert!(
        paused.contains("03:01:00  PAUSED 20s ago") && paused.contains("Lock:relation"),
        "{paused}"
    );
    assert!(paused.contains("has let go") && !paused.contains(ADVICE), "{paused}");
    let resumed = after(&mut app, " ");
    assert!(resumed.contains("03:01:20  LIVE") && !resumed.contains("Lock:relation"), "{resumed}");
}

#[test]
fn a_long_span_withdraws_advice_at_once() {
    let mut app = live(200);
    assert!(after(&mut app, "+++++").contains(ADVICE));
    app.add(&second(200, false));
    assert!(!after(&mut app, "").contains(ADVICE));
}

#[test]
fn caveats_stay_for_a_while_and_logged_lines_are_shown_in_the_view() {
    let (mut app, mut slowed) = (live(1), second(1, false));
    slowed.context.notes.push("sampled slowly".to_owned());
    app.add(&slowed);
    app.add(&second(2, false));
    app.messages.push("warning: no login");
    assert!(after(&mut app, "").contains("Note: sampled slowly  "));
    let help = after(&mut app, "?");
    assert!(help.contains("sampled slowly") && help.contains("no login"), "{help}");
    app.add(&second(30, false));
    let later = after(&mut app, "␛");
    assert!(later.contains("warning: no login\n") && !later.contains("slowly"), "{later}");
}

#[test]
fn a_recording_opens_whole_and_plays_from_its_start_across_a_gap() {
    let mut profile = live(3).held();
    (100..103).for_each(|later| profile.add(&second(later, true)));
    let mut app = open(profile, Source::Recording);
    assert!(after(&mut app, "").contains("all 1m43s"));
    press(&mut app, "-----0 ");
    let mut ends = Vec::new();
    while app.is_playing() {
        ends.push(app.timeline.end_ns(&app.profile.samples.periods) / SECOND_NS - START_S);
        app.play();
    }
    assert_eq!(ends, [2, 3, 101, 102, 103]);
    assert!(after(&mut app, "").contains("REPLAY paused"));
}

#[test]
fn the_filter_and_the_order_apply_to_columns_that_do_not_fit() {
    let mut app = live(60);
    let pids = |app: &mut App, keys| -> Vec<String> {
        after(app, keys);
        app.contents.table.rows.iter().map(|row| row.cells[1].text.clone()).collect()
    };
    assert_eq!(pids(&mut app, "3/ALICE\n"), ["900"]);
    assert!(after(&mut app, "/x").contains("No row matches"));
    assert_eq!(pids(&mut app, "␛ao"), ["950", "910", "904", "903", "902", "901", "900"]);
}

#[test]
fn a_save_holds_the_last_hour_whatever_the_view_is_narrowed_to() {
    let mut app = live(60);
    let mut late = second(3630, true);
    late.duration_ns = (3631 - 60) * SECOND_NS;
    app.add(&late);
    let Some(Request::Save(name, profile)) = press(&mut app, "\n←s\n") else { panic!() };
    assert_eq!(name.to_str(), Some("top-20260101T040031.kprof"));
    assert_eq!(profile.samples.periods.len(), 30);
    assert_eq!(profile.started_at, UNIX_EPOCH + Duration::from_secs(START_S + 31));
    assert_eq!(profile.span_ns(), 3600 * SECOND_NS);
}

#[test]
fn hostile_and_wide_text_stays_inert_and_in_its_column() {
    let mut app = live(0);
    let mut profile = second(0, false);
    for (index, (sample, _)) in profile.samples.periods[0].times.iter_mut().enumerate() {
        let status = std::sync::Arc::make_mut(&mut std::sync::Arc::make_mut(sample).status);
        let event =
            ["", "\x1b[2J\r\n\u{202e}x", "表".repeat(40).as_str(), "e\u{301}🙂", "a"][index].into();
        status.object = Some(
            crate::model::samples::Object::new(crate::model::samples::ObjectKind::Pipe, "7").into(),
        );
        (status.state, status.event) = (crate::model::samples::State::Asleep, Some(event));
    }
    app.add(&profile);
    let frame = frame(&mut app, MONOCHROME, (80, 24));
    assert!(text(&frame).contains(r"\u{1b}[2J \u{202e}x"), "{}", text(&frame));
    let is_object =
        |y, x: &u16| (0..4).map(|at| frame[(x + at, y)].symbol()).eq(["p", "i", "p", "e"]);
    let starts: Vec<_> = (0..24).filter_map(|y| (0..76).find(|x| is_object(y, x))).collect();
    assert_eq!(starts, [starts[0]; 4]);
}

#[test]
fn the_theme_follows_the_environment() {
    let theme = |variables: &str| {
        let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
        Theme::from_environment(|name| Some(pairs().find(|pair| pair.0 == name)?.1.to_owned()))
    };
    assert_eq!(["TERM=xterm", "NO_COLOR= LANG=de_DE.utf8"].map(theme), [COLOUR; 2]);
    assert_eq!(["NO_COLOR=1", "TERM=vt220"].map(theme), [MONOCHROME; 2]);
    assert_eq!(theme("NO_COLOR=1 LC_ALL=C LANG=C.UTF-8"), ASCII);
    assert_eq!(theme("TERM=dumb"), Theme { is_dumb: true, ..ASCII });
}
