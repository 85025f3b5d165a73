//! Builds a flamegraph from thread samples, for a capture that attached no probe to sample stacks.

use super::{Dimension, SampleQuery, labels::Labels};
use crate::{
    model::{
        Frame, Mode, Node, Origin, Profile, Tree,
        families::FUNCTIONS,
        samples::{Audience, State},
    },
    query::{Query, flame::Flame},
};

impl Flame {
    /// A profile's flamegraph of `mode` if it sampled stacks, or that of its thread samples if it has nothing else.
    pub fn of(profile: &Profile, mode: Mode) -> Option<Self> {
        match profile.context.sampling {
            Some(_) => Some(Self::new(profile, mode)),
            // A capture takes callers only if asked to, but one without any calls has none either way.
            None if profile.has_callers() => {
                let is_taken = profile.stacks.iter().next().is_some()
                    || Query::threads(profile).list(&FUNCTIONS).count() == 0;
                is_taken.then(|| Self::of_callers(profile))
            }
            None => profile.has_only_samples().then(|| SampleQuery::new(&profile.samples).flame()),
        }
    }
}

impl SampleQuery<'_> {
    /// The selected time by process name, role, wait and object, and under those by kernel stack.
    pub fn flame(&self) -> Flame {
        let labels = Labels { samples: self.samples, audience: Audience::Stored };
        let mut flame = Flame {
            mode: Mode::Wall,
            is_continuous: true,
            tree: Tree::default(),
            stacks: <_>::default(),
        };
        for (sample, ns) in self.summed() {
            let status = &sample.status;
            let role = status.actor.role.as_ref().map(|role| format!("[{role}]"));
            let wait = format!("[{}]", labels.value(&Dimension::Wait.value(sample)));
            // The CPU that a thread happened to be on would only split like stacks.
            let object = status
                .object
                .as_ref()
                .filter(|_| !matches!(status.state, State::Running | State::Runnable));
            let titles = [
                Some(status.actor.name.to_string()),
                role,
                Some(wait),
                object.map(|it| labels.object(it)),
            ];
            let kernel = status.stack.iter().flat_map(|stack| stack.iter());
            let frames: Vec<_> = (titles.iter().flatten().map(|title| Frame::label(title)))
                .chain(kernel.map(|name| Frame::new(name, Origin::Kernel)))
                .collect();
            *flame.stacks.entry(flame.tree.extend(Node::ROOT, &frames)).or_default() += ns;
        }
        flame
    }
}
