//! Names, for people.

use crate::model::{Profile, Target, name_from_bytes};
pub use crate::report::words::*;

/// The time that a profile's counts are of.
pub fn coverage(profile: &Profile) -> String {
    match profile.has_gaps() {
        true => format!(
            "{} sampled out of {}",
            duration(profile.duration_ns),
            duration(profile.span_ns())
        ),
        false => duration(profile.duration_ns),
    }
}

pub fn target(target: &Target) -> String {
    if target.is_whole_machine() {
        return "the whole machine".to_owned();
    }
    let pids = match &target.pids[..] {
        pids @ [_, _, _, _, ..] => vec![format!("{} processes", pids.len())],
        pids => pids.iter().map(|pid| format!("PID {pid}")).collect(),
    };
    let names =
        target.names.iter().map(|name| format!("processes named {}", name_from_bytes(name)));
    let cgroups = target.cgroups.iter().map(|path| format!("cgroup {}", path.display()));
    let command = target.command.iter().map(|path| path.display().to_string());
    pids.into_iter().chain(names).chain(cgroups).chain(command).collect::<Vec<_>>().join(", ")
}

/// Text as it stands in XML or HTML.
pub fn markup(text: &str) -> String {
    let escapes = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    escapes.iter().fold(text.to_owned(), |text, &(from, to)| text.replace(from, to))
}

/// Text from outside, made unable to move the cursor, end a line or reorder one.
pub fn inert(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn inert_text_has_no_control_character(characters: Vec<char>) {
            prop_assert!(!inert(&String::from_iter(characters)).contains(char::is_control));
        }
    }
}
