//! Tests that recordings read back exactly, and that damaged or hostile ones are refused.

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use std::io::{self, Write};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};

use super::{
    Limits, Recording, Writer,
    block::{Block, HEADER_BYTES, MAX_BYTES, SINGLE},
    save,
};
use crate::{
    diff::Diff,
    model::{Mode, Profile, arbitrary},
    query::flame::Flame,
    registry, render,
    report::Report,
    view::{
        self,
        tables::{self, Table},
    },
};

fn load(bytes: &[u8]) -> anyhow::Result<Profile> {
    super::load(bytes, registry::catalog())
}

fn saved(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    save(&mut bytes, profile).unwrap();
    bytes
}

fn records(profile: &Profile) -> String {
    io::read_to_string(DeflateDecoder::new(&saved(profile)[HEADER_BYTES..])).unwrap()
}

/// Wraps arbitrary JSON records in a recording with a valid header and checksum.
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

/// Every output of a profile, joined into one text.
fn views(profile: &Profile) -> String {
    let (mut out, flame) = (Vec::new(), Flame::new(profile, Mode::Wall));
    let options = view::Options {
        top: 99,
        errors: true,
        histograms: true,
        split: true,
        mode: Mode::Wall,
        ..<_>::default()
    };
    let (analysis, mut slices) = (registry::analyse(profile), render::html::Slices::default());
    slices.add(profile);
    slices.add(profile);
    render::json::write_document(&mut out, &Report::new(analysis)).unwrap();
    render::text::write(
        &mut out,
        &tables::several(&Table::all(registry::catalog()), analysis, options),
    )
    .unwrap();
    render::folded::write(&mut out, &flame).unwrap();
    render::html::write_report(&mut out, analysis, &slices, Mode::Wall).unwrap();
    render::hlog::write(&mut out, profile, None).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn what_a_later_release_adds_is_counted_and_the_rest_is_read() {
    let records = br#"{"capture":{"duration_ns":5,"new":1,"lost":{"new":2}}}
{"new":[1]}
{"waits":{"new":[1]}}
{"row":{"list":"new"}}
"#;
    let profile = load(&sealed(records, records.len() as u64)[..]).unwrap();
    assert_eq!(
        (profile.duration_ns, profile.losses()),
        (5, [(crate::model::Loss::Unknown, 5)].into())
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

#[test]
fn a_small_file_whose_thread_samples_would_take_hours_or_gigabytes_to_show_is_refused() {
    let outcome = |records: &[String]| {
        let lines = records.iter().map(|record| format!("{{\"waits\":{{{record}}}}}\n"));
        let text = "{\"capture\":{}}\n".to_owned() + &String::from_iter(lines);
        load(&sealed(text.as_bytes(), text.len() as u64)).map_err(|error| format!("{error:#}"))
    };
    let period = r#""period":{"start_unix_ns":0,"duration_ns":1000000000000,"passes":1}"#;
    let periods = |count| outcome(&vec![period.to_owned(); count]);
    assert!(periods(900).is_ok() && periods(5000).unwrap_err().contains("more samples"));

    let (long, chain) = ("x".repeat(16_000), format!("[\"root\",{:?}]", [0; 100]));
    let repeats = |count| {
        outcome(&[
            r#""actor":{}"#.to_owned(),
            format!("\"stack\":{:?}", [&long; 50]),
            r#""status":{"actor":0,"stack":0}"#.to_owned(),
            format!("\"sample\":[0,[{chain}]]"),
            period.to_owned(),
            format!("\"times\":{:?}", vec![[0, 1]; count]),
        ])
    };
    assert!(repeats(1).is_ok() && repeats(100).unwrap_err().contains("more samples"));
    let name = outcome(&[format!("\"database_name\":[1,5,{long:?}]")]);
    assert!(name.unwrap_err().contains("a name is over"));
}

/// Saves profiles as the time slices of one recording, and returns the file and their sum.
fn sliced(slices: &[Profile], limits: Limits) -> (Vec<u8>, Profile) {
    let (mut writer, mut sum, mut bytes) =
        (Writer::new(io::Cursor::new(Vec::new()), limits), slices[0].emptied(), Vec::new());
    for slice in slices {
        writer.add(slice).unwrap();
        sum.add(slice);
    }
    writer.finish(&mut bytes, &sum).unwrap();
    (bytes, sum)
}

fn slices_of(bytes: &[u8]) -> Vec<Profile> {
    let mut slices = Recording::open(bytes, registry::catalog()).unwrap().slices;
    std::iter::from_fn(|| slices.next_slice().unwrap()).collect()
}

#[test]
fn intervals_past_a_limit_are_summed_in_a_last_slice_that_says_so() {
    let intervals = vec![arbitrary::sample(b"a"); 7];
    for (limits, seconds) in [
        (Limits { slices: 3, ..super::LIMITS }, &[2, 2, 2, 8][..]),
        (Limits { bytes: 1, ..super::LIMITS }, &[2, 12]),
    ] {
        let slices = slices_of(&sliced(&intervals, limits).0);
        assert_eq!(
            slices.iter().map(|slice| slice.duration_ns / 1_000_000_000).collect::<Vec<_>>(),
            seconds
        );
        assert!(slices.last().unwrap().context.notes[0].contains("sums all later intervals"));
    }
}

#[test]
fn a_statements_text_is_saved_only_on_request_and_never_with_its_literals() {
    use crate::model::samples::{Period, SessionStatus, Statement};
    let mut profile = arbitrary::sample(b"postgres");
    let statement = Statement::Fingerprint(1);
    let secret_text = Some("ALTER ROLE alice PASSWORD 'hunter2'".into());
    let session = SessionStatus { statement: Some(statement), secret_text, ..<_>::default() };
    profile.samples.texts.insert(statement, "ALTER ROLE alice PASSWORD ?".into());
    profile.samples.push(Period { sessions: vec![session.into()], ..<_>::default() });
    assert!(!records(&profile).contains("ALTER"));
    profile.samples.keeps_texts = true;
    assert!(records(&profile).contains("ALTER") && !records(&profile).contains("hunter2"));
}

#[test]
fn a_single_interval_is_saved_in_version_1() {
    let (bytes, sum) = sliced(&[arbitrary::sample(b"a")], super::LIMITS);
    assert!(bytes == saved(&sum) && bytes[8] == 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

    #[test]
    fn each_slice_and_the_sum_show_exactly_what_they_did_before_saving(a in arbitrary::profile(), b in arbitrary::profile()) {
        let slices = [a.clone(), a, b];
        let (bytes, sum) = sliced(&slices, super::LIMITS);
        prop_assert_eq!(views(&load(&bytes).unwrap()), views(&sum));
        prop_assert_eq!(slices_of(&bytes).iter().map(views).collect::<Vec<_>>(), slices.each_ref().map(views));
    }

    #[test]
    fn a_recording_with_slices_is_refused_after_any_cut_or_changed_byte(profile in arbitrary::profile(), at: Index, change in 1..=255_u8) {
        let (mut bytes, _) = sliced(&[profile.clone(), profile], super::LIMITS);
        let at = 1 + at.index(bytes.len() - 1);
        prop_assert!(refusal(&bytes[..at]).contains("truncated"));
        let last = bytes.windows(5).rposition(|word| word == b"KPROF").unwrap() - 1;
        prop_assert_eq!(refusal(&bytes[..last]), "slice 2 of 2: it is truncated");
        bytes[at] ^= change;
        prop_assert!(load(&bytes).is_err());
    }

    #[test]
    fn a_loaded_profile_shows_exactly_what_the_saved_one_did(profile in arbitrary::profile()) {
        prop_assert_eq!(views(&load(&saved(&profile)[..]).unwrap()), views(&profile));
    }

    #[test]
    fn thread_samples_read_back_exactly(mut profile in arbitrary::profile()) {
        profile.samples.keeps_texts = !profile.samples.texts.is_empty();
        prop_assert_eq!(load(&saved(&profile)).unwrap().samples, profile.samples);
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

    /// Set `PROPTEST_CASES` to a large number to use this test as a fuzzer.
    #[test]
    fn records_with_wrong_numbers_are_refused_or_shown_and_never_panic(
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
            let diff = Diff::new([&profile, &loaded], [], None, Some(0.1));
            render::html::write_diff(&mut io::sink(), &diff, registry::analyse(&loaded), Mode::Wall).unwrap();
        }
    }
}
