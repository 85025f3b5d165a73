//! Log-linear histogram buckets over the whole range of `u64`.
//!
//! Each power of two is an *octave* of 16 equal buckets. Values under 32 have a bucket each.

/// How many buckets each octave (power of two) has.
pub const PER_OCTAVE: usize = 16;
/// How many buckets a whole histogram has.
pub const COUNT: usize = 61 * PER_OCTAVE;

/// The index of the histogram bucket that holds `value`.
#[inline(always)]
pub const fn index(value: u64) -> usize {
    let shift = (value | PER_OCTAVE as u64).ilog2() - PER_OCTAVE.ilog2();
    shift as usize * PER_OCTAVE + (value >> shift) as usize
}

/// The least and the greatest value in a histogram bucket.
pub const fn bounds(index: usize) -> (u64, u64) {
    let shift = (index / PER_OCTAVE).saturating_sub(1);
    let low = ((index - shift * PER_OCTAVE) as u64) << shift;
    (low, low + ((1 << shift) - 1))
}

/// The value that represents a histogram bucket, which is within 1/32 of every value in the bucket.
pub const fn middle(index: usize) -> u64 {
    let (low, high) = bounds(index);
    low + (high - low) / 2
}
