//! Writes the explorer's data as JSON that is safe inside a `<script>` element.
//!
//! Every string passes through [`inert`] here, as the page's other text does, so the script can show any of them.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CharEscape, Formatter, Serializer};

use crate::words::inert;

pub fn to_json(data: &impl Serialize) -> io::Result<String> {
    let mut json = Vec::new();
    data.serialize(&mut Serializer::with_formatter(&mut json, Inert))?;
    String::from_utf8(json).map_err(io::Error::other)
}

struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        // Without a `<`, no text can end the element or open a comment in it.
        let escaped = inert(text).replace('\\', r"\\").replace('"', "\\\"").replace('<', r"\u003c");
        out.write_all(escaped.as_bytes())
    }

    fn write_char_escape<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        let character = match escape {
            CharEscape::Quote => '"',
            CharEscape::ReverseSolidus => '\\',
            CharEscape::Solidus => '/',
            CharEscape::Backspace => '\u{8}',
            CharEscape::FormFeed => '\u{c}',
            CharEscape::LineFeed => '\n',
            CharEscape::CarriageReturn => '\r',
            CharEscape::Tab => '\t',
            CharEscape::AsciiControl(byte) => byte.into(),
        };
        self.write_string_fragment(out, character.encode_utf8(&mut [0; 4]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn any_text_reads_back_inert_and_cannot_end_its_element(characters: Vec<char>) {
            let text = String::from_iter(characters) + "</script><!--\"\\\n\u{1b}\u{202e}";
            let json = to_json(&text).unwrap();
            prop_assert!(!json.contains('<'), "{}", json);
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), inert(&text));
        }
    }
}
