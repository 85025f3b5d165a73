//! Parses an option's value that is a list, such as the PIDs of `-p`.

use std::ffi::OsStr;

use clap::{
    Arg, Command,
    builder::{PossibleValue, TypedValueParser},
};

/// The items of a list. Commas and white space separate them, so the output of `pgrep` is a list.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// The value of one occurrence of an option that takes a list. It is never empty.
pub type List<T> = Vec<T>;

/// Parses a [`List`], given the parser of one item.
#[derive(Clone)]
pub struct ListOf<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for ListOf<P> {
    type Value = List<P::Value>;

    fn parse_ref(
        &self,
        command: &Command,
        argument: Option<&Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        let text = value.to_string_lossy();
        // An empty list is parsed as one empty item, which is refused. Otherwise a `pgrep` that
        // finds nothing would trace the whole machine.
        let empty = items(&text).next().is_none().then_some("");
        let parse = |item: &str| self.0.parse_ref(command, argument, item.as_ref());
        items(&text).chain(empty).map(parse).collect()
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}
