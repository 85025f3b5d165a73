//! A cache of the unwind tables of the functions that stacks have passed through.

use std::{collections::BTreeMap, rc::Rc};

use crate::stacks::{
    binary::Binary, budget::Budget, limits::Limits, panics, unwind_tables::Function,
};

pub struct Functions {
    /// The functions, by their binary's id and their start address. The map is emptied when it is full.
    loaded: BTreeMap<(u64, u64), Rc<Function>>,
    used_bytes: usize,
    limit_bytes: usize,
    indexes: Budget,
}

impl Functions {
    pub fn new(limits: &Limits) -> Self {
        Self {
            loaded: BTreeMap::new(),
            used_bytes: 0,
            limit_bytes: limits.unwind_cache,
            indexes: Budget::new(limits.unwind_indexes),
        }
    }

    /// Returns the function whose unwind table covers an address in a binary.
    pub fn find(&mut self, binary: &Binary, address: u64) -> Option<Rc<Function>> {
        let before = self.loaded.range((binary.id, 0)..=(binary.id, address)).next_back();
        if let Some((_, function)) = before.filter(|(_, it)| it.addresses.contains(&address)) {
            return Some(Rc::clone(function));
        }
        let tables = binary.unwind_tables(&self.indexes)?;
        let function = Rc::new(panics::catch(|| tables.function_at(address))??);
        if self.used_bytes + function.bytes > self.limit_bytes {
            (self.loaded, self.used_bytes) = (BTreeMap::new(), 0);
        }
        self.used_bytes += function.bytes;
        self.loaded.insert((binary.id, function.addresses.start), Rc::clone(&function));
        Some(function)
    }
}
