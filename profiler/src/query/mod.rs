//! The query layer, through which every view, rule and diff reads a profile.
//!
//! A [`Query`] selects rows by owner and by key, and then sums, groups or ranks them. [`cost`] says which
//! of that time is not idle, [`flame`] scales stack samples to the ledger, and [`Intervals`] combines slices of time into longer ones.

pub mod cost;
pub mod flame;
mod intervals;
mod selection;

pub use self::{
    intervals::Intervals,
    selection::{Process, Query},
};
