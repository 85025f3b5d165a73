//! The flamegraph's stacks over time: one call tree, and for each column of time the widths of its stacks.
//!
//! Each slice is scaled as a flamegraph of its own, so any run of columns adds up to the time that was measured
//! in it. `sleep` says what a sleeping stack waits for, `weights` bounds a column, and `prune` bounds the tree.

mod prune;
mod sleep;
mod weights;

use std::collections::BTreeMap;

use indexmap::IndexSet;

use self::{
    sleep::{Sleep, Sleeps, Verdict},
    weights::{Stack, Weights},
};
use super::{columns::Columns, labels::Statements};
use crate::{
    document::{
        Shade,
        explorer::{FlameMode, StackColumn, Stacks},
    },
    model::{Activity, Frame, Mode, Node, Profile, Tree, samples::State},
    query::{
        flame::{Flame, Part},
        samples::{SampleQuery, Value, labels::Labels},
    },
    view::{flame, shades},
    words,
};

/// The most stacks in all columns of a page together. Twice as many are kept while slices are added.
const MAX_ENTRIES: usize = 120_000;
/// Roughly how many bytes the call tree may take in a page.
const PAGE_TREE_BYTES: usize = 700_000;
/// The memory in bytes at which the call tree is pruned while slices are added, and what it is pruned to, in
/// the measure of [`PAGE_TREE_BYTES`].
const MAX_TREE_MEMORY: usize = 16 << 20;
const KEPT_TREE_BYTES: usize = 2 * PAGE_TREE_BYTES;
/// The most distinct waits that stacks are labelled with.
const MAX_WAITS: usize = 1000;
/// The most characters of a statement's text in a frame's name.
const MAX_STATEMENT: usize = 120;

const MODES: [Mode; 4] = [Mode::System, Mode::Cpu, Mode::Offcpu, Mode::Wall];
/// The flag of idle time, which follows those of the modes.
const IDLE_FLAG: u8 = 1 << MODES.len();
/// The last frame of a stack that waits for work, in place of `[blocked]`.
const IDLE_FRAME: &str = "[idle]";
/// The last frame of a stack that can be either.
const UNKNOWN_FRAME: &str = "[blocked or idle]";
const IDLE_SHADE: Shade = Shade::new("idle", [232, 226, 210]);

fn flag(mode: Mode) -> u8 {
    1 << mode as u8
}

#[derive(Clone, Default)]
pub struct SlicedStacks {
    tree: Tree,
    waits: IndexSet<String>,
    columns: Columns<Weights>,
    is_thinned: bool,
    is_pruned: bool,
}

impl SlicedStacks {
    pub fn add(&mut self, slice: &Profile) {
        if slice.context.sampling.is_none() {
            return;
        }
        // With gaps between tracing windows, the first two modes cover more time than the last two.
        let passes: &[(Mode, &[Mode])] = match slice.has_gaps() {
            true => &[(Mode::Cpu, &MODES[..2]), (Mode::Wall, &MODES[2..])],
            false => &[(Mode::Wall, &MODES)],
        };
        let (sleeps, mut stacks) = (Sleeps::new(slice), Vec::new());
        for &(widest, modes) in passes {
            let (flame, parts) = Flame::with_parts(slice, widest);
            let places = self.tree.graft(&flame.tree, Frame::clone);
            for (names, part) in parts {
                let modes = modes.iter().filter(|mode| mode.has(part.activity));
                let flags = modes.map(|&mode| flag(mode)).sum();
                let stack = Stack { flags, ..Stack::at(places[part.node.0 as usize]) };
                stacks
                    .push((self.label(stack, &part, slice, |it| sleeps.judge(names, it)), part.ns));
            }
        }
        self.columns.of_slice(slice, slice.duration_ns).extend(stacks);
        self.make_room();
    }

    /// Gives a stack its statement and its wait, and marks it if it is idle.
    fn label<'a>(
        &mut self,
        mut stack: Stack,
        part: &Part,
        slice: &'a Profile,
        judge: impl FnOnce(&[&'a Frame]) -> Sleep<'a>,
    ) -> Stack {
        let state = |state| {
            let labels = Labels { samples: &slice.samples, audience: <_>::default() };
            labels.value(&Value::State(state))
        };
        let frames = part.sampled.map(|node| slice.stacks.tree.path(node)).unwrap_or_default();
        stack.statement = frames.iter().find_map(|frame| frame.statement());
        let wait = match part.activity {
            Activity::RunQueue => state(State::Runnable),
            Activity::Blocked => {
                let sleep = judge(&frames);
                let leaf = match sleep.verdict {
                    Verdict::Blocked => None,
                    Verdict::Idle => Some(IDLE_FRAME),
                    Verdict::Unknown => Some(UNKNOWN_FRAME),
                };
                if let Some((leaf, (caller, _))) = leaf.zip(self.tree.step(stack.node)) {
                    stack.node = self.tree.extend(caller, [&Frame::label(leaf)]);
                }
                stack.flags |= if sleep.verdict == Verdict::Idle { IDLE_FLAG } else { 0 };
                sleep.name.map_or_else(|| state(State::Asleep), str::to_owned)
            }
            Activity::Unaccounted => String::new(),
            Activity::User
            | Activity::Syscall
            | Activity::Entry
            | Activity::Fault
            | Activity::Irq
            | Activity::KernelOther => state(State::Running),
        };
        let has_room = self.waits.len() < MAX_WAITS || self.waits.contains(&wait);
        stack.wait = self.waits.insert_full(if has_room { wait } else { String::new() }).0 as u16;
        stack
    }

    /// Adds a flamegraph that has only one mode and no labels.
    fn add_whole(&mut self, flame: &Flame, unix_ns: std::ops::Range<u64>) {
        let places = self.tree.graft(&flame.tree, Frame::clone);
        let stack =
            |node: &Node| Stack { flags: flag(flame.mode), ..Stack::at(places[node.0 as usize]) };
        let length_ns = unix_ns.end - unix_ns.start;
        let stacks = flame.stacks.iter().map(|(node, &ns)| (stack(node), ns));
        self.columns.of_span(unix_ns, length_ns).extend(stacks);
        self.make_room();
    }

    fn entries(&self) -> usize {
        self.columns.iter().map(|column| column.content.len()).sum()
    }

    fn make_room(&mut self) {
        if self.entries() > 2 * MAX_ENTRIES {
            self.thin();
        }
        if self.tree.bytes() > MAX_TREE_MEMORY {
            self.prune(KEPT_TREE_BYTES);
        }
    }

    /// Brings the columns down to [`MAX_ENTRIES`]. The room that a small column leaves goes to the larger ones.
    fn thin(&mut self) {
        let mut columns = Vec::from_iter(self.columns.contents());
        columns.sort_by_key(|weights| weights.len());
        let mut room = MAX_ENTRIES;
        for (left, weights) in (1..=columns.len()).rev().zip(columns) {
            self.is_thinned |= weights.thin(room / left);
            room = room.saturating_sub(weights.len());
        }
    }

    fn prune(&mut self, max_bytes: usize) {
        let mut scores = vec![0.0; self.tree.size()];
        for (stack, share) in self.columns.iter().flat_map(|column| column.content.shares()) {
            scores[stack.node.0 as usize] += share;
        }
        let pruned = prune::prune(&self.tree, scores, max_bytes);
        self.columns.contents().for_each(|weights| weights.move_nodes(&pruned.places));
        self.tree = pruned.tree;
        self.is_pruned |= pruned.is_cut;
    }

    /// The flamegraph's part of the explorer, if the slices' `sum` has a flamegraph.
    pub fn finish(mut self, sum: &Profile, first_mode: Mode) -> Option<Stacks> {
        // The notes are for all modes, so they come from the widest that covers the whole span.
        let widest =
            if sum.has_gaps() { Some(Mode::Cpu) } else { sum.context.sampling.map(|it| it.mode) };
        let whole = Flame::of(sum, widest.unwrap_or(first_mode))?;
        let first_mode = if sum.context.sampling.is_some() { first_mode } else { whole.mode };
        let mode = |mode: Mode, title| FlameMode {
            name: mode.name(),
            title,
            flag: flag(mode),
            needs_tracing: sum.context.sampling.is_some() && mode.has(Activity::Blocked),
        };
        let modes = match sum.context.sampling {
            Some(sampling) => {
                // `profiler flame` samples the stacks of only one mode.
                let is_sampled = |it: &Mode| {
                    Activity::ALL.into_iter().all(|line| sampling.mode.has(line) || !it.has(line))
                };
                let modes = MODES.into_iter().filter(|it| {
                    (sum.has_gaps() && !sum.has_budget()) || is_sampled(it) || *it == first_mode
                });
                modes.map(|it| mode(it, flame::subject(it))).collect()
            }
            None => {
                self = Self::without_stack_samples(sum, &whole);
                vec![mode(whole.mode, flame::subject_of(sum, &whole))]
            }
        };
        self.thin();
        self.prune(PAGE_TREE_BYTES);
        let mut notes = flame::quality(sum, &whole);
        notes.extend(self.columns.note());
        notes.extend(self.is_thinned.then(|| {
            "To keep the page small, a random few of the narrowest stacks stand for all of them, so a narrow frame is rough.".to_owned()
        }));
        notes.extend(self.is_pruned.then(|| {
            "To keep the page small, the narrowest frames are counted in their callers.".to_owned()
        }));
        Some(self.write(&Statements::new(&sum.samples), modes, first_mode, notes))
    }

    /// The stacks of a capture that has those of its thread samples, or the callers of kernel functions.
    fn without_stack_samples(sum: &Profile, whole: &Flame) -> Self {
        let mut this = Self::default();
        if sum.has_callers() {
            let start = words::unix_ns(sum.started_at);
            this.add_whole(whole, start..start.saturating_add(sum.span_ns()));
            return this;
        }
        let mut query = SampleQuery::new(&sum.samples);
        for period in &sum.samples.periods {
            query.periods = std::slice::from_ref(period);
            this.add_whole(&query.flame(), period.start_unix_ns..period.end_unix_ns());
        }
        this
    }

    fn write(
        &self,
        statements: &Statements,
        modes: Vec<FlameMode>,
        first_mode: Mode,
        notes: Vec<String>,
    ) -> Stacks {
        let mut waits = Vec::from_iter(self.waits.iter().cloned());
        waits.sort();
        let (mut stacks, mut queries) = (IndexSet::new(), IndexSet::new());
        let mut columns = Vec::new();
        for column in self.columns.iter() {
            // The order must not depend on that in which stacks were seen, or a recording and the live capture
            // would give different files.
            let mut times = BTreeMap::<_, u64>::new();
            for (stack, ns) in column.content.iter() {
                let wait = self.waits.get_index(stack.wait.into());
                let wait = wait.and_then(|wait| waits.binary_search(wait).ok()).unwrap_or(0);
                let key = (stack.node.0, stack.flags, wait, statements.key(stack.statement));
                let sum = times.entry(key).or_default();
                *sum = sum.saturating_add(ns);
            }
            let times = times.into_iter().map(|((node, flags, wait, query), ns)| {
                let query = queries.insert_full(query).0;
                (stacks.insert_full((node, flags, wait, query)).0, ns.saturating_add(500) / 1000)
            });
            let traced_us = column.traced_ns / 1000;
            columns.push(StackColumn { span: column.span(), traced_us, times: times.collect() });
        }
        let shades = Vec::from_iter(shades::ALL.into_iter().chain([IDLE_SHADE]));
        let frames = self.tree.frames().map(|frame| {
            let shade = if frame.is_label(IDLE_FRAME) { IDLE_SHADE } else { shades::of(frame) };
            (name(frame, statements), shades.iter().position(|it| *it == shade).unwrap_or(0))
        });
        let nodes = (1..self.tree.size() as u32).filter_map(|node| self.tree.step(Node(node)));
        Stacks {
            modes,
            first_mode: first_mode.name(),
            idle_flag: IDLE_FLAG,
            frames: frames.collect(),
            shades: shades.iter().map(|shade| (shade.meaning, shade.rgb)).collect(),
            nodes: nodes.map(|(parent, frame)| (parent.0, frame)).collect(),
            queries: if waits.is_empty() { Vec::new() } else { queries.into_iter().collect() },
            waits,
            stacks: stacks.into_iter().collect(),
            columns,
            notes,
        }
    }
}

/// A frame's name. That of a statement is its text, if the page may have it.
fn name(frame: &Frame, statements: &Statements) -> String {
    match frame.statement().and_then(|statement| statements.text(statement)) {
        Some(text) => format!("[{}]", words::excerpt(&text, MAX_STATEMENT)),
        None => frame.name.to_string(),
    }
}
