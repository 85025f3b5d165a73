//! Compares two profiles: what takes more or less time, which settings changed, and whether that is a
//! regression. `docs/recordings.md` gives the criteria.

pub mod changes;
mod comparison;
mod difference;
mod gate;
mod sampled;
mod subsystems;
#[cfg(test)]
mod tests;

pub use self::{
    changes::Change,
    comparison::{Comparison, Diff, Unit},
    difference::Difference,
    gate::Regression,
    sampled::{Sampled, Shift},
};
