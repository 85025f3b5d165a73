//! The limit on the memory that the in-memory copies of all binaries' symbols may take together.
//!
//! Every `MemoryFile` reserves its bytes from this memory budget as it grows, and releases them
//! when it is dropped.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// The most bytes that the in-memory copies of all binaries' symbols together may take.
const MAX_BYTES: u64 = 512 << 20;

/// Counts the bytes that the in-memory copies of binaries' symbols take. Clones share one count.
#[derive(Clone)]
pub struct Budget {
    used_bytes: Arc<AtomicU64>,
    refusals: Arc<AtomicU64>,
    limit_bytes: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(MAX_BYTES)
    }
}

impl Budget {
    pub fn new(limit_bytes: u64) -> Self {
        Self { used_bytes: Arc::default(), refusals: Arc::default(), limit_bytes }
    }

    /// Takes `bytes` from the memory budget for symbols, provided that at least `headroom` bytes
    /// stay free. Returns whether it did, and counts the failure if not.
    pub fn reserve(&self, bytes: u64, headroom: u64) -> bool {
        let fits = bytes <= self.limit_bytes.saturating_sub(self.used_bytes() + headroom);
        if fits {
            self.used_bytes.fetch_add(bytes, Relaxed);
        } else {
            self.count_refusal();
        }
        fits
    }

    pub fn release(&self, bytes: u64) {
        self.used_bytes.fetch_sub(bytes, Relaxed);
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }

    pub fn count_refusal(&self) {
        self.refusals.fetch_add(1, Relaxed);
    }

    /// Returns how many times an ELF section could not be copied into memory for lack of room.
    pub fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }
}
