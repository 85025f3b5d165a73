//! Splits a statement into tokens, by the rules of PostgreSQL's own lexer (`scan.l`).
//!
//! Comments and white space yield no token. A literal or a comment that is never closed runs to the end of the
//! text. No encoding that a server can use has an ASCII byte inside a multi-byte character, so the lexer needs to
//! know no encoding.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword or an unquoted name.
    Word,
    /// A name in double quotes, with its quotes.
    Quoted,
    /// A string of any form.
    String,
    /// A number, or any other value that must be hidden.
    Literal,
    /// A value that reveals nothing, such as `$1`.
    Parameter,
    /// One byte of an operator or of punctuation.
    Symbol,
    /// All the remaining text, when it is uncertain which parts of it are literals.
    Rest,
    /// A part of the cast that follows a value. Only a later stage yields this kind.
    Cast,
    /// The elements that were left out of a list. Only a later stage yields this kind.
    Repeats,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a [u8],
    /// Whether white space or a comment precedes the token.
    pub follows_space: bool,
}

impl<'a> Token<'a> {
    pub fn is_symbol(&self, symbol: u8) -> bool {
        self.kind == Kind::Symbol && self.text == [symbol]
    }

    pub fn is_word(&self, word: &str) -> bool {
        self.kind == Kind::Word && self.text.eq_ignore_ascii_case(word.as_bytes())
    }

    pub fn is_any_word(&self, words: &[&str]) -> bool {
        self.kind == Kind::Word && words.iter().any(|word| self.is_word(word))
    }

    /// What the token contributes to a fingerprint.
    pub fn shape(&self) -> Option<&'a [u8]> {
        match self.kind {
            Kind::Word | Kind::Quoted | Kind::Symbol => Some(self.text),
            Kind::String | Kind::Literal | Kind::Parameter | Kind::Rest => Some(b"'"),
            Kind::Cast | Kind::Repeats => None,
        }
    }
}

pub struct Lexer<'a> {
    rest: &'a [u8],
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let length_before = self.rest.len();
        while let Some(length) = space(self.rest) {
            self.rest = &self.rest[length..];
        }
        let follows_space = self.rest.len() < length_before;
        let all = self.rest;
        let (kind, length) = match all {
            [] => return None,
            [b'\'', ..] => plain_string(all, 1),
            [b'e' | b'E', b'\'', ..] => (Kind::String, escape_string(all)),
            [b'b' | b'B' | b'x' | b'X' | b'n' | b'N', b'\'', ..] => plain_string(all, 2),
            [b'u' | b'U', b'&', b'\'', ..] => plain_string(all, 3),
            [b'"', ..] => quoted_name(all),
            [b'$', b'0'..=b'9', ..] => parameter(all),
            [b'$', ..] => (Kind::String, dollar_string(all)),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(all),
            // A backslash here is no SQL. It can be a command for psql, such as `\password`.
            [b'\\', ..] => (Kind::Rest, all.len()),
            [first, ..] if is_letter_or_digit(*first) => word(all),
            _ => (Kind::Symbol, 1),
        };
        let (text, rest) = all.split_at(length);
        self.rest = rest;
        Some(Token { kind, text, follows_space })
    }
}

pub fn is_letter_or_digit(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// Where the run of accepted bytes that begins at `start` ends.
fn end_of_run(text: &[u8], start: usize, accepts: impl Fn(u8) -> bool) -> usize {
    start + text[start..].iter().take_while(|&&byte| accepts(byte)).count()
}

/// The length of the white space or the comment that the text starts with.
fn space(text: &[u8]) -> Option<usize> {
    match text {
        [b' ' | b'\t'..=b'\r', ..] => Some(1),
        [b'-', b'-', ..] => Some(end_of_run(text, 2, |byte| !matches!(byte, b'\n' | b'\r'))),
        [b'/', b'*', ..] => {
            let (mut at, mut depth) = (2, 1);
            while depth > 0 && at < text.len() {
                (at, depth) = match text[at..] {
                    [b'/', b'*', ..] => (at + 2, depth + 1),
                    [b'*', b'/', ..] => (at + 2, depth - 1),
                    _ => (at + 1, depth),
                };
            }
            Some(at)
        }
        _ => None,
    }
}

/// Reads a string whose contents begin at `at`, and in which a backslash may or may not escape a quote.
///
/// That depends on the session's `standard_conforming_strings`, and on whether the string continues an `E''`
/// string. From the first quote on which the two readings disagree, each takes for a literal what the other takes
/// for SQL, so all the remaining text is hidden.
fn plain_string(text: &[u8], mut at: usize) -> (Kind, usize) {
    loop {
        at += match text[at..] {
            [] => return (Kind::String, at),
            [b'\\', b'\'', ..] => return (Kind::Rest, text.len()),
            [b'\\', b'\\', ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return (Kind::String, at + 1),
            _ => 1,
        };
    }
}

/// The length of an `E''` string.
fn escape_string(text: &[u8]) -> usize {
    let mut at = 2;
    loop {
        at += match text[at..] {
            [] => return at,
            [b'\\', _, ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return at + 1,
            _ => 1,
        };
    }
}

/// The length of a dollar-quoted string, or of an opening tag that lacks its second dollar sign.
fn dollar_string(text: &[u8]) -> usize {
    let tag_end = end_of_run(text, 1, is_letter_or_digit);
    if text.get(tag_end) != Some(&b'$') {
        return tag_end;
    }
    let (tag, body) = text.split_at(tag_end + 1);
    let closing = (0..body.len()).find(|&at| body[at] == b'$' && body[at..].starts_with(tag));
    closing.map_or(text.len(), |at| at + 2 * tag.len())
}

/// Reads a name in double quotes. One that is cut off is hidden, since its end could show it to be a value.
fn quoted_name(text: &[u8]) -> (Kind, usize) {
    let mut at = 1;
    loop {
        at += match text[at..] {
            [] => return (Kind::Literal, at),
            [b'"', b'"', ..] => 2,
            [b'"', ..] => return (Kind::Quoted, at + 1),
            _ => 1,
        };
    }
}

/// Reads a number in any base, with its fraction, its exponent, and any letters that cling to it.
fn number(text: &[u8]) -> (Kind, usize) {
    let mut end = 0;
    loop {
        end = end_of_run(text, end + 1, |byte| is_letter_or_digit(byte) || byte == b'.');
        match text[end - 1..] {
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {}
            // The server's version decides whether this dollar sign opens a string or continues a name.
            [_, b'$', ..] => return (Kind::Rest, text.len()),
            _ => return (Kind::Literal, end),
        }
    }
}

fn parameter(text: &[u8]) -> (Kind, usize) {
    match number(&text[1..]) {
        (Kind::Literal, length) if text[1..=length].iter().all(u8::is_ascii_digit) => {
            (Kind::Parameter, length + 1)
        }
        (kind, length) => (kind, length + 1),
    }
}

/// Reads a keyword or a name. To the server, the curly quotes of a word processor are letters, but whoever pasted
/// them meant a string.
fn word(text: &[u8]) -> (Kind, usize) {
    let word = &text[..end_of_run(text, 1, |byte| is_letter_or_digit(byte) || byte == b'$')];
    let is_curly_quote = |bytes: &[u8]| matches!(bytes, [0xe2, 0x80, 0x98..=0x9f]);
    if !word.is_ascii() && word.windows(3).any(is_curly_quote) {
        return (Kind::Rest, text.len());
    }
    (Kind::Word, word.len())
}
