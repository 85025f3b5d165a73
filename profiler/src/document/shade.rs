//! The colours of a flamegraph's frames, as its legend lists them.

/// One colour of a flamegraph's frames, and its meaning as the legend gives it.
#[derive(Clone, Copy, PartialEq)]
pub struct Shade {
    pub meaning: &'static str,
    pub rgb: [u8; 3],
}

impl Shade {
    pub const fn new(meaning: &'static str, rgb: [u8; 3]) -> Self {
        Self { meaning, rgb }
    }
}
