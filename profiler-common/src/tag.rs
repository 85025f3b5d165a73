//! The word that classifies each timed operation, and the streams that operations belong to.
//!
//! A *stream* is one kind of timed operation, such as syscalls or page faults. No list of streams
//! is compiled in. A probe module declares a global for each of its streams, and the loader writes
//! a [`StreamId`] into the global of every stream that the capture collects.

use bytemuck::{Pod, Zeroable};

// The bit fields of a tag, from the lowest bit up.
const OCTAVE_MASK: u32 = 0x3f;
const ERRNO_SHIFT: u32 = 6;
const ERRNO_MASK: u32 = 0xfff;
const OUTCOME_SHIFT: u32 = 18;
const UNINTERRUPTIBLE_SHIFT: u32 = 20;
const PART_SHIFT: u32 = 21;
const PER_CPU_SHIFT: u32 = 25;
const STREAM_SHIFT: u32 = 26;
/// The bits of a tag that a [`StreamId`] supplies: the stream's number and its owner.
const STREAM_BITS: u32 = u32::MAX << PER_CPU_SHIFT;

/// Whom the operations of a stream are charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Thread,
    Cpu,
}

/// A stream's number and [`Owner`], already shifted to their places in a [`Tag`].
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct StreamId(u32);

impl StreamId {
    /// The id of every stream that the capture does not collect.
    pub const OFF: Self = Self(0);
    /// The most streams that one capture can collect.
    pub const MAX_COUNT: usize = (u32::MAX >> STREAM_SHIFT) as usize;

    /// Returns `None` unless `index` is less than [`Self::MAX_COUNT`].
    pub const fn new(index: usize, owner: Owner) -> Option<Self> {
        if index >= Self::MAX_COUNT {
            return None;
        }
        let is_per_cpu = matches!(owner, Owner::Cpu);
        Some(Self((index as u32 + 1) << STREAM_SHIFT | (is_per_cpu as u32) << PER_CPU_SHIFT))
    }

    #[inline(always)]
    pub const fn is_on(self) -> bool {
        self.0 != 0
    }

    /// The stream's position in the loader's list. For [`Self::OFF`] it is beyond any list.
    #[inline(always)]
    pub const fn index(self) -> usize {
        (self.0 >> STREAM_SHIFT).wrapping_sub(1) as usize
    }

    #[inline(always)]
    pub const fn owner(self) -> Owner {
        if self.0 >> PER_CPU_SHIFT & 1 != 0 { Owner::Cpu } else { Owner::Thread }
    }
}

/// How a timed operation ended.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The operation ran from start to end inside the capture. It failed if it has an errno.
    Finished,
    /// The operation crossed the capture's start or end, and only the time inside is counted.
    Unfinished,
    /// An untimed correction: an operation that was already counted turned out to have failed.
    FailedLate,
    /// An untimed correction: an operation that was already counted was interrupted, and runs again.
    Restarted,
}

impl Outcome {
    const ALL: [Self; 4] = [Self::Finished, Self::Unfinished, Self::FailedLate, Self::Restarted];
}

/// An operation's stream, [`Outcome`], errno, part and histogram octave, packed into one word so
/// that a probe can find the matching table cell with one comparison.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Tag(pub u32);

impl Tag {
    /// The greatest part number that a tag can hold.
    pub const MAX_PART: u32 = 15;

    #[inline(always)]
    pub const fn new(stream: StreamId, outcome: Outcome, errno: u32) -> Self {
        Self(stream.0 | (outcome as u32) << OUTCOME_SHIFT | (errno & ERRNO_MASK) << ERRNO_SHIFT)
    }

    #[inline(always)]
    pub const fn with_octave(self, octave: usize) -> Self {
        Self(self.0 | octave as u32)
    }

    #[inline(always)]
    pub const fn with_stream(self, stream: StreamId) -> Self {
        Self(self.0 & !STREAM_BITS | stream.0)
    }

    /// Sets the part: a small number that subdivides a row, for a stream whose subject has no bits
    /// to spare. The stream's collector decides what each number means.
    #[inline(always)]
    pub const fn with_part(self, part: u32) -> Self {
        Self(self.0 | (part & Self::MAX_PART) << PART_SHIFT)
    }

    #[inline(always)]
    pub const fn without_errno(self) -> Self {
        Self(self.0 & !(ERRNO_MASK << ERRNO_SHIFT))
    }

    /// Marks an operation whose blocked time was mostly uninterruptible sleep.
    #[inline(always)]
    pub const fn uninterruptible_if(self, is_uninterruptible: bool) -> Self {
        Self(self.0 | (is_uninterruptible as u32) << UNINTERRUPTIBLE_SHIFT)
    }

    pub const fn is_uninterruptible(self) -> bool {
        self.0 >> UNINTERRUPTIBLE_SHIFT & 1 != 0
    }

    #[inline(always)]
    pub const fn stream(self) -> StreamId {
        StreamId(self.0 & STREAM_BITS)
    }

    /// Compares the outcome without the table lookup that [`Self::outcome`] would cost a probe.
    #[inline(always)]
    pub const fn is(self, outcome: Outcome) -> bool {
        self.0 >> OUTCOME_SHIFT & 3 == outcome as u32
    }

    pub const fn outcome(self) -> Outcome {
        Outcome::ALL[(self.0 >> OUTCOME_SHIFT & 3) as usize]
    }

    #[inline(always)]
    pub const fn errno(self) -> u32 {
        self.0 >> ERRNO_SHIFT & ERRNO_MASK
    }

    pub const fn part(self) -> u32 {
        self.0 >> PART_SHIFT & Self::MAX_PART
    }

    pub const fn octave(self) -> usize {
        (self.0 & OCTAVE_MASK) as usize
    }
}
