//! A histogram as bars of text, one per power of two.

use std::io::{self, Write};

use super::text;
use crate::profile::Histogram;

const WIDTH: u128 = 38;

/// Rounded to the nearest character.
pub fn bar(part: u64, whole: u64, width: u128) -> String {
    let whole = u128::from(whole.max(1));
    "#".repeat(((u128::from(part).min(whole) * width + whole / 2) / whole) as usize)
}

pub fn write(out: &mut impl Write, histogram: &Histogram) -> io::Result<()> {
    let mut counts = [0_u64; 64];
    for (value, count) in histogram.values() {
        counts[value.max(1).ilog2() as usize] += count;
    }
    let used = || (0..counts.len()).filter(|&power| counts[power] != 0);
    let (Some(first), Some(last), Some(&most)) =
        (used().next(), used().next_back(), counts.iter().max())
    else {
        return Ok(());
    };
    for (power, &count) in counts.iter().enumerate().take(last + 1).skip(first) {
        let low = if power == 0 { 0 } else { 1_u64 << power };
        let (low, high) = (text::duration(low), text::duration((1_u64 << power).saturating_mul(2)));
        // Rounding up keeps a lone outlier visible.
        let bar = "#".repeat((u128::from(count) * WIDTH).div_ceil(most.into()) as usize);
        writeln!(out, "    {low:>8} .. {high:<8} {:>11} |{bar}", text::count(count))?;
    }
    Ok(())
}
