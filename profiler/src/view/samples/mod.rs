//! Builds what people read about thread samples: the blocking trees, and the time by wait, object and query.

pub use crate::query::samples::labels;
