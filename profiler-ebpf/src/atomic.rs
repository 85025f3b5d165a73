//! Volatile and atomic access to words that another CPU, or the profiler, may use at the same time.

use core::intrinsics::{self, AtomicOrdering::SeqCst};

#[inline(always)]
pub fn load<T: Copy>(word: &T) -> T {
    // SAFETY: `word` is a reference, so it is valid and aligned for the read.
    unsafe { core::ptr::read_volatile(word) }
}

#[inline(always)]
pub fn store<T: Copy>(word: &mut T, value: T) {
    // SAFETY: `word` is a mutable reference, so it is valid and aligned for the write.
    unsafe { core::ptr::write_volatile(word, value) }
}

/// Adds to a word atomically, and returns its previous value.
#[inline(always)]
pub fn add(word: &mut u64, amount: u64) -> u64 {
    // SAFETY: `word` is a mutable reference, so it is valid and aligned for an atomic operation.
    unsafe { intrinsics::atomic_xadd::<u64, u64, { SeqCst }>(word, amount) }
}

/// Sets or clears some bits of a word atomically.
#[inline(always)]
pub fn set_bits(word: &mut u64, bits: u64, is_set: bool) {
    // SAFETY: `word` is a mutable reference, so it is valid and aligned for an atomic operation.
    unsafe {
        match is_set {
            true => intrinsics::atomic_or::<u64, u64, { SeqCst }>(word, bits),
            false => intrinsics::atomic_and::<u64, u64, { SeqCst }>(word, !bits),
        };
    }
}

/// Replaces a word atomically, and returns its previous value.
#[inline(always)]
pub fn swap(word: &mut u64, value: u64) -> u64 {
    // SAFETY: `word` is a mutable reference, so it is valid and aligned for an atomic operation.
    unsafe { intrinsics::atomic_xchg::<u64, { SeqCst }>(word, value) }
}

/// Reads a word and, if asked, clears it in the same step.
#[inline(always)]
pub fn take_if(clear: bool, word: &mut u64) -> u64 {
    if clear { swap(word, 0) } else { load(word) }
}

/// Compare-and-swap: writes `value` only if the word holds `expected`, and returns whether it did.
#[inline(always)]
pub fn replace(word: &mut u64, expected: u64, value: u64) -> bool {
    // SAFETY: `word` is a mutable reference, so it is valid and aligned for an atomic operation.
    unsafe { intrinsics::atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(word, expected, value).1 }
}
