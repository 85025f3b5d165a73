//! Builds the flamegraph of who calls the traced kernel functions. Every call is in it, with its measured time.

use std::collections::BTreeMap;

use super::flame::Flame;
use crate::model::{Mode, Names, Node, Profile, Tree};

impl Flame {
    pub fn of_callers(profile: &Profile) -> Self {
        let mut flame = Self {
            mode: Mode::Wall,
            is_continuous: false,
            tree: Tree::default(),
            stacks: BTreeMap::new(),
        };
        let mut totals_ns: BTreeMap<Node, u64> = BTreeMap::new();
        for (owner, _, node, weight) in profile.stacks.iter() {
            let root = flame.root(
                &profile.groups.get(owner).map_or_else(Names::other, |group| group.names.clone()),
            );
            *totals_ns
                .entry(flame.tree.extend(root, profile.stacks.tree.path(node)))
                .or_default() += weight.ns;
        }
        // A call's time includes that of the traced functions which it calls, and a flamegraph needs it without.
        flame.stacks = totals_ns.clone();
        for (&node, &ns) in &totals_ns {
            let parent = |node: &Node| Some(flame.tree.step(*node)?.0);
            let caller = std::iter::successors(parent(&node), parent)
                .find(|caller| totals_ns.contains_key(caller));
            if let Some(own_ns) = caller.and_then(|caller| flame.stacks.get_mut(&caller)) {
                *own_ns = own_ns.saturating_sub(ns);
            }
        }
        flame.stacks.retain(|_, ns| *ns != 0);
        flame
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Activity, Frame, GroupId, Weight, arbitrary};

    #[test]
    fn a_traced_function_inside_another_is_not_counted_twice() {
        let mut profile = arbitrary::sample(b"cat");
        for (stack, ns) in [
            ("read outer", 100),
            ("read outer middle inner", 30),
            ("read outer middle inner inner", 10),
            ("poll inner", 5),
        ] {
            let frames: Vec<_> = stack.split(' ').map(Frame::label).collect();
            profile.stacks.add_stack(
                &GroupId::Other,
                Activity::KernelOther,
                &frames,
                Weight { ns, samples: 1 },
            );
        }
        let flame = Flame::of_callers(&profile);
        assert_eq!(
            flame.stacks.values().copied().collect::<std::collections::BTreeSet<_>>(),
            [5, 10, 20, 70].into()
        );
    }
}
