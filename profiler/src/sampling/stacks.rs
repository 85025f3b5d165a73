//! Names the kernel stacks of waiting threads, and keeps the names of those that recur.

use std::sync::Arc;

use foldhash::HashMap;

use crate::{capture::task_iterator::TaskIterator, model::samples::Text, stacks::KernelSymbols};

/// The most stacks whose names are kept. The cache is emptied when it grows past this.
const MAX_CACHED: usize = 2048;

pub struct StackNames {
    symbols: KernelSymbols,
    named: HashMap<Box<[u64]>, Arc<[Text]>>,
}

impl StackNames {
    pub fn new() -> Self {
        Self { symbols: KernelSymbols::new(), named: HashMap::default() }
    }

    /// The names of a stack's frames from the outermost on, given its addresses from the innermost on.
    pub fn get(&mut self, addresses: &[u64], iterator: &TaskIterator) -> Option<Arc<[Text]>> {
        if addresses.is_empty() {
            return None;
        }
        if let Some(names) = self.named.get(addresses) {
            return Some(Arc::clone(names));
        }
        self.symbols.learn_wait(addresses, |address| iterator.function_name(address)).ok()?;
        let mut frames = Vec::new();
        self.symbols.append_frames(addresses, true, &mut frames);
        let names: Arc<[Text]> = frames.into_iter().map(|frame| frame.name).collect();
        if self.named.len() >= MAX_CACHED {
            self.named.clear();
        }
        self.named.insert(addresses.into(), Arc::clone(&names));
        Some(names)
    }
}
