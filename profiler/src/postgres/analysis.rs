//! Declares what PostgreSQL adds to the diagnosis, the tables and the JSON report.

use super::{json, rules, tables};
use crate::analysis::Enrichment;

pub const ENRICHMENT: Enrichment = Enrichment {
    rules: &rules::RULE_SET,
    heading: "PostgreSQL's wait events and queries",
    tables: tables::all,
    json_fields: json::fields,
};
