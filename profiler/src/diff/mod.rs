//! Compares two profiles: which costs grew or shrank, which settings changed, and whether that is a
//! regression. `docs/recordings.md` gives the rules.

pub mod changes;
mod comparison;
mod difference;
mod gate;
#[cfg(test)]
mod tests;

pub use self::{
    changes::Change,
    comparison::{Comparison, Diff, Unit},
    difference::Difference,
    gate::Regression,
};
