//! Cuts a call tree down to its widest nodes, and puts those in an order that depends only on their names.

use crate::model::{Node, Tree};

/// Roughly how many bytes a node takes in a page, and a frame besides its name.
const NODE_BYTES: usize = 12;
const FRAME_BYTES: usize = 8;

pub struct Pruned {
    /// The tree, in which each node's children are in the order of their frames.
    pub tree: Tree,
    /// The new node for each old one. A node that was cut has that of its innermost caller that was kept.
    pub places: Vec<Node>,
    /// Whether a node that has a score was cut.
    pub is_cut: bool,
}

/// Keeps the nodes under which the most of `scores` lies, until they would take `max_bytes` in a page.
pub fn prune(old: &Tree, mut scores: Vec<f64>, max_bytes: usize) -> Pruned {
    let frames = Vec::from_iter(old.frames());
    let steps = (1..old.size()).filter_map(|node| {
        let (parent, frame) = old.step(Node(node as u32))?;
        Some((node, parent.0 as usize, frame))
    });
    let steps = Vec::from_iter(steps);
    steps.iter().rev().for_each(|&(node, parent, _)| scores[parent] += scores[node]);

    // The sort is stable, and a parent comes first and scores no less than its child, so it stays first.
    let mut ranked = Vec::from_iter(steps.iter().filter(|&&(node, ..)| scores[node] > 0.0));
    ranked.sort_by(|a, b| scores[b.0].total_cmp(&scores[a.0]));
    let (mut children, mut is_named) = (vec![Vec::new(); old.size()], vec![false; frames.len()]);
    let mut bytes = 0;
    for &(node, parent, frame) in ranked {
        let is_new = !std::mem::replace(&mut is_named[frame], true);
        bytes += NODE_BYTES + if is_new { FRAME_BYTES + frames[frame].name.len() } else { 0 };
        if bytes > max_bytes {
            break;
        }
        children[parent].push((frames[frame], node));
    }

    let (mut tree, mut kept) = (Tree::default(), vec![None; old.size()]);
    let mut pending = vec![(0, Node::ROOT)];
    while let Some((node, place)) = pending.pop() {
        kept[node] = Some(place);
        children[node].sort();
        pending.extend(children[node].iter().map(|&(frame, it)| (it, tree.extend(place, [frame]))));
    }
    let mut places = vec![Node::ROOT];
    for (node, parent, _) in steps {
        places.push(kept[node].unwrap_or(places[parent]));
    }
    Pruned { tree, places, is_cut: bytes > max_bytes }
}
