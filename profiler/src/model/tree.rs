//! Call paths, stored once each.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Origin {
    User,
    Kernel,
    /// Kernel code that ran in an interrupt, or the name of that interrupt.
    Interrupt,
    /// The name of a process or a thread, or one of the profiler's own, in brackets.
    Label,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Frame {
    pub name: Arc<str>,
    pub origin: Origin,
}

impl Frame {
    /// Stands for the outer frames of a stack that could not be unwound to its root.
    pub const TRUNCATED: &str = "[truncated]";
    /// A longer name is cut to this many bytes.
    pub const MAX_NAME: usize = 1024;

    pub fn new(name: &str, origin: Origin) -> Self {
        Self { name: name[..name.floor_char_boundary(Self::MAX_NAME)].into(), origin }
    }

    pub fn label(name: &str) -> Self {
        Self::new(name, Origin::Label)
    }

    pub fn is_label(&self, name: &str) -> bool {
        self.origin == Origin::Label && *self.name == *name
    }
}

/// A path from the root, by its last step. A node's number is greater than its parent's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Node(pub u32);

impl Node {
    /// The empty path.
    pub const ROOT: Self = Self(0);
}

#[derive(Clone, Debug, Default)]
pub struct Tree {
    frames: IndexSet<Frame, RandomState>,
    /// The parent and the frame of each node but the root.
    steps: IndexSet<(Node, u32), RandomState>,
}

impl Tree {
    /// The number of nodes, with the root.
    pub fn size(&self) -> usize {
        self.steps.len() + 1
    }

    pub fn frames(&self) -> impl ExactSizeIterator<Item = &Frame> {
        self.frames.iter()
    }

    /// The path that goes on from `start` through these frames, which is made if need be.
    pub fn extend<'a>(&mut self, start: Node, frames: impl IntoIterator<Item = &'a Frame>) -> Node {
        frames.into_iter().fold(start, |parent, frame| {
            let frame = match self.frames.get_index_of(frame) {
                Some(index) => index,
                None => self.frames.insert_full(frame.clone()).0,
            };
            Node(self.steps.insert_full((parent, frame as u32)).0 as u32 + 1)
        })
    }

    /// The longest start of a path that the tree has, and whether that is all of it.
    pub fn find<'a>(&self, frames: impl IntoIterator<Item = &'a Frame>) -> (Node, bool) {
        let found = frames.into_iter().try_fold(Node::ROOT, |parent, frame| {
            let index = self
                .frames
                .get_index_of(frame)
                .and_then(|frame| self.steps.get_index_of(&(parent, frame as u32)));
            index.map(|index| Node(index as u32 + 1)).ok_or(parent)
        });
        found.map_or_else(|node| (node, false), |node| (node, true))
    }

    /// Copies another tree in, changing each frame. Returns what each of its nodes now is.
    pub fn graft(&mut self, other: &Self, change: impl Fn(&Frame) -> Frame) -> Vec<Node> {
        let frames: Vec<_> =
            other.frames().map(|frame| self.frames.insert_full(change(frame)).0 as u32).collect();
        let mut places = vec![Node::ROOT];
        for &(parent, frame) in &other.steps {
            let step = (places[parent.0 as usize], frames[frame as usize]);
            places.push(Node(self.steps.insert_full(step).0 as u32 + 1));
        }
        places
    }

    /// A node's parent, and its place among [`Self::frames`]. `None` for the root.
    pub fn step(&self, node: Node) -> Option<(Node, usize)> {
        let &(parent, frame) = self.steps.get_index((node.0 as usize).checked_sub(1)?)?;
        Some((parent, frame as usize))
    }

    /// The places of a path's frames, the innermost first.
    pub fn ancestry(&self, node: Node) -> impl Iterator<Item = usize> {
        std::iter::successors(self.step(node), |&(parent, _)| self.step(parent)).map(|step| step.1)
    }

    /// The outermost frame first.
    pub fn path(&self, node: Node) -> Vec<&Frame> {
        let mut path: Vec<_> = self.ancestry(node).map(|frame| &self.frames[frame]).collect();
        path.reverse();
        path
    }
}
