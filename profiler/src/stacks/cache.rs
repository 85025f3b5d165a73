//! The bounded caches that keep the memory used for stacks from growing with the traced programs.

use std::{
    hash::Hash,
    num::NonZero,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use lru::LruCache;

/// Returns a map that evicts its least recently used entry when it is full. Unlike `LruCache::new`,
/// this does not allocate the whole capacity up front.
pub fn bounded<K: Eq + Hash, V>(capacity: usize) -> LruCache<K, V> {
    let mut cache = LruCache::unbounded();
    cache.resize(NonZero::new(capacity).unwrap_or(NonZero::<usize>::MIN));
    cache
}

/// Returns a number that no other call returns, to tell apart the entries of different files in a cache.
pub fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// A map that evicts its least recently used entries to keep their total size within a limit.
pub struct SizedCache<K, V> {
    entries: LruCache<K, (V, usize)>,
    used_bytes: usize,
    pub limit_bytes: usize,
}

impl<K: Eq + Hash, V: Clone> SizedCache<K, V> {
    /// The bytes that an entry takes in the map itself: its node, its links and its share of the hash table.
    const ENTRY_BYTES: usize = size_of::<(K, V)>() + 96;

    pub fn new(limit_bytes: usize) -> Self {
        Self { entries: LruCache::unbounded(), used_bytes: 0, limit_bytes }
    }

    /// Returns the value for a key. If there is none, `make` returns it and the bytes that it has on the heap.
    pub fn get_or_insert(&mut self, key: K, make: impl FnOnce() -> (V, usize)) -> V {
        if let Some((value, _)) = self.entries.get(&key) {
            return value.clone();
        }
        let (value, heap_bytes) = make();
        self.used_bytes += Self::ENTRY_BYTES + heap_bytes;
        self.entries.push(key, (value.clone(), Self::ENTRY_BYTES + heap_bytes));
        while self.used_bytes > self.limit_bytes
            && let Some((_, (_, bytes))) = self.entries.pop_lru()
        {
            self.used_bytes -= bytes;
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sized_cache_drops_the_least_recently_used_entries_that_do_not_fit() {
        let mut cache = SizedCache::new(25_000);
        let mut is_cached = |key: char, bytes| {
            let mut is_cached = true;
            cache.get_or_insert(key, || (is_cached = false, bytes));
            is_cached
        };
        let hits = ['a', 'b', 'a', 'c', 'a', 'b'].map(|key| is_cached(key, 10_000));
        assert_eq!(hits, [false, false, true, false, true, false]);
        assert!(!is_cached('d', 30_000) && !is_cached('d', 30_000));
    }
}
