//! Turns a function's name in a symbol table or in DWARF into the name that a stack frame shows.

use std::fmt::{self, Write};

use crate::{model::Frame, stacks::section::Section};

/// The most bytes that are read of a name. A longer one stays mangled.
const MAX_MANGLED_BYTES: usize = 16 << 10;

/// Reads the zero-terminated name at the start of `bytes`, and demangles it. Returns `None` if it is empty.
pub fn read(bytes: Section) -> Option<String> {
    let bytes = bytes.read_string(MAX_MANGLED_BYTES)?;
    let name = String::from_utf8_lossy(&bytes);
    // glibc's DWARF names many functions by an internal alias that starts with `__GI_`.
    let name = Some(name.trim_start_matches("__GI_")).filter(|name| !name.is_empty())?;
    Some(
        demangled(name)
            .unwrap_or_else(|| name[..name.floor_char_boundary(Frame::MAX_NAME)].to_owned()),
    )
}

/// Demangles a Rust or C++ name, and returns `None` for any other. The prefix is checked first, because a
/// demangler takes a C function named `f` for the C++ type `float`.
fn demangled(name: &str) -> Option<String> {
    let name = Some(name).filter(|name| name.starts_with("_Z") || name.starts_with("_R"))?;
    let mut text = ShortText::default();
    let result = match rustc_demangle::try_demangle(name) {
        Ok(rust) => write!(text, "{rust:#}"),
        Err(_) => {
            cpp_demangle::Symbol::new(name).ok()?.structured_demangle(&mut text, &<_>::default())
        }
    };
    (result.is_ok() || text.is_full).then_some(text.text)
}

/// Text that refuses to grow past the length of a frame's name. A mangled name can refer back to its own
/// parts, and so expand to gigabytes.
#[derive(Default)]
struct ShortText {
    text: String,
    is_full: bool,
}

impl Write for ShortText {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let room = if self.is_full { 0 } else { Frame::MAX_NAME - self.text.len() };
        self.text.push_str(&piece[..piece.floor_char_boundary(room)]);
        self.is_full |= piece.len() > room;
        if self.is_full { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_are_demangled() {
        let names =
            ["f", "_ZN5space6methodEv", "_ZN4core3fmt5write17h0123456789abcdefE"].map(demangled);
        assert_eq!(names, [None, Some("space::method()".into()), Some("core::fmt::write".into())]);
    }

    #[test]
    fn a_name_that_doubles_with_each_parameter_is_cut_short() {
        // Each parameter is a pair of the parameter before it, so the last takes gigabytes to spell out.
        let pairs = ('0'..='9').chain('A'..='T').map(|n| format!("S_IS{n}_S{n}_E"));
        let name = demangled(&format!("_Z1f1PIiiE{}", pairs.collect::<String>())).unwrap();
        assert!(name.starts_with("f(P<int, int>, P<P<int, int>, P<int, int> >"), "{name}");
        assert_eq!(name.len(), Frame::MAX_NAME);
    }
}
