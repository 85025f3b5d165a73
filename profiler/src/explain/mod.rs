//! The diagnosis: rules that turn measured time into findings, with evidence and advice.
//!
//! Each rule in [`rules`] looks at the same [`Facts`]. The support for a server application, such as
//! PostgreSQL, adds its own rules through a [`RuleSet`], and informs the general rules through
//! [`Server`]. `docs/findings.md` gives every threshold and the reason for it.

mod diagnosis;
pub mod facts;
pub mod notes;
mod rule;
pub mod rules;
mod server;
#[cfg(test)]
pub mod tests;

pub use self::{
    diagnosis::{Diagnosis, Finding},
    facts::Facts,
    rule::{Addition, Cause, Found, Need, Rule, RuleSet},
    server::{CommitLog, LockWait, Server},
};
