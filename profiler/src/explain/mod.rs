//! The diagnosis. It explains first, and recognises second.
//!
//! [`time`] cuts all time that is not idle into labelled pieces. The summary and the tree divide those pieces, and
//! need no rule. Each rule in [`rules`] then claims the pieces that it has a name and a cure for, and a large share
//! that none claims is a finding too. The support for a server application, such as PostgreSQL, adds its own rules
//! through a [`RuleSet`], and informs the general ones through [`Server`]. `docs/findings.md` gives every threshold.

pub mod describe;
mod diagnosis;
pub mod episodes;
mod estimate;
pub mod facts;
pub mod load;
pub mod notes;
mod rank;
mod rule;
pub mod rules;
mod server;
mod statements;
mod summary;
#[cfg(test)]
pub mod tests;
pub mod time;
mod tree;

pub use self::{
    diagnosis::{Diagnosis, Finding, explain_change},
    episodes::Episode,
    facts::{Advice, Facts, Reader},
    load::Pressure,
    rule::{Addition, Cause, Found, Level, Need, Rule, RuleSet},
    server::{CommitLog, LockWait, Server},
    statements::StatementLedger,
    time::{Phase, Piece, Time},
    tree::{Branch, Kind},
};
