//! The query layer, through which every output, diagnosis rule and diff reads a profile.
//!
//! A [`Query`] selects measurements by process or CPU and by operation, and then sums, groups or ranks
//! them. [`idle`] says which of that time is not idle, and [`cost`] itemises it. [`flame`] scales stack samples
//! to the measured thread time, and [`intervals`] combines slices of time into longer ones. [`samples`] reads
//! what the thread sampler saw.

mod callers;
pub mod caveats;
pub mod cost;
pub mod disks;
pub mod flame;
pub mod idle;
pub mod intervals;
pub mod samples;
mod selection;
mod widths;

pub use self::selection::{Process, Query};
