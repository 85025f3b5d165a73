//! The stacks of one column of time with their widths, and how they are thinned to a bounded number.

use std::collections::BTreeMap;

use crate::{
    model::{Node, samples::Statement},
    view::explorer::columns::Content,
};

/// A call path with its labels. Stacks sort by their flags first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stack {
    /// The modes that show the stack, and whether it is idle.
    pub flags: u8,
    /// The index of what the thread waited for.
    pub wait: u16,
    pub statement: Option<Statement>,
    pub node: Node,
}

impl Stack {
    pub fn at(node: Node) -> Self {
        Self { flags: 0, wait: 0, statement: None, node }
    }
}

/// The time of each stack in nanoseconds.
#[derive(Clone, Default)]
pub struct Weights(BTreeMap<Stack, u64>);

impl Content for Weights {
    fn absorb(&mut self, other: Self) {
        self.extend(other.0);
    }
}

impl Weights {
    pub fn extend(&mut self, stacks: impl IntoIterator<Item = (Stack, u64)>) {
        for (stack, ns) in stacks.into_iter().filter(|&(stack, ns)| stack.flags != 0 && ns != 0) {
            let sum = self.0.entry(stack).or_default();
            *sum = sum.saturating_add(ns);
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Stack, u64)> {
        self.0.iter().map(|(&stack, &ns)| (stack, ns))
    }

    /// Each stack's share of the time that has the same flags. System time can be a thousandth of idle time, and
    /// still fills a flamegraph of its own.
    pub fn shares(&self) -> impl Iterator<Item = (Stack, f64)> {
        let mut totals = [0.0; 1 << u8::BITS];
        self.iter().for_each(|(stack, ns)| totals[usize::from(stack.flags)] += ns as f64);
        self.iter().map(move |(stack, ns)| (stack, ns as f64 / totals[usize::from(stack.flags)]))
    }

    /// Gives each stack the node that `places` has for its own.
    pub fn move_nodes(&mut self, places: &[Node]) {
        let moved = |(stack, ns): (Stack, u64)| {
            (Stack { node: places[stack.node.0 as usize], ..stack }, ns)
        };
        let stacks = std::mem::take(&mut self.0);
        self.extend(stacks.into_iter().map(moved));
    }

    /// Keeps about `room` stacks, and returns whether there were more.
    ///
    /// The widest stay as they are. The others are taken in runs, and one stack of each run gets the time of all,
    /// with a chance in proportion to its own. Every mode keeps its total, and a function that is narrow in each
    /// column still has its true width in a sum of many, which it would not if narrow stacks were cut short.
    pub fn thin(&mut self, room: usize) -> bool {
        if self.len() <= room {
            return false;
        }
        let shares = Vec::from_iter(self.shares());
        let least_share = least_kept_share(shares.iter().map(|it| it.1).collect(), room);
        let stacks = std::mem::take(&mut self.0);
        let mut random = fastrand::Rng::with_seed(stacks.values().fold(0, |seed, ns| seed ^ ns));
        // The stack that stands for the current run, and the run's time and share.
        let mut run: Option<(Stack, u64, f64)> = None;
        for ((stack, share), ns) in shares.into_iter().zip(stacks.into_values()) {
            if share >= least_share {
                self.extend([(stack, ns)]);
                continue;
            }
            let ended = run.take_if(|run| run.0.flags != stack.flags || run.2 >= least_share);
            self.extend(ended.map(|(chosen, ns, _)| (chosen, ns)));
            let (chosen, run_ns, run_share) = run.get_or_insert((stack, 0, 0.0));
            (*run_ns, *run_share) = (run_ns.saturating_add(ns), *run_share + share);
            if random.u64(..*run_ns) < ns {
                *chosen = stack;
            }
        }
        self.extend(run.map(|(chosen, ns, _)| (chosen, ns)));
        true
    }
}

/// The share for which the stacks that have at least as much, and the runs that the others fill, number `room`.
fn least_kept_share(mut shares: Vec<f64>, room: usize) -> f64 {
    shares.sort_by(|a, b| b.total_cmp(a));
    let (mut rest, mut room) = (shares.iter().sum::<f64>(), room.max(1));
    for share in shares {
        if room == 1 || share < rest / room as f64 {
            break;
        }
        (rest, room) = (rest - share, room - 1);
    }
    rest / room as f64
}
