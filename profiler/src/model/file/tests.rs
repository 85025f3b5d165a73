use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use std::io::{self, Write};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};

use super::{
    block::{Block, HEADER_BYTES, MAX_BYTES, SINGLE},
    save,
};
use crate::{
    model::{Mode, Profile, arbitrary},
    render::{self, table::View},
    report::{Report, diff::Diff, flame::Flame},
};

fn load(bytes: &[u8]) -> anyhow::Result<Profile> {
    super::load(bytes, crate::registry::catalog())
}

fn saved(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    save(&mut bytes, profile).unwrap();
    bytes
}

fn records(profile: &Profile) -> String {
    io::read_to_string(DeflateDecoder::new(&saved(profile)[HEADER_BYTES..])).unwrap()
}

/// A file with a sound checksum around any records.
fn sealed(records: &[u8], expanded: u64) -> Vec<u8> {
    let mut body = DeflateEncoder::new(Vec::new(), Compression::fast());
    body.write_all(records).unwrap();
    let mut bytes = Vec::new();
    Block { version: SINGLE, body: body.finish().unwrap(), expanded }.write(&mut bytes).unwrap();
    bytes
}

fn refusal(bytes: &[u8]) -> String {
    format!("{:#}", load(bytes).unwrap_err())
}

/// Every view that there is, end to end.
fn views(profile: &Profile) -> String {
    let (mut out, flame) = (Vec::new(), Flame::new(profile, Mode::Wall));
    let view = View { top: 99, errors: true, histograms: true, split: true };
    render::json::write_document(&mut out, &Report::new(profile)).unwrap();
    render::all::write(&mut out, profile, render::all::Table::ALL, view, Mode::Wall).unwrap();
    render::folded::write(&mut out, &flame).unwrap();
    render::html::write_report(&mut out, profile, Mode::Wall).unwrap();
    render::hlog::write(&mut out, profile, None).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn what_a_later_release_adds_is_counted_and_the_rest_is_read() {
    let records = br#"{"capture":{"duration_ns":5,"new":1,"lost":{"new":2}}}
{"new":[1]}
{"row":{"list":"new"}}
"#;
    let profile = load(&sealed(records, records.len() as u64)[..]).unwrap();
    assert_eq!(
        (profile.duration_ns, profile.losses()),
        (5, [(crate::model::Loss::Unknown, 4)].into())
    );
}

#[test]
fn a_file_that_would_expand_past_a_limit_is_refused_for_it() {
    assert!(refusal(&sealed(b"", MAX_BYTES + 1)).contains("limit of 256 MiB"));
    assert!(refusal(&sealed(&[b' '; 3 << 20], 3 << 20)).contains("over 1 MiB"));
    assert!(
        refusal(&sealed(b"{\"capture\":{}}\n{\"capture\":{}}\n", 15))
            .contains("size that it states")
    );
    let chain = format!(
        "{{\"capture\":{{}}}}\n{{\"frame\":[\"f\",0]}}\n{{\"nodes\":[{}[1,0]]}}\n",
        "[1,0],".repeat(5000)
    );
    assert!(refusal(&sealed(chain.as_bytes(), chain.len() as u64)).contains("frames deep"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

    #[test]
    fn a_loaded_profile_shows_exactly_what_the_saved_one_did(profile in arbitrary::profile()) {
        prop_assert_eq!(views(&load(&saved(&profile)[..]).unwrap()), views(&profile));
    }

    #[test]
    fn any_cut_and_any_changed_byte_is_refused(profile in arbitrary::profile(), at: Index, change in 1..=255_u8) {
        let mut bytes = saved(&profile);
        let at = at.index(bytes.len());
        let message = refusal(&bytes[..at]);
        prop_assert!(message.contains(if at == 0 { "empty" } else { "truncated" }), "{}", message);
        bytes[at] ^= change;
        prop_assert!(load(&bytes[..]).is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

    /// `PROPTEST_CASES` makes this a long run of fuzzing.
    #[test]
    fn records_that_lie_are_refused_or_shown_and_never_panic(
        profile in arbitrary::profile(),
        changes in vec((any::<Index>(), any::<Index>(), 0..8_u8), 1..4),
    ) {
        let mut lines: Vec<String> = records(&profile).split_inclusive('\n').map(str::to_owned).collect();
        for (line, place, how) in changes {
            let (line, other) = (line.index(lines.len()), place.index(lines.len()));
            let digits: Vec<_> = lines[line].match_indices(|c: char| c.is_ascii_digit()).map(|found| found.0).collect();
            match (how, digits.is_empty()) {
                (0, _) | (_, true) => lines.swap(line, other),
                (1, _) => lines.insert(other, lines[line].clone()),
                _ => {
                    let at = *place.get(&digits);
                    let start = lines[line][..at].trim_end_matches(|c: char| c.is_ascii_digit()).len();
                    let end = lines[line].len() - lines[line][at..].trim_start_matches(|c: char| c.is_ascii_digit()).len();
                    let number = [0, 1, 975, u32::MAX.into(), 1 << 59, u64::MAX][usize::from(how) - 2];
                    lines[line].replace_range(start..end, &number.to_string());
                }
            }
        }
        let records = lines.concat();
        if let Ok(loaded) = load(&sealed(records.as_bytes(), records.len() as u64)[..]) {
            prop_assert!(views(&loaded).contains("\"format\": 1"));
            let diff = Diff::new(&profile, &loaded, None, Some(0.1));
            render::html::write_diff(&mut io::sink(), &diff, Mode::Wall).unwrap();
        }
    }
}
