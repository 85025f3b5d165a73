//! Accounts for the memory whose size depends on the traced programs, such as an index of their symbols.
//!
//! Such memory is reserved from a [`Budget`] before it is allocated, and returns to the budget when its
//! [`Reservation`] is dropped. `limits` gives the size of each budget.

use std::{
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use crate::machine;

/// The size, in bytes, from which a freed buffer is returned to the kernel at once. The allocator would
/// otherwise keep it resident while the budget counts it as free.
const LARGE_BYTES: usize = 1 << 20;

/// The error of a request for more memory than a budget has left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NoRoom;

/// A number of bytes that may be in use at once. Clones share one count.
#[derive(Clone, Debug)]
pub struct Budget {
    used_bytes: Arc<AtomicUsize>,
    pub limit_bytes: usize,
}

impl Budget {
    pub fn new(limit_bytes: usize) -> Self {
        Self { used_bytes: Arc::default(), limit_bytes }
    }

    pub fn reserve(&self, bytes: usize) -> Result<Reservation, NoRoom> {
        let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= self.limit_bytes);
        self.used_bytes.fetch_update(Relaxed, Relaxed, add).map_err(|_| NoRoom)?;
        Ok(Reservation { budget: self.clone(), bytes })
    }

    /// Counts memory even if it does not fit. The caller must then free some while [`Self::is_exceeded`].
    pub fn charge(&self, bytes: usize) -> Reservation {
        self.used_bytes.fetch_add(bytes, Relaxed);
        Reservation { budget: self.clone(), bytes }
    }

    pub fn is_exceeded(&self) -> bool {
        self.used_bytes() > self.limit_bytes
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }
}

/// Bytes that count against a budget until this value is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// A vector whose capacity is reserved from a budget.
#[derive(Debug)]
pub struct Buffer<T> {
    items: Vec<T>,
    reservation: Reservation,
}

impl<T> Buffer<T> {
    pub fn with_capacity(capacity: usize, budget: &Budget) -> Result<Self, NoRoom> {
        let reservation = budget.reserve(capacity.checked_mul(size_of::<T>()).ok_or(NoRoom)?)?;
        Ok(Self { items: Vec::with_capacity(capacity), reservation })
    }

    /// Appends an item. To grow, the buffer needs room for its old and its new capacity together.
    pub fn push(&mut self, item: T) -> Result<(), NoRoom> {
        if self.items.len() == self.items.capacity() {
            let mut larger =
                Self::with_capacity(self.len() * 3 / 2 + 16, &self.reservation.budget)?;
            larger.items.append(&mut self.items);
            *self = larger;
        }
        self.items.push(item);
        Ok(())
    }

    /// Lets `change` remove or reorder items, and then releases the capacity that is unused.
    pub fn finish(&mut self, change: impl FnOnce(&mut Vec<T>)) {
        change(&mut self.items);
        self.items.shrink_to_fit();
        self.reservation = self.reservation.budget.charge(size_of_val(&self.items[..]));
    }
}

impl Buffer<u8> {
    /// Returns a buffer of zeros. Its pages become resident only as they are written.
    pub fn zeroed(bytes: usize, budget: &Budget) -> Result<Self, NoRoom> {
        let reservation = budget.reserve(bytes)?;
        Ok(Self { items: vec![0; bytes], reservation })
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if self.reservation.bytes >= LARGE_BYTES {
            self.items = Vec::new();
            machine::release_memory();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn buffers_never_hold_more_than_their_budget_and_return_all_of_it(
            limit in 0..4000_usize,
            steps in vec((0..3_usize, 0..200_u32), 1..20),
        ) {
            let budget = Budget::new(limit);
            let mut buffers = [(); 3].map(|()| Buffer::with_capacity(0, &budget).unwrap());
            for (index, count) in steps {
                let _ = (0..count).try_for_each(|item| buffers[index].push(item));
                if count % 2 == 0 {
                    buffers[index].finish(|items| items.truncate(count as usize / 4));
                }
                let held: usize = buffers.iter().map(|buffer| 4 * buffer.items.capacity()).sum();
                prop_assert!(held <= limit && held == budget.used_bytes());
            }
            drop(buffers);
            prop_assert_eq!(budget.used_bytes(), 0);
        }
    }
}
