//! What a worker thread remembers from one lookup to the next.

use super::{diag::Addresses, namespaces::ThreadIds, openers::Openers};

#[derive(Default)]
pub struct Caches {
    pub openers: Openers,
    pub addresses: Addresses,
    pub thread_ids: ThreadIds,
}
