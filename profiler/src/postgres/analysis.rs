//! Declares what PostgreSQL adds to the diagnosis, the tables, `diff` and the JSON report.

use super::{advice, breakdowns, events, json, rules, tables};
use crate::analysis::Enrichment;

pub const ENRICHMENT: Enrichment = Enrichment {
    rules: &rules::RULE_SET,
    heading: "PostgreSQL's wait events and queries",
    tables: tables::all,
    breakdowns: breakdowns::ALL,
    json_fields: json::fields,
    advice: advice::for_root,
    event_class: events::class,
};
