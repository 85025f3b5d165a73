//! Builds the stacks of a flamegraph from a profile, scaled so that their widths are measured times.
//!
//! Samples show only where time went in proportion, while the probes measure each process's exact time
//! in each category, such as user or blocked. So the samples of one process and category are scaled to
//! add up to the measured time. Every flamegraph format draws the resulting [`Flame`].
//!
//! A recording by `profiler watch` is the exception. Its probes run only in short tracing windows, but its
//! on-CPU samples cover the gaps between them too, so there each sample stands for its own sampling period.
//! For a command that had a budget, [`widths`] estimates all time in the gaps.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::widths;
use crate::model::{
    Activity, Frame, Group, GroupId, Mode, Names, Node, Origin, Profile, Tree, samples::Statement,
};

/// The frame for time that eBPF probes took.
const PROBES: &str = "[probes]";
/// The flamegraph frame for measured time that no stack sample fell in.
const UNSAMPLED: &str = "[unsampled]";

/// The name of the flamegraph frame that stands for a category of thread time, such as `[blocked]`.
pub fn line_frame(line: Activity) -> String {
    format!("[{}]", line.title())
}

/// The stacks of one flamegraph, with their times. The outermost frame of each is its process's name.
pub struct Flame {
    pub mode: Mode,
    /// Whether the flamegraph also covers the gaps between tracing windows. Its widths are then estimates
    /// from samples, and not measured thread time.
    pub is_continuous: bool,
    pub tree: Tree,
    /// The self time of each stack in nanoseconds, which leaves out the longer stacks that start with it.
    pub stacks: BTreeMap<Node, u64>,
}

/// Some of the time of one of a flamegraph's stacks, with what the stack itself does not say.
pub struct Part {
    pub activity: Activity,
    /// The stack in the flamegraph's tree.
    pub node: Node,
    /// The stack in the profile's tree, or `None` for measured time that no sample fell in.
    pub sampled: Option<Node>,
    pub ns: u64,
}

/// The stack samples that share a root frame and a category of thread time, and the total they are scaled to.
#[derive(Default)]
struct Pool {
    total_ns: u64,
    /// The sampled time of each stack, by its node in the profile's tree.
    samples: BTreeMap<Node, u128>,
    /// The frame that says what the time is, if it has no samples.
    label: Option<String>,
}

impl Flame {
    /// Builds the flamegraph of the categories of thread time that `mode` selects.
    pub fn new(profile: &Profile, mode: Mode) -> Self {
        match widths::can_estimate(profile) {
            true => Self::estimated(profile, mode, |_, _| {}),
            false => Self::build(profile, mode, |_, _| {}),
        }
    }

    /// The flamegraph of [`Self::new`], and the parts that its stacks add up from, each with the names of
    /// its threads if those are known. Where there are gaps, a mode with waits covers only the windows.
    pub fn with_parts(profile: &Profile, mode: Mode) -> (Self, Vec<(Option<&Names>, Part)>) {
        let mut found = Vec::new();
        let visit = |root, part| found.push((root, part));
        let mut this = match widths::can_estimate(profile) && !mode.has(Activity::Blocked) {
            true => Self::estimated(profile, mode, visit),
            false => Self::build(profile, mode, visit),
        };
        let groups = profile.groups.iter();
        let names: HashMap<_, _> =
            groups.map(|(_, it)| (this.root(&it.names), &it.names)).collect();
        let named = |(root, part)| (names.get(&root).copied(), part);
        (this, found.into_iter().map(named).collect())
    }

    /// Like [`Self::build`], with the widths that [`widths`] estimates.
    fn estimated(profile: &Profile, mode: Mode, mut visit: impl FnMut(Node, Part)) -> Self {
        let mut this =
            Self { mode, is_continuous: true, tree: Tree::default(), stacks: BTreeMap::new() };
        let mut copier = Copier::new(&profile.stacks.tree);
        for (names, shares) in widths::estimate(profile) {
            let root = this.root(&names);
            for share in shares.into_iter().filter(|it| mode.has(it.activity) && it.ns != 0) {
                let samples =
                    share.stacks.into_iter().map(|(node, ns)| (node, ns.into())).collect();
                let pool = Pool { total_ns: share.ns, samples, label: share.label };
                this.add_pool(root, share.activity, pool, &mut copier, &mut visit);
            }
        }
        this
    }

    /// Builds a flamegraph, and passes `visit` each part with the node of its threads' names.
    fn build(profile: &Profile, mode: Mode, mut visit: impl FnMut(Node, Part)) -> Self {
        let is_continuous = profile.has_gaps() && matches!(mode, Mode::System | Mode::Cpu);
        let mut this = Self { mode, is_continuous, tree: Tree::default(), stacks: BTreeMap::new() };
        let mut roots: HashMap<&GroupId, Node> = HashMap::new();
        let mut pools: BTreeMap<(Node, Activity), Pool> = BTreeMap::new();
        let mut probes: BTreeMap<Node, u64> = BTreeMap::new();
        for (id, Group { names, time, .. }) in profile.groups.iter() {
            let root = *roots.entry(id).or_insert(this.root(names));
            for activity in
                Activity::ALL.into_iter().filter(|&activity| mode.has(activity) && !is_continuous)
            {
                let probes_ns = if activity == Activity::KernelOther { time.probes_ns } else { 0 };
                *probes.entry(root).or_default() += probes_ns;
                pools.entry((root, activity)).or_default().total_ns += time[activity] - probes_ns;
            }
        }
        let other = this.root(&Names::other());
        for (owner, activity, node, weight) in
            profile.stacks.iter().filter(|sample| sample.3.ns != 0)
        {
            let key = (*roots.get(owner).unwrap_or(&other), activity);
            let is_hardirq = || {
                profile
                    .stacks
                    .tree
                    .path(node)
                    .first()
                    .is_some_and(|frame| frame.name.starts_with("[hardirq"))
            };
            // A flamegraph that also covers the gaps between tracing windows leaves out kernel entry
            // and hardirqs. They are sampled only inside the windows, so they would not be to scale
            // with the other samples.
            if is_continuous
                && mode.has(activity)
                && activity != Activity::Entry
                && !(activity == Activity::Irq && is_hardirq())
            {
                pools.entry(key).or_default().total_ns += weight.ns;
            } else if is_continuous || (profile.has_gaps() && activity == Activity::Irq) {
                continue;
            }
            if let Some(pool) = pools.get_mut(&key) {
                *pool.samples.entry(node).or_default() += u128::from(weight.ns);
            }
        }
        let mut copier = Copier::new(&profile.stacks.tree);
        for (root, ns) in probes {
            this.add_probes(root, ns, pools.get(&(root, Activity::Entry)), &mut copier, &mut visit);
        }
        for ((root, activity), pool) in pools.into_iter().filter(|(_, pool)| pool.total_ns != 0) {
            this.add_pool(root, activity, pool, &mut copier, &mut visit);
        }
        this
    }

    /// Adds the probes' estimated time. The estimate is the same for each entry into the kernel, so it is
    /// divided among the stacks that were sampled at those entries.
    fn add_probes(
        &mut self,
        root: Node,
        total_ns: u64,
        entries: Option<&Pool>,
        copier: &mut Copier,
        visit: &mut impl FnMut(Node, Part),
    ) {
        let parts = match entries.filter(|pool| total_ns != 0 && !pool.samples.is_empty()) {
            Some(pool) => {
                scale(&pool.samples, total_ns).map(|(node, ns)| (Some(node), ns)).collect()
            }
            None => vec![(None, total_ns)],
        };
        for (sampled, ns) in parts {
            let stack = sampled.map_or(root, |node| copier.copy(node, &mut self.tree, root));
            if let Some(node) = self.add(stack, [&Frame::label(PROBES)], ns) {
                visit(root, Part { activity: Activity::KernelOther, node, sampled, ns });
            }
        }
    }

    /// Adds a set of sampled stacks under `root`, scaled so that their times add up to the set's total.
    fn add_pool(
        &mut self,
        owner: Node,
        activity: Activity,
        pool: Pool,
        copier: &mut Copier,
        visit: &mut impl FnMut(Node, Part),
    ) {
        let mut root = owner;
        let label = &line_frame(activity);
        // Kernel entry, blocked and run queue time are not spent in the sampled code itself, so each of
        // their stacks ends with a frame that names the category.
        let is_always_shown =
            matches!(activity, Activity::Entry | Activity::Blocked | Activity::RunQueue);
        if activity == Activity::Irq {
            root = self.tree.extend(root, [&Frame::new(label, Origin::Interrupt)]);
        }
        let leaf = (is_always_shown || (pool.samples.is_empty() && activity != Activity::Irq))
            .then(|| Frame::label(label));
        if pool.samples.is_empty() {
            let frames = [Some(UNSAMPLED), pool.label.as_deref()].map(|it| it.map(Frame::label));
            if let Some(node) = self.add(root, frames.iter().flatten().chain(&leaf), pool.total_ns)
            {
                visit(owner, Part { activity, node, sampled: None, ns: pool.total_ns });
            }
            return;
        }
        for (node, own_ns) in scale(&pool.samples, pool.total_ns) {
            // An interrupt's stack has the thread's own frames only if the thread caused the interrupt.
            let is_own = activity == Activity::Irq && copier.has_thread_code(node);
            let stack = copier.copy(node, &mut self.tree, if is_own { owner } else { root });
            if let Some(stack) = self.add(stack, &leaf, own_ns) {
                visit(owner, Part { activity, node: stack, sampled: Some(node), ns: own_ns });
            }
        }
    }

    /// Returns the flamegraph node under which some threads' stacks go: the process's name, then its
    /// role and the thread's name if there are any.
    pub(super) fn root(&mut self, names: &Names) -> Node {
        let role = names.role_name().map(|role| format!("[{role}]"));
        let frames: Vec<_> = [&names.process]
            .into_iter()
            .chain(&role)
            .chain(&names.thread)
            .map(|name| Frame::label(name))
            .collect();
        self.tree.extend(Node::ROOT, &frames)
    }

    /// Adds time to the stack that continues from `start` through `frames`, and returns that stack unless
    /// the time is zero.
    fn add<'a>(
        &mut self,
        start: Node,
        frames: impl IntoIterator<Item = &'a Frame>,
        ns: u64,
    ) -> Option<Node> {
        let node = (ns != 0).then(|| self.tree.extend(start, frames))?;
        *self.stacks.entry(node).or_default() += ns;
        Some(node)
    }

    /// Returns the length of wall-clock time that the flamegraph covers.
    pub fn covered_ns(&self, profile: &Profile) -> u64 {
        if self.is_continuous { profile.span_ns() } else { profile.duration_ns }
    }

    pub fn total_ns(&self) -> u64 {
        self.stacks.values().sum()
    }

    /// Returns the width of every frame, indexed by node: the total time of all the stacks that pass
    /// through that node.
    pub fn widths(&self) -> Vec<u64> {
        let mut widths = vec![0; self.tree.size()];
        for index in (0..widths.len()).rev() {
            let node = Node(index as u32);
            widths[index] += self.stacks.get(&node).unwrap_or(&0);
            if let Some((parent, _)) = self.tree.step(node) {
                widths[parent.0 as usize] += widths[index];
            }
        }
        widths
    }
}

/// Divides `total_ns` among stacks in proportion to their sampled times, none of which may be zero.
fn scale(samples: &BTreeMap<Node, u128>, total_ns: u64) -> impl Iterator<Item = (Node, u64)> {
    // To keep rounding errors from accumulating, scale the running total of sampled time to the
    // measured total, and give each stack the step between two totals.
    let (sampled_ns, mut sum_ns, mut given_ns) = (samples.values().sum::<u128>(), 0_u128, 0);
    samples.iter().map(move |(&node, ns)| {
        sum_ns += ns;
        let until_ns = (sum_ns.saturating_mul(total_ns.into()) / sampled_ns) as u64;
        (node, until_ns - std::mem::replace(&mut given_ns, until_ns))
    })
}

/// Copies call paths from a profile's tree to beneath root nodes in a flamegraph's tree. It remembers
/// what it has copied, so that the callers that many paths share are copied only once.
struct Copier<'a> {
    from: &'a Tree,
    frames: Vec<&'a Frame>,
    /// The copy of each call path, by the root that it was copied under and its node in the source tree.
    copies: HashMap<(Node, Node), Node>,
}

impl<'a> Copier<'a> {
    fn new(from: &'a Tree) -> Self {
        Self { from, frames: from.frames().collect(), copies: HashMap::new() }
    }

    fn copy(&mut self, node: Node, to: &mut Tree, root: Node) -> Node {
        let (mut at, mut steps) = (node, Vec::new());
        let mut copy = loop {
            match (self.copies.get(&(root, at)), self.from.step(at)) {
                (Some(&copy), _) => break copy,
                (None, None) => break root,
                (None, Some((parent, frame))) => {
                    steps.push((std::mem::replace(&mut at, parent), frame))
                }
            }
        };
        for (node, frame) in steps.into_iter().rev() {
            // A fingerprint ends a stack, where it would cut every leaf into slivers.
            let is_drawn =
                |frame: &&Frame| !matches!(frame.statement(), Some(Statement::Fingerprint(_)));
            copy = to.extend(copy, Some(self.frames[frame]).filter(is_drawn));
            self.copies.insert((root, node), copy);
        }
        copy
    }

    /// Whether a call path of the profile's tree has a function that a thread ran outside any interrupt.
    fn has_thread_code(&self, node: Node) -> bool {
        let mut origins = self.from.ancestry(node).map(|frame| self.frames[frame].origin);
        origins.any(|origin| matches!(origin, Origin::User | Origin::Kernel))
    }
}

/// How far the sampled stacks can be trusted. This is the `stacks` object of the JSON report.
#[derive(Serialize)]
pub struct Quality<'a> {
    mode: Mode,
    pub frequency_hz: u32,
    /// What triggered the samples: `cycles` for the hardware counter, or `cpu-clock` for a timer.
    pub clock: &'static str,
    pub samples: u64,
    /// The total width of the sampled stacks, without interrupts and the probes' estimated time.
    pub sampled_ns: u64,
    /// The total width of the sampled stacks that were unwound all the way to their outermost frame.
    pub complete_ns: u64,
    /// For each binary whose stack frames could not be symbolized, how the user can get its symbols.
    pub unnamed: &'a BTreeMap<String, String>,
}

impl<'a> Quality<'a> {
    /// Assesses a flamegraph's samples. Returns `None` if the profile was captured without stacks.
    pub fn new(profile: &'a Profile, flame: &Flame) -> Option<Self> {
        let (sampling, stacks, mode) = (profile.context.sampling?, &profile.stacks, flame.mode);
        let (widths, frames) = (flame.widths(), flame.tree.frames().collect::<Vec<_>>());
        let (mut sampled_ns, mut complete_ns) = (widths[0], widths[0]);
        for (node, width) in (0..).map(Node).zip(widths) {
            let path = || flame.tree.ancestry(node).map(|frame| frames[frame]);
            let Some(own) = path().next() else { continue };
            let is_under = |origin| path().skip(1).any(|frame| frame.origin == origin);
            // The probes' time is an estimate, unless it was sampled beneath kernel frames.
            let is_left_out = (own.origin == Origin::Interrupt
                || own.is_label(UNSAMPLED)
                || (own.is_label(PROBES) && !is_under(Origin::Kernel)))
                && !is_under(Origin::Interrupt);
            let is_truncated = |frame: &Frame| frame.is_label(Frame::TRUNCATED);
            if is_left_out {
                sampled_ns = sampled_ns.saturating_sub(width);
            }
            if (is_left_out || is_truncated(own)) && !path().skip(1).any(is_truncated) {
                complete_ns = complete_ns.saturating_sub(width);
            }
        }
        Some(Self {
            mode,
            frequency_hz: sampling.frequency_hz,
            clock: if sampling.by_cycles { "cycles" } else { "cpu-clock" },
            samples: stacks
                .iter()
                .filter(|sample| mode.has(sample.1))
                .map(|sample| sample.3.samples)
                .sum(),
            sampled_ns,
            complete_ns,
            unnamed: &stacks.remedies,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::model::{Context, Prices, Weight, collector};

    #[test]
    fn the_probes_and_a_threads_own_softirq_lie_under_the_code_that_ran_them() {
        let collectors = [(collector::SOFTIRQS.to_owned(), None)].into();
        let context = Context { collectors, ..<_>::default() };
        let (mut profile, id) = (Profile::new(std::time::UNIX_EPOCH, context), GroupId::Other);
        let names = Names { process: "a".into(), ..<_>::default() };
        profile.groups.add_time(&id, &names, &[1200, 0, 0, 500, 0, 0, 0, 0, 4, 0]);
        profile.groups.estimate_entry(Prices {
            entry_ns: 200,
            probes_outside_ns: 100,
            ..<_>::default()
        });
        let [read, send] = ["read", "send"].map(|name| Frame::new(name, Origin::User));
        let softirq = Frame::new("[softirq]", Origin::Interrupt);
        for (activity, frames, ns) in [
            (Activity::Entry, vec![&read], 3),
            (Activity::Entry, vec![&send], 1),
            (Activity::Irq, vec![&send, &softirq], 4),
            (Activity::Irq, vec![&softirq], 1),
        ] {
            profile.stacks.add_stack(&id, activity, frames, Weight { ns, samples: 1 });
        }
        let flame = Flame::new(&profile, Mode::System);
        let line = |(&node, ns)| {
            let names =
                Vec::from_iter(flame.tree.path(node).iter().skip(1).map(|frame| &*frame.name));
            format!("{} {ns}", names.join(";"))
        };
        let mut lines = Vec::from_iter(flame.stacks.iter().map(line));
        lines.sort();
        assert_eq!(
            lines,
            [
                "[interrupts];[softirq] 100",
                "read;[kernel entry] 600",
                "read;[probes] 300",
                "send;[kernel entry] 200",
                "send;[probes] 100",
                "send;[softirq] 400",
            ]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn widths_add_up_to_the_ledger_whatever_was_sampled(
            totals: [u32; 10],
            samples in vec((0..9_usize, 0..4_u8, any::<u32>()), 0..30),
        ) {
            let prices = Prices { entry_ns: 300, probes_outside_ns: 100, ..<_>::default() };
            let collectors = [collector::FAULTS, collector::SOFTIRQS].map(|name| (name.to_owned(), None)).into();
            let mut profile = Profile::new(std::time::UNIX_EPOCH, Context { prices, collectors, ..<_>::default() });
            let (id, totals) = (GroupId::Name("a".into()), totals.map(u64::from));
            profile.groups.add_time(&id, &Names::default(), &totals);
            for (line, name, ns) in samples {
                let (frame, weight) = (Frame::label(&name.to_string()), Weight { ns: ns.into(), samples: 1 });
                profile.stacks.add_stack(&id, Activity::ALL[line], [&frame], weight);
            }
            profile.groups.estimate_entry(prices);
            let time = crate::query::Query::threads(&profile).ledger();
            let total_ns = |mode| Flame::new(&profile, mode).widths()[0];
            prop_assert_eq!(total_ns(Mode::Wall), time.wall_ns());
            prop_assert_eq!(total_ns(Mode::Offcpu), time[Activity::Blocked] + time[Activity::RunQueue]);
            prop_assert_eq!(total_ns(Mode::Cpu), total_ns(Mode::System) + time[Activity::User]);
        }
    }
}
