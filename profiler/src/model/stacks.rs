//! Sampled stacks, by who was sampled and what it was doing.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::{Frame, GroupId, Node, Tree};

/// Past this many nodes and entries together, new stacks are cut short to ones that are known.
pub const MAX_STACK_ENTRIES: usize = 1_000_000;

/// The line of the ledger that a sample belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Activity {
    User,
    Syscall,
    Fault,
    Irq,
    KernelOther,
    RunQueue,
    Blocked,
    Unaccounted,
    Entry,
}

impl Activity {
    /// In the order in which the probes number them.
    pub const ALL: [Self; 9] = [
        Self::User,
        Self::Syscall,
        Self::Fault,
        Self::Irq,
        Self::KernelOther,
        Self::RunQueue,
        Self::Blocked,
        Self::Unaccounted,
        Self::Entry,
    ];
}

/// Which time a flamegraph shows.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// On a CPU in the kernel, with kernel entry and interrupts
    #[default]
    System,
    /// On a CPU
    Cpu,
    /// Blocked, or waiting for a CPU
    Offcpu,
    /// All of it
    Wall,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Cpu => "cpu",
            Self::Offcpu => "offcpu",
            Self::Wall => "wall",
        }
    }

    pub fn has(self, activity: Activity) -> bool {
        match activity {
            _ if self == Self::Wall => true,
            Activity::User => self == Self::Cpu,
            Activity::RunQueue | Activity::Blocked => self == Self::Offcpu,
            Activity::Unaccounted => false,
            _ => self != Self::Offcpu,
        }
    }
}

/// How stacks were sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    pub mode: Mode,
    pub frequency_hz: u32,
    /// Whether by hardware cycles. The CPU clock cannot see code that has interrupts off.
    pub by_cycles: bool,
}

impl Sampling {
    pub fn period_ns(frequency_hz: u32) -> u32 {
        1_000_000_000 / frequency_hz.max(1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// An estimate, which counts only against the others of its activity.
    pub ns: u64,
    pub samples: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Stacks {
    pub tree: Tree,
    owners: IndexSet<GroupId, RandomState>,
    weights: IndexMap<(u32, Activity, Node), Weight, RandomState>,
    /// What would name the frames of each file that has unnamed ones.
    pub cures: BTreeMap<String, String>,
    /// Samples that [`MAX_STACK_ENTRIES`] cut short.
    pub past_limit: u64,
}

impl Stacks {
    pub fn iter(&self) -> impl Iterator<Item = (&GroupId, Activity, Node, Weight)> {
        self.weights.iter().map(|(&(owner, activity, node), &weight)| {
            (&self.owners[owner as usize], activity, node, weight)
        })
    }

    /// Adds to a stack, whose outermost frame comes first.
    pub fn add_stack<'a>(
        &mut self,
        owner: &GroupId,
        activity: Activity,
        frames: impl IntoIterator<Item = &'a Frame>,
        weight: Weight,
    ) {
        if !self.is_full() {
            let node = self.tree.extend(Node::ROOT, frames);
            return self.add_weight(owner, activity, node, weight);
        }
        // The time must still count, or the earlier samples would be scaled up to cover it.
        let (node, is_whole) = self.tree.find(frames);
        let has_room = self.weights.len() < MAX_STACK_ENTRIES;
        self.past_limit += if is_whole && has_room { 0 } else { weight.samples };
        self.add_weight(owner, activity, if has_room { node } else { Node::ROOT }, weight);
    }

    fn is_full(&self) -> bool {
        self.tree.size() + self.weights.len() >= MAX_STACK_ENTRIES
    }

    pub(super) fn add_weight(
        &mut self,
        owner: &GroupId,
        activity: Activity,
        node: Node,
        weight: Weight,
    ) {
        let owner = self
            .owners
            .get_index_of(owner)
            .unwrap_or_else(|| self.owners.insert_full(owner.clone()).0);
        let sum = self.weights.entry((owner as u32, activity, node)).or_default();
        sum.ns = sum.ns.saturating_add(weight.ns);
        sum.samples = sum.samples.saturating_add(weight.samples);
    }

    /// Adds each of another's samples, under the owner that it is given.
    pub(super) fn add(&mut self, other: &Self, new_owner: impl Fn(&GroupId) -> GroupId) {
        let places = (!self.is_full()).then(|| self.tree.graft(&other.tree, Frame::clone));
        for (owner, activity, node, weight) in other.iter() {
            match &places {
                Some(places) => {
                    self.add_weight(&new_owner(owner), activity, places[node.0 as usize], weight)
                }
                None => self.add_stack(&new_owner(owner), activity, other.tree.path(node), weight),
            }
        }
        self.cures.extend(other.cures.clone());
        self.past_limit += other.past_limit;
    }
}
