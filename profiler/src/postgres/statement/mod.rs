//! Removes the literals and comments from a statement's text, and fingerprints what is left.
//!
//! The text is whatever a client sent. It need not be valid SQL or UTF-8, and the server cuts it off at
//! `track_activity_query_size`. Wherever there is doubt, more is hidden rather than less. The text passes through
//! three stages: [`lexer`] splits it into tokens, [`constants`] decides which of them are values, and [`lists`]
//! shortens lists of like elements. A [`skeleton`] saves those stages for a statement that has been seen before.

mod constants;
mod lexer;
mod lists;
pub mod skeleton;
#[cfg(test)]
mod tests;

use siphasher::sip::SipHasher13;

use self::lexer::{Kind, Token};

/// The key of the hash. Recordings store fingerprints and `diff` matches them, so it must never change.
const KEY: &[u8; 16] = b"profiler:queries";

fn tokens(raw: &[u8]) -> Vec<Token<'_>> {
    lists::shorten(constants::mark(lexer::Lexer::new(raw)))
}

/// The statement on one line, with `?` for each literal, a space for each comment, and `...` for what is left out.
pub fn normalise(raw: &[u8]) -> String {
    let mut text = Vec::with_capacity(raw.len());
    for token in tokens(raw) {
        if token.follows_space && !text.is_empty() {
            text.push(b' ');
        }
        text.extend_from_slice(match token.kind {
            Kind::String | Kind::Literal => b"?",
            Kind::Rest => b"? ...",
            Kind::Repeats => b", ...",
            Kind::Word | Kind::Quoted | Kind::Parameter | Kind::Symbol | Kind::Cast => token.text,
        });
    }
    String::from_utf8_lossy(&text).into_owned()
}

/// A hash that is equal for statements that differ only in their literals, comments, spacing, the case of
/// unquoted words, or the length of their lists. No byte of a literal or a comment goes into it.
pub fn fingerprint(raw: &[u8]) -> u64 {
    let mut tokens = tokens(raw);
    while tokens.pop_if(|token| token.is_symbol(b';')).is_some() {}
    let mut shape = Vec::with_capacity(2 * raw.len());
    for part in tokens.iter().filter_map(Token::shape) {
        match part.first() {
            Some(b'"') => shape.extend_from_slice(part),
            _ => shape.extend(part.iter().map(u8::to_ascii_lowercase)),
        }
        shape.push(0);
    }
    SipHasher13::new_with_key(KEY).hash(&shape)
}
