//! Checks what must hold for any size of screen, any keys and any samples.

use proptest::{prelude::*, test_runner::RngSeed};
use ratatui::style::Color;

use super::*;
use crate::{
    model::samples::{Period, arbitrary::Generator},
    query::samples::Class,
    top::{contents::History, mix::Mix},
};

/// Random samples in periods of any length, which can overlap and have gaps between them.
fn random_profile(seed: u64) -> Profile {
    let (mut generator, mut profile) = (Generator(fastrand::Rng::with_seed(seed)), live(0).held());
    profile.context.host.cpus = generator.0.usize(..300);
    profile.samples = generator.samples(0);
    for _ in 0..generator.0.usize(..12) {
        let bits = generator.0.u32(2..40);
        let [start_ns, duration_ns] = [(); 2].map(|()| generator.0.u64(..) >> bits);
        profile.samples.push(Period { duration_ns, ..generator.period(start_ns, 6) });
    }
    profile
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..<_>::default() })]

    #[test]
    fn no_size_key_or_sample_panics_or_reaches_the_screen_unescaped(
        seed: u64,
        steps in prop::collection::vec(
            ("[↑↓←→⇞⇟\n\n\t␛⌫ 0-6abgGilos/?+\\-\\[\\]表]{0,5}", 0..130_u16, 0..40_u16, 0..3_usize),
            8,
        ),
    ) {
        let mut app = match seed % 3 {
            0 => live(seed % 50),
            1 => open(random_profile(seed), Source::Live),
            _ => open(random_profile(seed), Source::Recording),
        };
        for (second, (keys, columns, rows, theme)) in (50..).zip(steps) {
            press(&mut app, &keys);
            app.play();
            if seed % 3 == 0 {
                app.add(&incident::second(second, second % 3 != 0));
            }
            let theme = [COLOUR, MONOCHROME, ASCII][theme];
            for size in [(columns, rows), (columns % 12, rows % 9)] {
                let frame = frame(&mut app, theme, size);
                for cell in &frame.content {
                    prop_assert!(!cell.symbol().contains(char::is_control));
                    prop_assert!(theme.has_unicode || cell.symbol().is_ascii());
                    prop_assert!(theme.has_colour || [cell.fg, cell.bg] == [Color::Reset; 2]);
                }
            }
        }
    }

    #[test]
    fn the_columns_of_the_chart_hold_all_time_however_they_cut_the_periods(column_ms in 100..9000_u64) {
        let (app, mut history) = (live(45), History::default());
        history.update(app.analysis(), &[]);
        let (start_ns, column_ns) = (incident::START_S * incident::SECOND_NS, column_ms * 1_000_000);
        let columns = history.columns(start_ns..start_ns + 45 * incident::SECOND_NS, column_ns);
        let lengths_ms = (0..).map(|index| (45_000 - index * column_ms).min(column_ms));
        let locked = columns.iter().zip(lengths_ms).map(|(mix, ms)| mix.unwrap().get(Class::Lock) * ms as f64);
        // Four threads wait for the lock during the last five seconds.
        prop_assert!((locked.sum::<f64>() - 20_000.0).abs() < 1e-3);
    }

    #[test]
    fn a_stack_of_classes_is_as_high_as_their_sum(amounts in prop::array::uniform9(0.0..9.0)) {
        let units: usize = Mix(amounts).stacked().map(|(_, units)| units).sum();
        prop_assert_eq!(units, amounts.iter().sum::<f64>().round() as usize);
    }
}
