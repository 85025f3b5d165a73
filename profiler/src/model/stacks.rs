//! Stack samples, summed by process, category of thread time (such as user or blocked), and call path.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::{
    activity::Activity,
    groups::GroupId,
    tree::{Frame, Node, Tree},
};

/// The most call-tree nodes and sampled stacks that a profile holds. Beyond it, a new stack is
/// truncated to the longest call path that the profile has already.
pub const MAX_STACK_ENTRIES: usize = 1_000_000;

/// The time that a stack's samples stand for, and their number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// The estimated time. Flamegraphs use it only as a share of all time sampled in the same category,
    /// such as user or blocked.
    pub ns: u64,
    pub samples: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Stacks {
    pub tree: Tree,
    owners: IndexSet<GroupId, RandomState>,
    weights: IndexMap<(u32, Activity, Node), Weight, RandomState>,
    /// Advice on how to get symbols, for each binary whose stack frames could not be symbolized.
    pub remedies: BTreeMap<String, String>,
    /// The number of samples that were truncated because of [`MAX_STACK_ENTRIES`].
    pub past_limit: u64,
}

impl Stacks {
    pub fn iter(&self) -> impl Iterator<Item = (&GroupId, Activity, Node, Weight)> {
        self.weights.iter().map(|(&(owner, activity, node), &weight)| {
            (&self.owners[owner as usize], activity, node, weight)
        })
    }

    /// Adds samples of one stack, whose frames are given from the outermost to the innermost.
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
        // A stack with no room is truncated, not dropped, or the earlier samples would be scaled up to
        // cover its time.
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

    /// Adds all stack samples from `other`. `new_owner` says which group of threads each is added under.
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
        self.remedies.extend(other.remedies.clone());
        self.past_limit += other.past_limit;
    }
}
