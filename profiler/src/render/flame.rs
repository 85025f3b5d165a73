//! What a flamegraph shows, in words: its title, its widest stacks, and how far to trust it.

use std::{
    cmp::Reverse,
    collections::HashMap,
    io::{self, Write},
};

use super::{
    losses, table,
    text::{self, counted, duration, inert, percent},
};
use crate::{
    model::{Frame, Mode, Origin, Profile},
    report::flame::{Flame, Quality},
};

/// How many of the innermost user frames say where a stack is.
const CALLERS: usize = 3;
/// The kernel's ways in and out, which say nothing of the work.
const PLUMBING: [&str; 9] = [
    "entry_",
    "do_syscall_",
    "x64_sys_call",
    "asm_",
    "ret_from_fork",
    "kthread",
    "irqentry_",
    "syscall_exit_",
    "exit_to_user_mode",
];

pub fn subject(mode: Mode) -> &'static str {
    match mode {
        Mode::System => "System time",
        Mode::Cpu => "CPU time",
        Mode::Offcpu => "Off-CPU time",
        Mode::Wall => "Wall time",
    }
}

pub fn title(profile: &Profile, flame: &Flame) -> String {
    let target = text::target(&profile.context.target);
    format!("{} of {target}: {}", subject(flame.mode), extent(profile, flame))
}

fn extent(profile: &Profile, flame: &Flame) -> String {
    let span =
        if flame.is_continuous { duration(profile.span_ns()) } else { text::coverage(profile) };
    format!("{} in {span}", duration(flame.total_ns()))
}

/// Three files and the kernel.
const MAX_CURES: usize = 4;

fn quality(profile: &Profile, flame: &Flame) -> Vec<String> {
    let Some(quality) = Quality::new(profile, flame) else { return Vec::new() };
    let mut notes = vec![match quality.samples {
        0 => format!("No sample was taken, at up to {} Hz.", quality.frequency_hz),
        samples => format!(
            "{} at up to {} Hz; {} of their time is in complete stacks.",
            counted(samples, "sample", "samples"),
            quality.frequency_hz,
            percent(quality.complete_ns, quality.sampled_ns)
        ),
    }];
    if flame.is_continuous {
        notes.push("Widths are samples times their period, over all of the time. Kernel entry and hardirqs are not shown apart.".to_owned());
    }
    if quality.clock != "cycles" && flame.mode != Mode::Offcpu {
        notes.push(
            "No hardware cycles here: time with interrupts off shows where they come back on."
                .to_owned(),
        );
    }
    let mut cures: Vec<_> = quality.unnamed.iter().collect();
    // A sum of recordings has those of each.
    if cures.len() > MAX_CURES {
        let widths = unnamed_widths(flame);
        cures.sort_by_key(|(file, _)| Reverse(widths.get(file.trim_start_matches("the "))));
        cures.truncate(MAX_CURES);
    }
    notes.extend(cures.iter().map(|(file, cure)| format!("Unnamed frames in {file}: {cure}.")));
    notes
}

/// By file.
fn unnamed_widths(flame: &Flame) -> HashMap<&str, u64> {
    let mut widths = HashMap::<_, u64>::new();
    for (&node, &ns) in &flame.stacks {
        for frame in flame.tree.path(node) {
            let file = frame.name.rsplit_once('+').map_or(&*frame.name, |(file, _)| file);
            let width = widths.entry(file.trim_matches(['[', ']'])).or_default();
            *width = width.saturating_add(ns);
        }
    }
    widths
}

/// For the formats that have no footer.
pub fn notes(profile: &Profile, flame: &Flame) -> Vec<String> {
    quality(profile, flame).into_iter().chain(losses::footer(profile)).collect()
}

/// A stack in one line: its process, its last named callers, and how it entered the kernel.
fn summary(path: &[&Frame]) -> String {
    let is_user = |frame: &&&Frame| frame.origin == Origin::User;
    let user_end =
        path.iter().rposition(|frame| frame.origin == Origin::User).map_or(1, |last| last + 1);
    let (user, rest) = path.split_at(user_end.min(path.len()));
    let named = user.iter().filter(is_user).filter(|frame| !frame.name.contains("+0x"));
    let mut callers: Vec<_> = named.rev().take(CALLERS).collect();
    callers.reverse();
    callers.extend(user.last().filter(|last| callers.is_empty() && is_user(last)));
    let is_telling = |frame: &&&Frame| !PLUMBING.iter().any(|start| frame.name.starts_with(start));
    let is_code = |frame: &&&Frame| !frame.name.starts_with('[');
    let way_in =
        rest.iter().filter(is_code).find(is_telling).filter(|frame| frame.origin == Origin::Kernel);
    let rest = rest
        .iter()
        .filter(|frame| !is_code(frame) || way_in.is_some_and(|way| std::ptr::eq(*frame, way)));
    let mut names: Vec<_> = callers.into_iter().chain(rest).map(|frame| &*frame.name).collect();
    names.dedup();
    let owner = path.iter().take(user_end).take_while(|frame| frame.origin == Origin::Label);
    inert(&format!(
        "{}: {}",
        owner.map(|frame| &*frame.name).collect::<Vec<_>>().join(" "),
        names.join(" > ")
    ))
}

pub fn write(out: &mut impl Write, profile: &Profile, flame: &Flame, top: usize) -> io::Result<()> {
    let mut sums: HashMap<String, u64> = HashMap::new();
    for (&node, ns) in &flame.stacks {
        *sums.entry(summary(&flame.tree.path(node))).or_default() += ns;
    }
    let mut sums: Vec<_> = sums.into_iter().map(|(stack, ns)| (Reverse(ns), stack)).collect();
    sums.sort_unstable();
    let total_ns = flame.total_ns();
    table::write_dated(
        out,
        &format!("{}: {}", subject(flame.mode), extent(profile, flame)),
        profile,
    )?;
    writeln!(out, "\n    TIME   SHARE  STACK")?;
    let (shown, rest) = sums.split_at(top.min(sums.len()));
    let rest = (!rest.is_empty())
        .then(|| (Reverse(rest.iter().map(|sum| sum.0.0).sum()), format!("({} more)", rest.len())));
    for (Reverse(ns), stack) in shown.iter().chain(&rest) {
        writeln!(out, "{:>8}  {:>6}  {stack}", duration(*ns), percent(*ns, total_ns))?;
    }
    writeln!(out)?;
    quality(profile, flame).iter().try_for_each(|note| writeln!(out, "{}", inert(note)))
}
