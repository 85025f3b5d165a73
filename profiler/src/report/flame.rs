//! Stacks, scaled so that their widths are the ledger's times. Where the ledger has gaps and the stacks
//! have none, each sample stands for its own period instead.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::model::{Activity, Frame, Group, GroupId, Mode, Names, Node, Origin, Profile, Tree};

pub const ENTRY: &str = "[kernel entry]";
pub const BLOCKED: &str = "[blocked]";
pub const RUN_QUEUE: &str = "[run queue]";
const PROBES: &str = "[probes]";
const UNSAMPLED: &str = "[unsampled]";
const INTERRUPTS: &str = "[interrupts]";

/// The root frame of each stack is its process's name.
pub struct Flame {
    pub mode: Mode,
    /// Whether it covers the gaps between windows too.
    pub is_continuous: bool,
    pub tree: Tree,
    /// The time of each stack, without that of the longer ones that start with it.
    pub stacks: BTreeMap<Node, u64>,
}

/// What the samples that share a root and an activity are scaled to.
#[derive(Default)]
struct Pool {
    ledger_ns: u64,
    samples: BTreeMap<Node, u128>,
}

impl Flame {
    pub fn new(profile: &Profile, mode: Mode) -> Self {
        let is_continuous = profile.has_gaps() && matches!(mode, Mode::System | Mode::Cpu);
        let mut this = Self { mode, is_continuous, tree: Tree::default(), stacks: BTreeMap::new() };
        let mut roots: HashMap<&GroupId, Node> = HashMap::new();
        let mut pools: BTreeMap<(Node, Activity), Pool> = BTreeMap::new();
        for (id, Group { names, time, .. }) in profile.groups.iter() {
            let root = *roots.entry(id).or_insert(this.root(names));
            for activity in
                Activity::ALL.into_iter().filter(|&activity| mode.has(activity) && !is_continuous)
            {
                let probes_ns = if activity == Activity::KernelOther { time.probes_ns } else { 0 };
                this.add(root, [&Frame::label(PROBES)], probes_ns);
                pools.entry((root, activity)).or_default().ledger_ns += time[activity] - probes_ns;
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
            // Kernel entry and hardirqs are sampled only in windows, and would not be to scale.
            if is_continuous
                && mode.has(activity)
                && activity != Activity::Entry
                && !(activity == Activity::Irq && is_hardirq())
            {
                pools.entry(key).or_default().ledger_ns += weight.ns;
            } else if is_continuous || (profile.has_gaps() && activity == Activity::Irq) {
                continue;
            }
            if let Some(pool) = pools.get_mut(&key) {
                *pool.samples.entry(node).or_default() += u128::from(weight.ns);
            }
        }
        let mut copier = Copier {
            from: &profile.stacks.tree,
            frames: profile.stacks.tree.frames().collect(),
            copies: HashMap::new(),
        };
        for ((root, activity), pool) in pools.into_iter().filter(|(_, pool)| pool.ledger_ns != 0) {
            this.add_pool(root, activity, pool, &mut copier);
        }
        this
    }

    fn add_pool(&mut self, mut root: Node, activity: Activity, pool: Pool, copier: &mut Copier) {
        let (line, is_always_shown) = match activity {
            Activity::User => ("[user]", false),
            Activity::Syscall => ("[syscalls]", false),
            Activity::Fault => ("[page faults]", false),
            Activity::KernelOther => ("[other kernel time]", false),
            Activity::Unaccounted => ("[unaccounted]", false),
            Activity::Irq => (INTERRUPTS, false),
            Activity::Entry => (ENTRY, true),
            Activity::Blocked => (BLOCKED, true),
            Activity::RunQueue => (RUN_QUEUE, true),
        };
        if activity == Activity::Irq {
            root = self.tree.extend(root, [&Frame::new(line, Origin::Interrupt)]);
        }
        let leaf = (is_always_shown || (pool.samples.is_empty() && activity != Activity::Irq))
            .then(|| Frame::label(line));
        if pool.samples.is_empty() {
            return self.add(
                root,
                [&Frame::label(UNSAMPLED)].into_iter().chain(&leaf),
                pool.ledger_ns,
            );
        }
        // Each takes the growth of a running total, so that rounding never adds up.
        let (sampled_ns, mut sum_ns, mut given_ns) = (pool.samples.values().sum::<u128>(), 0, 0);
        for (node, ns) in pool.samples {
            sum_ns += ns;
            let until_ns = (sum_ns.saturating_mul(pool.ledger_ns.into()) / sampled_ns) as u64;
            let stack = copier.copy(node, &mut self.tree, root);
            self.add(stack, &leaf, until_ns - std::mem::replace(&mut given_ns, until_ns));
        }
    }

    fn root(&mut self, names: &Names) -> Node {
        let role = names.role_name().map(|role| format!("[{role}]"));
        let frames: Vec<_> = [&names.process]
            .into_iter()
            .chain(&role)
            .chain(&names.thread)
            .map(|name| Frame::label(name))
            .collect();
        self.tree.extend(Node::ROOT, &frames)
    }

    fn add<'a>(&mut self, start: Node, frames: impl IntoIterator<Item = &'a Frame>, ns: u64) {
        if ns != 0 {
            *self.stacks.entry(self.tree.extend(start, frames)).or_default() += ns;
        }
    }

    /// The time that it covers.
    pub fn covered_ns(&self, profile: &Profile) -> u64 {
        if self.is_continuous { profile.span_ns() } else { profile.duration_ns }
    }

    pub fn total_ns(&self) -> u64 {
        self.stacks.values().sum()
    }

    /// By node: the time of the stacks that start with it.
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

/// Copies paths from one tree to beneath nodes of another, taking each step once.
struct Copier<'a> {
    from: &'a Tree,
    frames: Vec<&'a Frame>,
    copies: HashMap<(Node, Node), Node>,
}

impl Copier<'_> {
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
            copy = to.extend(copy, [self.frames[frame]]);
            self.copies.insert((root, node), copy);
        }
        copy
    }
}

/// The report's `stacks`: how good the samples are.
#[derive(Serialize)]
pub struct Quality<'a> {
    mode: Mode,
    pub frequency_hz: u32,
    pub clock: &'static str,
    pub samples: u64,
    /// The width of the sampled stacks, without interrupts; and of those that reach their root.
    pub sampled_ns: u64,
    pub complete_ns: u64,
    pub unnamed: &'a BTreeMap<String, String>,
}

impl<'a> Quality<'a> {
    /// `None` if stacks were not collected.
    pub fn new(profile: &'a Profile, flame: &Flame) -> Option<Self> {
        let (sampling, stacks, mode) = (profile.context.sampling?, &profile.stacks, flame.mode);
        let (widths, frames) = (flame.widths(), flame.tree.frames().collect::<Vec<_>>());
        let (mut sampled_ns, mut complete_ns) = (widths[0], widths[0]);
        for (node, width) in (0..).map(Node).zip(widths) {
            let mut path = flame.tree.ancestry(node).map(|frame| frames[frame]);
            let (Some(own), Some(parent)) = (path.next(), path.next()) else { continue };
            let is_first = own.origin != Origin::User && parent.origin == Origin::Label;
            match &*own.name {
                Frame::TRUNCATED if is_first => complete_ns = complete_ns.saturating_sub(width),
                INTERRUPTS | PROBES | UNSAMPLED if is_first => {
                    (sampled_ns, complete_ns) =
                        (sampled_ns.saturating_sub(width), complete_ns.saturating_sub(width));
                }
                _ => {}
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
            unnamed: &stacks.cures,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::model::{Context, Prices, Weight, collector};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn widths_add_up_to_the_ledger_whatever_was_sampled(
            totals: [u32; 10],
            samples in vec((0..9_usize, 0..4_u8, any::<u32>()), 0..30),
        ) {
            let prices = Prices { entry_ns: 300, probes_ns: 200, entry_spread_ns: 0 };
            let collectors = [collector::FAULTS, collector::SOFTIRQS].map(|name| (name.to_owned(), None)).into();
            let mut profile = Profile::new(std::time::UNIX_EPOCH, Context { prices, collectors, ..<_>::default() });
            let (id, totals) = (GroupId::Name("a".into()), totals.map(u64::from));
            profile.groups.add_time(&id, &Names::default(), &totals);
            for (line, name, ns) in samples {
                let (frame, weight) = (Frame::label(&name.to_string()), Weight { ns: ns.into(), samples: 1 });
                profile.stacks.add_stack(&id, Activity::ALL[line], [&frame], weight);
            }
            profile.groups.estimate_entry(prices);
            let time = crate::report::Time::new(&profile.groups.iter().next().unwrap().1.time, &profile.context);
            let total_ns = |mode| Flame::new(&profile, mode).widths()[0];
            prop_assert_eq!(total_ns(Mode::Wall), time.wall_ns);
            prop_assert_eq!(total_ns(Mode::Offcpu), time.lines.blocked + time.lines.runqueue);
            prop_assert_eq!(total_ns(Mode::Cpu), total_ns(Mode::System) + time.lines.user);
        }
    }
}
