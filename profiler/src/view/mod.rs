//! Builds the documents that people read, one topic per file.
//!
//! Each function here queries a profile and returns [`crate::document::Block`]s. The terminal and the
//! HTML page draw the same blocks.

pub mod check;
mod common;
pub mod diff;
mod disk;
mod episodes;
mod explanation;
pub mod explorer;
mod faults;
pub mod findings;
pub mod flame;
mod interrupts;
mod kernel;
mod ledger;
pub mod losses;
mod machine;
mod net;
pub mod page;
mod rows;
pub mod samples;
mod sections;
pub mod shades;
pub mod tables;
#[cfg(test)]
mod tests;
pub mod timeline;

pub use self::common::{Options, dated, header};
