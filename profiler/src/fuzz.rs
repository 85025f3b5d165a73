//! A small mutation fuzzer for unit tests, which feeds a parser damaged copies of valid inputs.
//!
//! Every parser of outside data has a `fuzz_*` test that calls [`run`]. The random seed is fixed, so
//! each run tries the same inputs. Set `PROPTEST_CASES` to a large number for a longer run.

use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{RngSeed, TestRunner},
};

/// Byte strings that tend to break parsers: the extreme values of integers, separators, and invalid
/// or multi-byte UTF-8.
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

/// Applies one mutation to an input. The random triple chooses where to mutate, how, and with what
/// value. A binary input is only overwritten or truncated, so that the offsets in it stay valid.
fn damage(bytes: &mut Vec<u8>, (place, how, value): (Index, u8, u8), is_binary: bool) {
    // Two thirds of mutations fall near the start or the end, where files keep their headers.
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

/// Runs `parse` on each of the valid inputs in `seeds`, and then on damaged copies of them.
///
/// `parse` returns whether it accepted the input. It must accept every seed, and must never panic. A
/// seed of over a kilobyte is treated as a binary file, in which no bytes are inserted or moved. The
/// number of cases is divided by `relative_cost`, so pass more than 1 for a slow parser.
#[track_caller]
pub fn run(seeds: &[impl AsRef<[u8]>], relative_cost: u32, parse: impl Fn(&[u8]) -> bool) {
    seeds.iter().enumerate().for_each(|(index, seed)| {
        assert!(parse(seed.as_ref()), "seed {index} was rejected by the parser")
    });
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() };
    let mut runner =
        TestRunner::new(ProptestConfig { cases: 16 * config.cases / relative_cost, ..config });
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
