//! Decides which of an endless supply of labels get series of their own.

use std::collections::BTreeMap;

/// A newcomer takes a place only if it weighs this many times more than its holder, so that few do.
const ADVANTAGE: f64 = 4.0;
/// What is left of a weight after each window.
const DECAY: f64 = 0.95;

pub struct Roster<K> {
    capacity: usize,
    /// The greatest weight that each has had lately.
    weights: BTreeMap<K, f64>,
}

impl<K: Ord + Clone> Roster<K> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, weights: BTreeMap::new() }
    }

    pub fn has(&self, key: &K) -> bool {
        self.weights.contains_key(key)
    }

    /// Takes the candidates of one window. Returns those that have lost their places.
    pub fn update(&mut self, candidates: impl IntoIterator<Item = (K, u64)>) -> Vec<K> {
        self.weights.values_mut().for_each(|weight| *weight *= DECAY);
        let (mut newcomers, mut evicted) = (Vec::new(), Vec::new());
        for (key, weight) in candidates {
            match self.weights.get_mut(&key) {
                Some(known) => *known = known.max(weight as f64),
                None => newcomers.push((weight, key)),
            }
        }
        newcomers.sort_unstable();
        for (weight, key) in newcomers.into_iter().rev() {
            if self.weights.len() >= self.capacity {
                let weakest = self.weights.iter().min_by(|a, b| a.1.total_cmp(b.1));
                let Some((loser, _)) =
                    weakest.filter(|(_, least)| **least * ADVANTAGE < weight as f64)
                else {
                    break;
                };
                evicted.extend(self.weights.remove_entry(&loser.clone()).map(|(key, _)| key));
            }
            self.weights.insert(key, weight as f64);
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_newcomer_takes_the_lightest_place_and_an_equal_one_does_not() {
        let mut roster = Roster::new(2);
        assert!(roster.update([("a", 10), ("b", 500), ("c", 9)]).is_empty());
        assert!(roster.update([("d", 20)]).is_empty());
        assert_eq!(roster.update([("e", 100)]), ["a"]);
        assert_eq!(
            ["a", "b", "c", "d", "e"].map(|key| roster.has(&key)),
            [false, true, false, false, true]
        );
    }
}
