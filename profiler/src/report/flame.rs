//! Stacks, scaled so that their widths are the ledger's times.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::Time;
use crate::profile::{Activity, Frame, GroupId, Mode, Names, Node, OTHER, Origin, Profile, Tree};

pub const ENTRY: &str = "[kernel entry]";
pub const BLOCKED: &str = "[blocked]";
pub const RUN_QUEUE: &str = "[run queue]";
const INTERRUPTS: &str = "[interrupts]";

/// The root frame of each stack is its process's name.
pub struct Flame {
    pub mode: Mode,
    pub tree: Tree,
    /// The time of each stack, without that of the longer ones that start with it.
    pub stacks: BTreeMap<Node, u64>,
}

/// What the samples that share a root are scaled to, and their own sum.
#[derive(Default)]
struct Pool {
    ledger_ns: u64,
    sampled_ns: u128,
    /// Of the samples so far, so that rounding never adds up.
    scaled: (u128, u64),
}

impl Pool {
    fn share(&mut self, ns: u64) -> u64 {
        let sum_ns = self.scaled.0 + u128::from(ns);
        let until_ns =
            (sum_ns as f64 / self.sampled_ns.max(1) as f64 * self.ledger_ns as f64) as u64;
        let until_ns =
            if sum_ns == self.sampled_ns { self.ledger_ns } else { until_ns.min(self.ledger_ns) };
        until_ns - std::mem::replace(&mut self.scaled, (sum_ns, until_ns)).1
    }
}

impl Flame {
    pub fn new(profile: &Profile, mode: Mode) -> Self {
        let mut this = Self { mode, tree: Tree::default(), stacks: BTreeMap::new() };
        let mut roots: HashMap<&GroupId, Node> = HashMap::new();
        let mut pools: BTreeMap<(Node, Activity), Pool> = BTreeMap::new();
        for (id, group) in profile.groups.iter() {
            let (root, time) = (this.root(&group.names), Time::new(&group.time, &profile.context));
            roots.insert(id, root);
            for activity in Activity::ALL.into_iter().filter(|&activity| mode.has(activity)) {
                let mut ns = time.of(activity);
                if activity == Activity::KernelOther {
                    ns -= time.probes_ns;
                    this.add(root, &[&Frame::label("[probes]")], time.probes_ns);
                }
                pools.entry((root, activity)).or_default().ledger_ns += ns;
            }
        }
        let other = this.root(&Names { process: OTHER.to_owned(), thread: None });
        let samples = || {
            let samples = profile.stacks.iter().filter(|sample| sample.3.ns != 0);
            samples.map(|(owner, activity, node, weight)| {
                ((*roots.get(owner).unwrap_or(&other), activity), node, weight.ns)
            })
        };
        for (key, _, ns) in samples() {
            pools.entry(key).or_default().sampled_ns += u128::from(ns);
        }
        for (key @ (root, activity), node, ns) in samples() {
            let ns = pools.get_mut(&key).map_or(0, |pool| pool.share(ns));
            this.add_activity(root, activity, profile.stacks.tree.path(node), ns);
        }
        let unsampled = Frame::label("[unsampled]");
        for (&(root, activity), pool) in pools.iter().filter(|(_, pool)| pool.sampled_ns == 0) {
            let line = match activity {
                Activity::User => Some("[user]"),
                Activity::Syscall => Some("[syscalls]"),
                Activity::Fault => Some("[page faults]"),
                Activity::KernelOther => Some("[other kernel time]"),
                Activity::Unaccounted => Some("[unaccounted]"),
                _ => None,
            };
            let line = line.map(Frame::label);
            this.add_activity(
                root,
                activity,
                [&unsampled].into_iter().chain(&line).collect(),
                pool.ledger_ns,
            );
        }
        this
    }

    fn root(&mut self, names: &Names) -> Node {
        let frames: Vec<_> = [&names.process]
            .into_iter()
            .chain(&names.thread)
            .map(|name| Frame::label(name))
            .collect();
        self.tree.extend(Node::ROOT, &frames)
    }

    fn add_activity(&mut self, root: Node, activity: Activity, path: Vec<&Frame>, ns: u64) {
        let (first, last) = match activity {
            Activity::Irq => (Some(Frame::new(INTERRUPTS, Origin::Interrupt)), None),
            Activity::Entry => (None, Some(Frame::label(ENTRY))),
            Activity::Blocked => (None, Some(Frame::label(BLOCKED))),
            Activity::RunQueue => (None, Some(Frame::label(RUN_QUEUE))),
            _ => (None, None),
        };
        self.add(root, &first.iter().chain(path).chain(&last).collect::<Vec<_>>(), ns);
    }

    fn add(&mut self, root: Node, path: &[&Frame], ns: u64) {
        if ns != 0 {
            *self.stacks.entry(self.tree.extend(root, path.iter().copied())).or_default() += ns;
        }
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

/// The report's `stacks`: how good the samples are.
#[derive(Serialize)]
pub struct Quality<'a> {
    mode: Mode,
    pub frequency_hz: u32,
    pub clock: &'static str,
    pub samples: u64,
    pub complete_samples: u64,
    pub unnamed: &'a BTreeMap<String, String>,
}

impl<'a> Quality<'a> {
    /// Of the samples that belong to a mode. `None` if stacks were not collected.
    pub fn new(profile: &'a Profile, mode: Mode) -> Option<Self> {
        let (sampling, stacks) = (profile.context.sampling?, &profile.stacks);
        let truncated = stacks.tree.frames().position(|frame| frame.is_label(Frame::TRUNCATED));
        let (mut samples, mut complete_samples) = (0, 0);
        for (_, _, node, weight) in stacks.iter().filter(|sample| mode.has(sample.1)) {
            samples += weight.samples;
            if truncated.is_none() || stacks.tree.ancestry(node).last() != truncated {
                complete_samples += weight.samples;
            }
        }
        Some(Self {
            mode,
            frequency_hz: sampling.frequency_hz,
            clock: if sampling.by_cycles { "cycles" } else { "cpu-clock" },
            samples,
            complete_samples,
            unnamed: &stacks.cures,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::profile::{Context, Prices, Weight, collector};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn widths_add_up_to_the_ledger_whatever_was_sampled(
            totals: [u32; 9],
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
            let time = Time::new(&totals, &profile.context);
            let total_ns = |mode| Flame::new(&profile, mode).widths()[0];
            prop_assert_eq!(total_ns(Mode::Wall), time.wall_ns);
            prop_assert_eq!(total_ns(Mode::Offcpu), time.lines.blocked + time.lines.runqueue);
            prop_assert_eq!(total_ns(Mode::Cpu), total_ns(Mode::System) + time.lines.user);
        }
    }
}
