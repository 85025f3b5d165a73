//! Decides which label values get Prometheus series of their own.
//!
//! There is no limit to the names of processes, but the number of series must be bounded. The
//! caller sums everything that is not chosen here under one catch-all label.

use std::collections::BTreeMap;

/// A new label value takes the Prometheus series of the lowest-weighted one only if its weight is
/// over this many times as great, which keeps the set of series stable.
const EVICTION_FACTOR: f64 = 4.0;
/// The factor by which each label value's weight is multiplied at each update, so that
/// old activity fades.
const DECAY: f64 = 0.95;

/// A bounded set of the keys (label values) with the greatest recent weights, which get their own
/// Prometheus series.
pub struct TopK<K> {
    capacity: usize,
    /// Each key's greatest weight, decayed by the number of updates since the key had that weight.
    weights: BTreeMap<K, f64>,
}

impl<K: Ord + Clone> TopK<K> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, weights: BTreeMap::new() }
    }

    pub fn has(&self, key: &K) -> bool {
        self.weights.contains_key(key)
    }

    /// Removes some keys, and returns them.
    pub fn forget(&mut self, is_gone: impl Fn(&K) -> bool) -> Vec<K> {
        self.weights.extract_if(.., |key, _| is_gone(key)).map(|(key, _)| key).collect()
    }

    /// Takes the keys (label values) and their weights since the previous update. Returns the keys that
    /// lose their own Prometheus series.
    pub fn update(&mut self, candidates: impl IntoIterator<Item = (K, u64)>) -> Vec<K> {
        self.weights.values_mut().for_each(|weight| *weight *= DECAY);
        let (mut new_keys, mut evicted) = (Vec::new(), Vec::new());
        for (key, weight) in candidates {
            match self.weights.get_mut(&key) {
                Some(known) => *known = known.max(weight as f64),
                None => new_keys.push((weight, key)),
            }
        }
        new_keys.sort_unstable();
        for (weight, key) in new_keys.into_iter().rev() {
            if self.weights.len() >= self.capacity {
                let lightest = self.weights.iter().min_by(|a, b| a.1.total_cmp(b.1));
                let Some((loser, _)) =
                    lightest.filter(|(_, least)| **least * EVICTION_FACTOR < weight as f64)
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
    fn a_much_heavier_key_evicts_the_lightest_and_a_similar_one_does_not() {
        let mut top = TopK::new(2);
        assert!(top.update([("a", 10), ("b", 500), ("c", 9)]).is_empty());
        assert!(top.update([("d", 20)]).is_empty());
        assert_eq!(top.update([("e", 100)]), ["a"]);
        assert_eq!(
            ["a", "b", "c", "d", "e"].map(|key| top.has(&key)),
            [false, true, false, false, true]
        );
    }
}
