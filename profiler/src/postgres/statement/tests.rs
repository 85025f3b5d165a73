use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::{fingerprint, normalise, skeleton};
use crate::fuzz;

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (raw, expected) in cases {
        assert_eq!(normalise(raw.as_bytes()), *expected, "{raw}");
    }
}

#[test]
fn every_form_of_literal_is_replaced() {
    let literals = [
        "'it''s'",
        r"'a\\'",
        r"'\d+'",
        r"E'it\'s \\'",
        r"U&'d\0061t'",
        "B'01'",
        "x'ff'",
        "N'é'",
        "'one' -- it's\n 'two'",
        "$$it's$$",
        "$é1$ $$ $other$é1$",
        "1",
        "-1.5e-3",
        "+ .5",
        "1.",
        "0xFF_FF",
        "0o17",
        "0b1",
        "1_000",
        "NULL",
        "true",
    ];
    for literal in literals {
        check(&[(&format!("SELECT f({literal}) FROM t"), "SELECT f(?) FROM t")]);
    }
}

#[test]
fn names_parameters_and_operators_are_kept() {
    check(&[
        (r#"SELECT "it's ""x""", a$b$, t1.c2, $1"#, r#"SELECT "it's ""x""", a$b$, t1.c2, $1"#),
        ("SELECT a-1, (a) - 1, a+-1, b[2]-3", "SELECT a-?, (a) - ?, a+?, b[?]-?"),
        ("WHERE a IS NOT NULL AND b IS TRUE", "WHERE a IS NOT NULL AND b IS TRUE"),
        ("SELECT date'2020-01-01', '{}'::int[]", "SELECT date?, ?::int[]"),
        ("SELECT password FROM users", "SELECT password FROM users"),
        ("UPDATE t SET a = b", "UPDATE t SET a = b"),
        ("ALTER ROLE a CONNECTION LIMIT 3", "ALTER ROLE a CONNECTION LIMIT ?"),
    ]);
}

#[test]
fn comments_and_line_breaks_become_one_space() {
    check(&[
        ("/* a /* b */ ' */ SELECT/*/ c */1 -- d'\r+\n\t2 --", "SELECT ? + ?"),
        ("SELECT a+/* b */c, a*--d\nb", "SELECT a+ c, a* b"),
    ]);
}

#[test]
fn the_rest_is_hidden_where_a_backslash_may_escape_a_quote() {
    check(&[
        (r"SELECT a, 'C:\', 'secret' FROM t", "SELECT a, ? ..."),
        (r"SELECT a, 'it\'s secret' FROM t", "SELECT a, ? ..."),
        ("SELECT E'a'\n'it\\'s secret' FROM t", "SELECT ? ? ..."),
    ]);
}

#[test]
fn secrets_that_are_no_literals_are_hidden() {
    check(&[
        ("ALTER ROLE a PASSWORD 'x'; SELECT b", "ALTER ROLE a PASSWORD ?; SELECT b"),
        (r#"ALTER ROLE a PASSWORD "secret" LOGIN"#, "ALTER ROLE a PASSWORD ? ..."),
        ("create user a with password se;cr et", "create user a with password ? ..."),
        ("CREATE USER a PASSWORD $ecret word", "CREATE USER a PASSWORD ? ..."),
        ("CREATE USER a PASSWORD 'it's secret'", "CREATE USER a PASSWORD ? ..."),
        ("CREATE USER a IDENTIFIED BY secret", "CREATE USER a IDENTIFIED BY ? ..."),
        ("CREATE SUBSCRIPTION s CONNECTION host=a", "CREATE SUBSCRIPTION s CONNECTION ? ..."),
        (r#"COPY t TO PROGRAM "curl -u a:secret""#, "COPY t TO PROGRAM ? ..."),
        (r#"SELECT dblink("password=x", "postgres://a:x@b")"#, "SELECT dblink(?, ?)"),
        (r#"UPDATE t SET password = "secret""#, "UPDATE t SET password = ?"),
        ("SET app.key TO secret; SELECT a", "SET app.key TO ?; SELECT a"),
        (r#"ALTER SYSTEM SET a = "secret""#, "ALTER SYSTEM SET a = ?"),
        ("SELECT login(‘top secret’)", "SELECT login(? ..."),
        (r"\password secret", "? ..."),
    ]);
}

#[test]
fn lists_keep_their_first_element() {
    check(&[
        ("a IN (1, 2, 3) AND f(1, 2)", "a IN (?, ...) AND f(?, ?)"),
        ("a IN (1, b, 3)", "a IN (?, b, ...)"),
        ("VALUES (1, now()), (2, now()) RETURNING a, a", "VALUES (?, now()), ... RETURNING a, a"),
        ("ARRAY[[1, 2], [3, 4]]", "ARRAY[[?, ...], ...]"),
    ]);
}

#[test]
fn fingerprints_are_equal_only_within_a_group() {
    let groups: &[&[&str]] = &[
        &["SELECT a FROM t WHERE b = 1", "select A\nfrom T /* c */ where b=-2.5;"],
        &["SELECT a FROM t WHERE b > 'x'", "SELECT a FROM t WHERE b > $1"],
        &["SELECT a FROM u WHERE b = 1"],
        &[r#"SELECT "A" FROM t"#],
        &[r#"SELECT "a" FROM t"#],
        &["SELECT a b"],
        &["SELECT ab"],
        &["SELECT a - 1"],
        &["SELECT a + 1", "SELECT a + -1"],
        &["a IN (1) AND b = $2", "a in ($1, $2, $3) and b = $4", "a IN (-1, NULL) AND b = ''"],
        &["(a, b) IN ((1, 2))", "(a, b) IN ((1, 2), (3, 4))"],
        &["a = ANY(ARRAY[1])", "a = ANY(ARRAY[1, 2])"],
        &[
            "VALUES (1, ARRAY[1], NULL)",
            "VALUES (DEFAULT, ARRAY[1, 2], ''::date), (3, ARRAY[4], 5)",
        ],
        &["VALUES (1, 2)"],
    ];
    let mut seen = std::collections::HashSet::new();
    for group in groups {
        let expected = fingerprint(group[0].as_bytes());
        assert!(seen.insert(expected), "{}", group[0]);
        group.iter().for_each(|raw| assert_eq!(fingerprint(raw.as_bytes()), expected, "{raw}"));
    }
}

#[test]
fn a_long_list_has_one_fingerprint_wherever_it_is_cut_off() {
    let row = "(-1, E'a', NULL, now(), 'b'::date, $x$c$x$)";
    let first = format!("INSERT INTO t VALUES {row}");
    let whole = format!("{first}, {row}, {row}");
    for end in first.len()..=whole.len() {
        let cut = &whole[..end];
        assert_eq!(fingerprint(cut.as_bytes()), fingerprint(first.as_bytes()), "{cut}");
    }
}

#[test]
fn a_skeleton_keeps_the_digits_of_names_and_does_not_suffice_for_those_in_quotes() {
    let mut bytes = Vec::new();
    skeleton::write(b"12 t12 $12 a=1.25 '34'", &mut bytes);
    assert_eq!(bytes, b"0 t12 $12 a=0.0 '0'");
    assert!(skeleton::is_sufficient(br#"select "t1".a + 2"#));
    assert!(!skeleton::is_sufficient(br#"select "2024""#));
}

#[test]
fn fingerprints_are_those_of_earlier_releases() {
    let statements =
        ["", "SELECT 1", r#"UPDATE "T" SET a = a + -1, b = 'x'::text WHERE c IN ($1, $2);"#];
    assert_eq!(
        statements.map(|raw| fingerprint(raw.as_bytes())),
        [10864074789665176102, 5976580168226119593, 15676403705657103039]
    );
}

/// The characters that only secrets contain in the generated statements.
const MARKS: [&str; 3] = ["Z", "7", "ж"];

/// A secret in which marks alternate with whatever could end a literal or a comment early.
fn secret() -> impl Strategy<Value = String> {
    let traps = ["'", "\\", "\"", "$", "$$", "$t", "--", "/*", "*/", "\n", " ", ";", ")", "E'", ""];
    vec((select(traps.to_vec()), select(MARKS.to_vec())), 1..6)
        .prop_map(|parts| parts.into_iter().flat_map(|(trap, mark)| [trap, mark]).collect())
}

/// Quotes a secret in one of the ways that a session with this `standard_conforming_strings` accepts.
fn quote(secret: &str, form: u8, is_standard: bool) -> String {
    let escaped = secret.replace('\\', r"\\").replace('\'', r"\'");
    let plain = if is_standard { secret.replace('\'', "''") } else { escaped.clone() };
    let without_stars = secret.replace('*', "");
    match form {
        0 => format!("'{plain}'"),
        1 => format!("'{plain}\\\\'"),
        2 if is_standard => format!("'{plain}\\'"),
        3 => format!("E'{escaped}'"),
        4 => format!("e'{escaped}' -- Z'\n'{escaped}'"),
        5 => format!("N'{plain}'"),
        6 if is_standard => format!("U&'{plain}'"),
        7 => format!("$Z${}$Z$", secret.replace("$Z", "$ Z")),
        8 => format!("$t${secret}$t$"),
        9 => format!("/* /* {without_stars} */ {without_stars} */ a"),
        10 => format!("-- {}\n a", secret.replace('\n', "")),
        _ => "7_7.7e-7".to_owned(),
    }
}

#[track_caller]
fn assert_hidden_wherever_cut(raw: &str) {
    for end in 0..=raw.len() {
        let text = normalise(&raw.as_bytes()[..end]);
        assert!(text.is_ascii() && !text.contains(['Z', '7']), "{raw:?} cut at {end}: {text:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default()
    })]

    #[test]
    fn no_byte_of_a_literal_survives_any_cut(
        values in vec((secret(), 0..12u8, select(vec![", ", "||", r#" AS "a'", "#, "+a$$+"])), 1..5),
        is_standard: bool,
    ) {
        let values = values.iter().map(|(secret, form, after)| quote(secret, *form, is_standard) + after);
        assert_hidden_wherever_cut(&format!("SELECT {} b", values.collect::<String>()));
    }

    #[test]
    fn texts_with_one_sufficient_skeleton_are_one_statement(
        parts in vec((select(vec![
            " ", "t", "$", "$a", "\"", "'", "E'", "\\", ".", "e+", "-", "--", "\n", "/*", "*/", " IN (", ",", ")",
            "ж", "::", "SET a = ",
        ]), select(vec![["", ""], ["", ""], ["1", "1"], ["1", "207"]])), 0..12),
    ) {
        let raws = [0, 1].map(|it| String::from_iter(parts.iter().flat_map(|(text, digits)| [*text, digits[it]])));
        let [first, second] = raws.each_ref().map(|raw| {
            let mut bytes = Vec::new();
            skeleton::write(raw.as_bytes(), &mut bytes);
            (bytes, skeleton::is_sufficient(raw.as_bytes()), fingerprint(raw.as_bytes()), normalise(raw.as_bytes()))
        });
        prop_assert!(first.0 != second.0 || !first.1 || first == second, "{raws:?}");
    }

    #[test]
    fn no_byte_of_a_misquoted_password_survives_any_cut(
        secret in secret(),
        quote in select(vec!["", "\"", "`", "‘"]),
        start in select(vec!["ALTER ROLE a PASSWORD", "BEGIN; CREATE USER MAPPING OPTIONS (password"]),
    ) {
        assert_hidden_wherever_cut(&format!("{start} {quote}Z{secret}{quote}"));
    }
}

#[test]
fn fuzz_statements() {
    let seeds = [
        r#"INSERT INTO "t" VALUES (1e-3, E'\'', $a$ b $a$), ($1, ARRAY[[1], [2]], 'c'::d[]) -- e"#,
        "ALTER ROLE a PASSWORD 'b'; SET c = d; SELECT /* e /* f */ */ g IN (-1, (2, 3), U&'h')",
    ];
    fuzz::run(&seeds, 1, |raw| {
        fingerprint(raw);
        skeleton::write(raw, &mut Vec::new());
        !normalise(raw).is_empty()
    });
}
