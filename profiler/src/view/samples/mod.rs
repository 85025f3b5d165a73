//! Builds what people read about thread samples: the blocking trees, and the time by wait, object and query.

mod blockers;
mod tables;
#[cfg(test)]
mod tests;
mod tree;
mod waits;

pub use self::waits::{mention, page_sections, rate, summary, thinned, waits};
pub use crate::query::samples::{labels, root};
