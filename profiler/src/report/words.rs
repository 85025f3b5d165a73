//! Numbers, for people.

/// Three significant digits, in the unit that suits.
pub fn duration(ns: u64) -> String {
    const UNITS: [(f64, &str); 3] = [(1e3, "us"), (1e6, "ms"), (1e9, "s")];
    if ns < 1000 {
        return format!("{ns} ns");
    }
    let (size, unit) =
        UNITS.into_iter().find(|(size, _)| ns as f64 / size < 999.5).unwrap_or(UNITS[2]);
    let value = ns as f64 / size;
    let decimals = if value < 9.995 { 2 } else { usize::from(value < 99.95) };
    format!("{value:.decimals$} {unit}")
}

pub fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// "1 call", "2,000 calls".
pub fn counted(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
}

pub fn per_second(events: u64, duration_ns: u64) -> String {
    match events as f64 * 1e9 / duration_ns.max(1) as f64 {
        _ if events == 0 => "-".to_owned(),
        ..0.05 => "<0.1".to_owned(),
        rate @ ..9.95 => format!("{rate:.1}"),
        rate => count(rate.round() as u64),
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_duration_that_rounds_up_takes_the_next_form() {
        let shown =
            [0, 999, 1000, 9_996, 99_960, 999_499, 999_500, 3_600_000_000_000].map(duration);
        assert_eq!(
            shown,
            ["0 ns", "999 ns", "1.00 us", "10.0 us", "100 us", "999 us", "1.00 ms", "3600 s"]
        );
    }

    #[test]
    fn a_rare_call_has_a_rate_above_zero() {
        let shown = [0, 1, 50, 1_234_567].map(|calls| per_second(calls, 100_000_000_000));
        assert_eq!(shown, ["-", "<0.1", "0.5", "12,346"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn a_duration_reads_back_within_its_rounding(value: u64, shift in 14..64) {
            let ns = value >> shift;
            let shown = duration(ns);
            let (number, unit) = shown.split_once(' ').unwrap();
            let power = ["ns", "us", "ms", "s"].iter().position(|known| *known == unit).unwrap();
            let back = number.parse::<f64>().unwrap() * 1000_f64.powi(power as i32);
            prop_assert!((back - ns as f64).abs() <= ns as f64 * 0.00501, "{shown} for {ns}");
        }
    }
}
