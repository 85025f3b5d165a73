//! Decides which recordings to delete when the disk is short of space.
//!
//! Deleting a file does not always free its space: a snapshot or a hard link can hold it, and some file
//! systems free it only after a while. So recordings are deleted in steps. The steps grow while they
//! free space, and become ever rarer while they do not.

use std::time::{Duration, Instant};

use super::{name::Name, space::Amount};

/// The shortest and the longest wait after a deletion that freed nothing.
const PAUSES: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(3600)];

/// The state of one attempt to make room, which lasts until a recording has been written.
#[derive(Default)]
pub struct Eviction(Option<Step>);

/// The latest deletion.
struct Step {
    at: Instant,
    /// The disk's free space just before the deletion, if that can show whether it helped.
    free_before: Option<Amount>,
    count: usize,
    pause: Duration,
}

impl Eviction {
    /// Picks the next recordings to delete from `oldest_first`, toward freeing `shortfall`. Picks none if
    /// all of them together would not be enough, or if the previous step has not helped. `free` is the disk's
    /// free space, or `None` if something else is the limit, such as a quota.
    pub fn next_step(
        &mut self,
        oldest_first: impl Iterator<Item = (Name, Amount)>,
        shortfall: Amount,
        free: Option<Amount>,
        now: Instant,
    ) -> Vec<Name> {
        let (mut names, mut freed) = (Vec::new(), Amount::default());
        for (name, amount) in oldest_first {
            if freed.covers(shortfall) {
                break;
            }
            names.push(name);
            freed = freed.plus(amount);
        }
        let has_helped = |step: &Step| {
            step.free_before.zip(free).is_some_and(|(before, free)| {
                (shortfall.bytes != 0 && free.bytes > before.bytes)
                    || (shortfall.bytes == 0 && free.inodes > before.inodes)
            })
        };
        let (count, pause) = match &self.0 {
            _ if names.is_empty() || !freed.covers(shortfall) => return Vec::new(),
            None => (1, PAUSES[0]),
            Some(step) if has_helped(step) => (2 * step.count, PAUSES[0]),
            Some(step) if now >= step.at + step.pause => (1, (2 * step.pause).min(PAUSES[1])),
            Some(_) => return Vec::new(),
        };
        names.truncate(count);
        self.0 = Some(Step { at: now, free_before: free, count: names.len(), pause });
        names
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::{model::Profile, watch::history::Kind};

    /// Tries every five seconds for an hour to free `needed` bytes, from a history of 100 files of 10 bytes.
    /// Deleting one really frees `gain` bytes. Returns how many are deleted.
    fn deleted(needed: u64, gain: u64) -> u64 {
        let name = Name::of(&Profile::new(UNIX_EPOCH, <_>::default()), Kind::Period);
        let (mut eviction, start, mut count) = (Eviction::default(), Instant::now(), 0);
        let bytes = |bytes| Amount { bytes, inodes: 0 };
        for seconds in (0..3600).step_by(5) {
            let (files, free) = ((count..100).map(|_| (name, bytes(10))), count * gain);
            let (shortfall, now) =
                (needed.saturating_sub(free), start + Duration::from_secs(seconds));
            count +=
                eviction.next_step(files, bytes(shortfall), Some(bytes(free)), now).len() as u64;
        }
        count
    }

    #[test]
    fn just_enough_is_deleted_and_nothing_if_everything_would_not_be_enough() {
        assert_eq!([0, 1, 555, 1000, 1001].map(|needed| deleted(needed, 10)), [0, 1, 56, 100, 0]);
    }

    #[test]
    fn deletions_that_free_nothing_become_rare() {
        // The deletions come after 0, 30, 90, 210, 450, 930 and 1,890 seconds.
        assert_eq!(deleted(500, 0), 7);
    }
}
