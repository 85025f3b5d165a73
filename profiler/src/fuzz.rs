//! Feeds a parser damaged copies of good inputs. `PROPTEST_CASES` makes it a long run.

use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{RngSeed, TestRunner},
};

/// What parsers trip on: the ends of integers, separators, and characters of several bytes.
const TOKENS: [&[u8]; 18] = [
    b"0",
    b"-1",
    b"4294967295",
    b"9223372036854775807",
    b"18446744073709551615",
    b"ffffffffffffffff",
    b"1e999",
    b"NaN",
    b" ",
    b"\n",
    b"..",
    b"\"",
    b"[",
    b")",
    b":",
    b"\0",
    b"\xff",
    "\u{e9}".as_bytes(),
];

fn damage(bytes: &mut Vec<u8>, (place, how, value): (Index, u8, u8), is_binary: bool) {
    // Files have their headers at the two ends.
    let near = place.index(bytes.len().clamp(1, 2048));
    let at = [place.index(bytes.len() + 1), near, bytes.len().saturating_sub(near + 1)]
        [usize::from(how / 8 % 3)]
    .min(bytes.len());
    let (token, end) = (
        TOKENS[usize::from(value) % TOKENS.len()],
        (at + 1 + usize::from(value % 8)).min(bytes.len()),
    );
    match how % 8 {
        2 | 4.. if is_binary => damage(bytes, (place, how & !6, value), true),
        0 => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte = value),
        1 => bytes[at..end].fill([0, 0x7f, 0xff][usize::from(value % 3)]),
        2 => drop(bytes.drain(at..end)),
        3 => bytes.truncate(at),
        4 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
        5 => drop(bytes.splice(at..at, token.iter().copied())),
        _ => {
            let start = at + bytes[at..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
            let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            bytes.splice(start..start + digits, token.iter().copied());
        }
    }
}

/// `parse` returns whether it accepted the input, as it must each seed, and must never panic. An input of
/// over a kilobyte is taken for a binary file, in which nothing moves. The more it is `dear`, the fewer the cases.
#[track_caller]
pub fn run(seeds: &[impl AsRef<[u8]>], dear: u32, parse: impl Fn(&[u8]) -> bool) {
    seeds
        .iter()
        .enumerate()
        .for_each(|(index, seed)| assert!(parse(seed.as_ref()), "seed {index} is refused"));
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() };
    let mut runner = TestRunner::new(ProptestConfig { cases: 16 * config.cases / dear, ..config });
    let result =
        runner.run(&(0..seeds.len(), vec(any::<(Index, u8, u8)>(), 1..5)), |(seed, changes)| {
            let mut bytes = seeds[seed].as_ref().to_vec();
            let is_binary = bytes.len() > 1024;
            changes.into_iter().for_each(|change| damage(&mut bytes, change, is_binary));
            parse(&bytes);
            Ok(())
        });
    result.unwrap();
}
