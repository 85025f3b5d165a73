//! Turns the probes' records into named stacks, in two steps that can run on a thread each.
//!
//! The [`Unwinder`] must keep up with the probes, and needs only unwind tables. The [`Symbolizer`] can take
//! seconds over a file's symbols. No byte of a stack gets past the first step.

mod binaries;
mod binary;
mod cures;
mod debug_files;
mod debuginfod;
mod dwarf_depth;
mod kernel;
mod perf_map;
mod spaces;
mod symbol_file;
mod symbolizer;
mod symbols;
mod unwind;
mod unwinder;

use std::{cell::Cell, num::NonZero, panic, sync::Once};

pub use self::{
    symbolizer::{Labels, Symbolized, Symbolizer},
    unwinder::{Sample, Unwinder},
};

/// Runs a library's parser over a file that may be corrupt. `None` if it panics.
fn guarded<T>(parse: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static QUIETEN: Once = Once::new();
    QUIETEN.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| match IS_GUARDED.get() {
            true => log::debug!("a file could not be parsed: {info}"),
            false => report(info),
        }));
    });
    let was_guarded = IS_GUARDED.replace(true);
    let result = panic::catch_unwind(panic::AssertUnwindSafe(parse));
    IS_GUARDED.set(was_guarded);
    result.ok()
}

/// A map that forgets what has gone unused for longest.
fn cache<K: Eq + std::hash::Hash, V>(capacity: usize) -> lru::LruCache<K, V> {
    let mut cache = lru::LruCache::unbounded();
    cache.resize(NonZero::new(capacity).unwrap_or(NonZero::<usize>::MIN));
    cache
}
