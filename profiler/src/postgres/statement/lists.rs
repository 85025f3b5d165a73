//! Shortens the lists after `IN`, `ARRAY` and `VALUES`, so that their length does not change a fingerprint.
//!
//! An element is left out if it differs from the list's first element only in its values. An inner list is
//! shortened before the element that holds it is compared.

use std::ops::Range;

use super::lexer::{Kind, Token};

/// A pair of brackets that is still open, or the rows of a `VALUES`.
struct Group {
    kind: GroupKind,
    /// Where the current element begins among the tokens that are kept.
    start: usize,
    /// Where the first element is among the tokens that are kept, once it has ended.
    first: Option<Range<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
enum GroupKind {
    /// The brackets hold no list, but the arguments of a function or the columns of a row, for example.
    Brackets,
    List,
    /// The rows of a `VALUES` have no brackets around them.
    Rows,
}

pub fn shorten(tokens: Vec<Token<'_>>) -> Vec<Token<'_>> {
    let mut kept: Vec<Token> = Vec::with_capacity(tokens.len());
    let mut groups: Vec<Group> = Vec::new();
    for token in tokens {
        let symbol = if token.kind == Kind::Symbol { token.text.first() } else { None };
        if !matches!(symbol, Some(b'(' | b','))
            && let Some(mut rows) = groups.pop_if(|group| group.kind == GroupKind::Rows)
        {
            rows.end_element(&mut kept, false);
        }
        let opened = match (symbol, groups.last_mut()) {
            (Some(b'('), _) if kept.last().is_some_and(|last| last.is_word("in")) => {
                Some(GroupKind::List)
            }
            (Some(b'['), _) if kept.last().is_some_and(starts_array) => Some(GroupKind::List),
            (Some(b'(' | b'['), _) => Some(GroupKind::Brackets),
            (Some(b','), Some(group)) => {
                group.end_element(&mut kept, false);
                group.start = kept.len() + 1;
                None
            }
            (Some(b')' | b']'), Some(group)) => {
                group.end_element(&mut kept, false);
                groups.pop();
                None
            }
            _ => token.is_word("values").then_some(GroupKind::Rows),
        };
        kept.push(token);
        groups.extend(opened.map(|kind| Group { kind, start: kept.len(), first: None }));
    }
    groups.iter_mut().rev().for_each(|group| group.end_element(&mut kept, true));
    kept
}

/// Whether a square bracket after this token opens an array or one of its dimensions, rather than a subscript.
fn starts_array(token: &Token) -> bool {
    token.is_word("array") || token.is_symbol(b'[') || token.is_symbol(b',')
}

impl Group {
    /// Drops the element that has just ended if it repeats the first. An element at the end of the text may be cut
    /// off, even inside a token, so it needs to match only as far as it goes.
    fn end_element(&mut self, kept: &mut Vec<Token>, ends_text: bool) {
        if self.kind == GroupKind::Brackets {
            return;
        }
        let Some(first) = self.first.clone() else {
            self.first = Some(self.start..kept.len());
            return;
        };
        let end = (kept.len() - usize::from(ends_text)).max(self.start);
        let mut expected = kept[first].iter().filter_map(Token::shape);
        let is_prefix = kept[self.start..end].iter().filter_map(Token::shape).all(|part| {
            expected.next().is_some_and(|expected| expected.eq_ignore_ascii_case(part))
        });
        if is_prefix && (ends_text || expected.next().is_none()) {
            // The comma before the element goes with it.
            kept.truncate(self.start - 1);
            if kept.last().is_some_and(|last| last.kind != Kind::Repeats) {
                kept.push(Token { kind: Kind::Repeats, text: b"", follows_space: false });
            }
        }
    }
}
