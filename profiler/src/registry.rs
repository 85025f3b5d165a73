//! The one place that lists what this build can collect and explain.
//!
//! The model, the diagnosis and the outputs do not name any optional collector or supported
//! application. Commands take the lists of those from here and pass them down.

use std::sync::{Arc, LazyLock};

use crate::{
    analysis::Analysis,
    capture::{Collector, Enricher},
    collectors,
    model::{Catalog, Profile, Target, collector, families, redact::Redactor, samples::Status},
    postgres,
    query::samples::Class,
};

/// The collector whose probes read the application that [`find_enricher`] looks for.
pub(crate) const ENRICHER_COLLECTOR: &Collector = &postgres::COLLECTOR;

/// Every collector, in the order in which they are attached.
pub(crate) fn collectors() -> Vec<&'static Collector> {
    collectors::all().into_iter().chain([ENRICHER_COLLECTOR]).collect()
}

/// The collectors from the most important to the least. When not all fit under the limit on open files,
/// they are given up from the end, starting with any that is not listed. A collector comes after those
/// that it adds to.
pub(crate) const BY_IMPORTANCE: &[&str] = &[
    collector::SYSCALLS,
    collector::SCHEDULER,
    collector::TIME,
    collector::FUTEX,
    ENRICHER_COLLECTOR.name,
    collector::STACKS,
    collector::USER_STACKS,
    collector::FAULTS,
    collector::STALLS,
    collector::DIRECT_RECLAIM,
    collector::COMPACTION,
    collector::SOFTIRQS,
    collector::HARDIRQS,
    collector::MAPPINGS,
    collector::WAITS,
    collectors::dirty_throttling::NAME,
    collector::NODE_RECLAIM,
    collector::COMPACTION_SPAN,
    collector::FAULT_KINDS,
    collector::DISK,
    collector::SYNC_WAITS,
    collector::LOCKS,
    collector::NET,
];

/// Looks among the traced processes for the application that this build has special support for (PostgreSQL).
pub(crate) fn find_enricher(target: &Target) -> Arc<dyn Enricher> {
    Arc::new(postgres::Servers::find(target))
}

/// Draws a key for `--redact`, if the user asked for that.
pub(crate) fn redactor(is_wanted: bool) -> anyhow::Result<Option<Redactor>> {
    is_wanted.then(|| Redactor::new(&postgres::vocabulary::VOCABULARY)).transpose()
}

/// Prepares a profile to be diagnosed and shown, with all application-specific rules and tables.
pub fn analyse(profile: &Profile) -> Analysis<'_> {
    Analysis { profile, enrichments: &[postgres::ENRICHMENT], by: &[], is_live: false }
}

/// The class of what a thread did, going by its application's wait event where it has one.
pub fn class(status: &Status) -> Class {
    Class::of(status, postgres::ENRICHMENT.event_class)
}

/// Every collector's families of operations and description, for captures and for reading recordings.
pub fn catalog() -> &'static Catalog {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        // The standard families of operations come first, because outputs list them in their own fixed order.
        let mut catalog =
            Catalog { families: families::STANDARD.to_vec(), provides: <_>::default() };
        for collector in collectors() {
            catalog.provides.extend(collector.provides.map(|text| (collector.name, text)));
            for family in collector
                .streams
                .iter()
                .map(|stream| stream.family)
                .chain(collector.families.iter().copied())
            {
                if !catalog.families.contains(&family) {
                    catalog.families.push(family);
                }
            }
        }
        catalog
    });
    &CATALOG
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn collectors_and_streams_have_unique_names_and_each_family_names_its_collector() {
        let (mut names, mut globals) = (BTreeSet::new(), BTreeSet::new());
        for collector in collectors() {
            assert!(names.insert(collector.name), "{}", collector.name);
            for stream in collector.streams {
                assert!(globals.insert(stream.global), "{}", stream.global);
                assert_eq!(stream.family.collector, collector.name);
            }
        }
    }
}
