//! The output formats, one per file.
//!
//! [`text`] and [`html`] draw the documents that `view/` builds. The other files write formats that are
//! meant for programs, or draw flamegraphs.

pub mod diff_svg;
pub mod folded;
pub mod hlog;
pub mod html;
pub mod json;
mod picture;
pub mod pprof;
pub mod svg;
pub mod text;
