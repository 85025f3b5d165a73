//! A histogram as bars of text, one per power of two.

use std::io::{self, Write};

use super::text;
use crate::model::Histogram;

const WIDTH: u128 = 38;

/// Rounded to the nearest character.
pub fn bar(part: u64, whole: u64, width: u128) -> String {
    let whole = u128::from(whole.max(1));
    "#".repeat(((u128::from(part).min(whole) * width + whole / 2) / whole) as usize)
}

/// The bounds and the count of each power of two, from the first that is used to the last.
pub fn powers(histogram: &Histogram) -> Vec<(String, String, u64)> {
    let mut counts = [0_u64; 64];
    for (value, count) in histogram.values() {
        counts[value.max(1).ilog2() as usize] += count;
    }
    let used = || (0..counts.len()).filter(|&power| counts[power] != 0);
    let range =
        used().next().zip(used().next_back()).into_iter().flat_map(|(first, last)| first..=last);
    let bounds = |power: usize| {
        let low = if power == 0 { 0 } else { 1_u64 << power };
        (text::duration(low), text::duration((1_u64 << power).saturating_mul(2)), counts[power])
    };
    range.map(bounds).collect()
}

pub fn write(out: &mut impl Write, histogram: &Histogram) -> io::Result<()> {
    let powers = powers(histogram);
    let most = powers.iter().map(|power| power.2).max().unwrap_or(1);
    for (low, high, count) in powers {
        // Rounding up keeps a lone outlier visible.
        let bar = "#".repeat((u128::from(count) * WIDTH).div_ceil(most.into()) as usize);
        writeln!(out, "    {low:>8} .. {high:<8} {:>11} |{bar}", text::count(count))?;
    }
    Ok(())
}
