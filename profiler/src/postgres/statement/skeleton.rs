//! Recognises a statement that differs from an earlier one only in its numbers, at a fraction of the cost of
//! splitting it into tokens.
//!
//! A *skeleton* is a text in which each run of digits that does not continue a name is replaced by `0`. Such a run
//! lies in a number, a string, a comment or a quoted name, and only in the last does it matter.

use super::lexer::{Kind, Lexer, is_letter_or_digit};

/// Whether a digit after this byte starts a run that is replaced.
fn precedes_number(byte: u8) -> bool {
    !is_letter_or_digit(byte) && byte != b'$'
}

/// Replaces the contents of `skeleton` with the skeleton of a text.
pub fn write(raw: &[u8], skeleton: &mut Vec<u8>) {
    skeleton.clear();
    let mut rest = raw;
    while let Some(at) = rest.iter().position(u8::is_ascii_digit) {
        let end = at + rest[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let is_number = rest[..at].last().is_none_or(|&byte| precedes_number(byte));
        skeleton.extend_from_slice(&rest[..if is_number { at } else { end }]);
        skeleton.extend(is_number.then_some(b'0'));
        rest = &rest[end..];
    }
    skeleton.extend_from_slice(rest);
}

/// Whether all texts with the skeleton of this one have its fingerprint and its normalised text.
pub fn is_sufficient(raw: &[u8]) -> bool {
    let has_number = |name: &[u8]| {
        name.windows(2).any(|pair| precedes_number(pair[0]) && pair[1].is_ascii_digit())
    };
    !raw.contains(&b'"')
        || !Lexer::new(raw).any(|it| it.kind == Kind::Quoted && has_number(it.text))
}
