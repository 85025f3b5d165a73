//! Stack samples, summed by process, category of thread time (such as user or blocked), and call path.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::{
    activity::Activity,
    groups::{GroupId, Names},
    tree::{Frame, Node, Tree},
};

/// The most call-tree nodes and sampled stacks that a profile holds. Beyond it, a new stack is
/// truncated to the longest call path that the profile has already.
pub const MAX_STACK_ENTRIES: usize = 1_000_000;

/// The number of entries for separate processes at which their stacks are summed by name and role.
const CROWDED_ENTRIES: usize = MAX_STACK_ENTRIES * 4 / 10;
/// A process and its names take about as much memory as this many sampled stacks.
const ENTRIES_PER_OWNER: usize = 10;
/// Roughly how many bytes a sampled stack takes besides its call path.
const WEIGHT_BYTES: usize = 64;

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
    /// The entries that belong to separate processes, counted as for [`CROWDED_ENTRIES`].
    process_entries: usize,
    /// Advice on how to get symbols, for each binary whose stack frames could not be symbolized.
    pub remedies: BTreeMap<String, String>,
    /// The number of samples that were truncated because of [`MAX_STACK_ENTRIES`] or `max_bytes`.
    pub past_limit: u64,
    /// The memory, in bytes, beyond which new stacks are truncated too. A capture sets it, because the
    /// traced programs choose how long names are. A sum inherits it from the stacks that are added.
    pub max_bytes: Option<usize>,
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
        // cover its time. The weights of truncated stacks may take a quarter more than `max_bytes`.
        let (node, is_whole) = self.tree.find(frames);
        let has_room = self.weights.len() < MAX_STACK_ENTRIES
            && self.max_bytes.is_none_or(|max_bytes| self.bytes() <= max_bytes + max_bytes / 4);
        self.past_limit += if is_whole && has_room { 0 } else { weight.samples };
        self.add_weight(owner, activity, if has_room { node } else { Node::ROOT }, weight);
    }

    fn is_full(&self) -> bool {
        self.tree.size() + self.weights.len() >= MAX_STACK_ENTRIES || !self.has_room_for(0)
    }

    /// Roughly how much memory the stacks take.
    fn bytes(&self) -> usize {
        self.tree.bytes() + WEIGHT_BYTES * self.weights.len()
    }

    fn has_room_for(&self, bytes: usize) -> bool {
        self.max_bytes.is_none_or(|max_bytes| self.bytes() + bytes <= max_bytes)
    }

    pub(super) fn add_weight(
        &mut self,
        owner: &GroupId,
        activity: Activity,
        node: Node,
        weight: Weight,
    ) {
        let is_process = matches!(owner, GroupId::Process(_));
        let owner = self.owners.get_index_of(owner).unwrap_or_else(|| {
            self.process_entries += if is_process { ENTRIES_PER_OWNER } else { 0 };
            self.owners.insert_full(owner.clone()).0
        });
        let sum = self.weights.entry((owner as u32, activity, node)).or_insert_with(|| {
            self.process_entries += usize::from(is_process);
            Weight::default()
        });
        sum.ns = sum.ns.saturating_add(weight.ns);
        sum.samples = sum.samples.saturating_add(weight.samples);
    }

    /// Whether separate processes hold so many stacks that it is time for [`Self::sum_by_name`].
    pub fn is_crowded(&self) -> bool {
        self.process_entries >= CROWDED_ENTRIES
            || self.max_bytes.is_some_and(|max| WEIGHT_BYTES * self.process_entries >= max * 4 / 10)
    }

    /// Sums the stacks of processes by name and role, and returns the new owners. A flamegraph sums
    /// them in the same way, so it does not change.
    pub fn sum_by_name<'a>(
        &mut self,
        names_of: impl Fn(&GroupId) -> Option<&'a Names>,
    ) -> BTreeMap<GroupId, Names> {
        let mut owners = BTreeMap::new();
        self.change_owners(|id| {
            if !matches!(id, GroupId::Process(_)) {
                return id.clone();
            }
            let (id, names) =
                names_of(id).map_or((GroupId::Other, Names::other()), Names::shared_group);
            owners.insert(id.clone(), names);
            id
        });
        owners
    }

    /// Gives each owner's stacks to the group of threads that `new_owner` returns.
    pub(super) fn change_owners(&mut self, new_owner: impl FnMut(&GroupId) -> GroupId) {
        let owners: Vec<_> = self.owners.iter().map(new_owner).collect();
        if self.owners.iter().eq(&owners) {
            return;
        }
        (self.owners, self.process_entries) = (IndexSet::default(), 0);
        for ((owner, activity, node), weight) in std::mem::take(&mut self.weights) {
            self.add_weight(&owners[owner as usize], activity, node, weight);
        }
    }

    /// Keeps about `count` of the sampled stacks, each with a chance in proportion to its time. They share the time
    /// and the samples of all, so that the totals of each owner and category stay as they are.
    pub(super) fn draw(&mut self, count: usize) {
        if self.weights.len() <= count {
            return;
        }
        let mut old = std::mem::take(self);
        old.weights.sort_unstable_keys();
        let all = Vec::from_iter(old.iter());
        // Sleep can take far more time than the CPUs have, so it has half of the places to itself.
        let is_asleep = |activity| matches!(activity, Activity::Blocked | Activity::RunQueue);
        let steps_ns = [false, true].map(|side| {
            let own = all.iter().filter(|stack| is_asleep(stack.1) == side);
            own.map(|stack| stack.3.ns).sum::<u64>() / (count as u64 / 2).max(1) + 1
        });
        let mut random = fastrand::Rng::with_seed(steps_ns[0]);
        for pool in all.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let total = |figure: fn(Weight) -> u64| -> u128 {
                pool.iter().map(|stack| u128::from(figure(stack.3))).sum()
            };
            let (total_ns, samples) = (total(|it| it.ns).max(1), total(|it| it.samples));
            let picks = total_ns.div_ceil(steps_ns[usize::from(is_asleep(pool[0].1))].into());
            let (offset, mut seen_ns, mut given) = (random.u128(..total_ns), 0, 0);
            for &(owner, activity, node, weight) in pool {
                seen_ns += u128::from(weight.ns);
                let due = (seen_ns * picks + offset) / total_ns;
                let part = |whole: u128| (whole * due / picks - whole * given / picks) as u64;
                if due > given {
                    let weight = Weight { ns: part(total_ns), samples: part(samples) };
                    self.add_stack(owner, activity, old.tree.path(node), weight);
                    given = due;
                }
            }
        }
        (self.remedies, self.past_limit) = (old.remedies.clone(), old.past_limit);
    }

    /// A copy in which `change` has given each sampled stack its weight, or left the stack out.
    pub fn reweighed(&self, change: impl Fn(&GroupId, Activity, Weight) -> Option<Weight>) -> Self {
        let mut copy =
            Self { tree: self.tree.clone(), remedies: self.remedies.clone(), ..Self::default() };
        for (owner, activity, node, weight) in self.iter() {
            if let Some(weight) = change(owner, activity, weight) {
                copy.add_weight(owner, activity, node, weight);
            }
        }
        copy
    }

    /// Passes every frame through `change`.
    pub(super) fn rename_frames(&mut self, change: impl FnMut(&Frame) -> Frame) {
        let old = std::mem::take(&mut self.tree);
        let (places, owners) = (self.tree.graft(&old, change), self.owners.clone());
        for ((owner, activity, node), weight) in std::mem::take(&mut self.weights) {
            self.add_weight(&owners[owner as usize], activity, places[node.0 as usize], weight);
        }
    }

    /// Adds all stack samples from `other`. `new_owner` says which group of threads each is added under.
    pub(super) fn add(&mut self, other: &Self, new_owner: impl Fn(&GroupId) -> GroupId) {
        self.max_bytes = self.max_bytes.or(other.max_bytes);
        let places = (!self.is_full() && self.has_room_for(other.bytes()))
            .then(|| self.tree.graft(&other.tree, Frame::clone));
        let owners: Vec<_> = other.owners.iter().map(new_owner).collect();
        for (&(owner, activity, node), &weight) in &other.weights {
            let owner = &owners[owner as usize];
            match &places {
                Some(places) => self.add_weight(owner, activity, places[node.0 as usize], weight),
                None => self.add_stack(owner, activity, other.tree.path(node), weight),
            }
        }
        self.remedies.extend(other.remedies.clone());
        self.past_limit += other.past_limit;
    }
}

#[cfg(test)]
mod tests {
    use super::{super::tree::Origin, *};

    #[test]
    fn long_names_fill_a_limit_on_memory_and_so_does_their_sum_but_no_time_is_lost() {
        let mut sum = Stacks::default();
        for batch in 0..10 {
            let mut stacks = Stacks { max_bytes: Some(100_000), ..Stacks::default() };
            for index in 0..30 * batch {
                let frames = ["main".to_owned(), format!("{batch}{index:999}")]
                    .map(|name| Frame::new(&name, Origin::User));
                stacks.add_stack(
                    &GroupId::Other,
                    Activity::User,
                    &frames,
                    Weight { ns: 1, samples: 1 },
                );
            }
            sum.add(&stacks, GroupId::clone);
            assert!(stacks.tree.frames().len() <= 100 && sum.tree.frames().len() <= 100);
        }
        assert!(sum.tree.frames().len() > 50 && sum.past_limit > 1200);
        assert_eq!(sum.iter().map(|(.., weight)| weight.ns).sum::<u64>(), 1350);
    }
}
