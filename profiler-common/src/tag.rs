//! The word that classifies each timed operation, and the streams that operations belong to.
//!
//! A *stream* is one kind of timed operation, such as syscalls or page faults. No list of streams
//! is compiled in. A probe module declares a global for each of its streams, and the loader writes
//! a [`StreamId`] into the global of every stream that the capture collects.

use bytemuck::{Pod, Zeroable};

// The bit fields of a [`Tag`], the word that classifies a timed operation, from the lowest bit up.
const OCTAVE_MASK: u32 = 0x3f;
const ERRNO_SHIFT: u32 = 6;
const ERRNO_MASK: u32 = 0xfff;
const OUTCOME_SHIFT: u32 = 18;
const UNINTERRUPTIBLE_SHIFT: u32 = 20;
const PART_SHIFT: u32 = 21;
const PER_CPU_SHIFT: u32 = 25;
const STREAM_SHIFT: u32 = 26;
/// The bits of a tag that a [`StreamId`] supplies: the number of the kind of operation, and whether it
/// is charged to threads or to CPUs.
const STREAM_BITS: u32 = u32::MAX << PER_CPU_SHIFT;

/// Whether a kind of timed operation is charged to threads or to CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Thread,
    Cpu,
}

/// Identifies a stream (a kind of timed operation, such as syscalls): its number and [`Owner`], already
/// shifted to their places in a [`Tag`].
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct StreamId(u32);

impl StreamId {
    /// The id of every kind of operation that the capture does not collect.
    pub const OFF: Self = Self(0);
    /// The most streams (kinds of timed operation) that one capture can collect.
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

    /// The position of this kind of operation in the loader's list of those collected. For
    /// [`Self::OFF`] it is beyond any list.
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

/// An operation's kind (stream), [`Outcome`], errno, subcategory (part) and latency octave, packed into
/// one word so that a probe can find the matching histogram entry with one comparison.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Tag(pub u32);

impl Tag {
    /// The greatest subcategory (part) number that an operation's tag can hold.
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
    pub const fn without_octave(self) -> Self {
        Self(self.0 & !OCTAVE_MASK)
    }

    #[inline(always)]
    pub const fn with_stream(self, stream: StreamId) -> Self {
        Self(self.0 & !STREAM_BITS | stream.0)
    }

    /// Sets the part: a small number that subdivides a row of the report, such as a query's time, when the
    /// operation's 64-bit key has no bits to spare. The operation's collector decides what each number means.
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

    /// Compares the operation's outcome without the array lookup that [`Self::outcome`] would cost a probe.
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
