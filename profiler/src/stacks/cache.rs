//! The bounded caches that keep the memory used for stacks from growing with the number of processes.

use std::{hash::Hash, num::NonZero};

use lru::LruCache;

/// Returns a map that evicts its least recently used entry when it is full. Unlike `LruCache::new`,
/// this does not allocate the whole capacity up front.
pub fn bounded<K: Eq + Hash, V>(capacity: usize) -> LruCache<K, V> {
    let mut cache = LruCache::unbounded();
    cache.resize(NonZero::new(capacity).unwrap_or(NonZero::<usize>::MIN));
    cache
}
