//! Learns the names of databases or users from the sessions that connected to them or as them.
//!
//! Shared memory has only OIDs, and the names are in the catalog. But a backend keeps the names that its client
//! gave, so one reading of one backend names an OID for all.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::model::samples::Text;

/// How much later, in nanoseconds, a session must have begun than the one that gave a name, for the name to be
/// read again. That is how a renamed database or user is noticed.
const REFRESH_NS: u64 = 10_000_000_000;
/// How long one backend's answer is awaited before another is asked for the same name.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Name {
    text: Option<Text>,
    /// When the session that gave the name began, in nanoseconds since the Unix epoch.
    source_start_ns: u64,
    asked: Option<Instant>,
}

#[derive(Default)]
pub struct Names(HashMap<u32, Name>);

impl Names {
    pub fn get(&self, oid: u32) -> Option<&Text> {
        self.0.get(&oid)?.text.as_ref()
    }

    /// An OID's name, or else its number. Zero is the OID of nothing.
    pub fn label(&self, oid: u32) -> Option<Text> {
        (oid != 0).then(|| self.get(oid).cloned().unwrap_or_else(|| oid.to_string().into()))
    }

    /// Whether a text is what [`Self::label`] gives for an OID.
    pub fn has_label(&self, oid: u32, label: Option<&Text>) -> bool {
        self.get(oid).map_or_else(|| self.label(oid).as_ref() == label, |name| Some(name) == label)
    }

    pub fn all(&self) -> impl Iterator<Item = (u32, Text)> {
        self.0.iter().filter_map(|(&oid, name)| Some((oid, name.text.clone()?)))
    }

    /// Whether a session that began at the given time is to be asked for an OID's name.
    pub fn should_ask(&mut self, oid: u32, start_ns: u64, now: Instant) -> bool {
        let name = self.0.entry(oid).or_default();
        let is_wanted =
            name.text.is_none() || start_ns > name.source_start_ns.saturating_add(REFRESH_NS);
        let is_due = oid != 0 && is_wanted && name.asked.is_none_or(|asked| now - asked > PATIENCE);
        name.asked = if is_due { Some(now) } else { name.asked };
        is_due
    }

    /// Takes the name that a session gave, unless a session that began later has given one.
    pub fn learn(&mut self, oid: u32, text: Option<&Text>, start_ns: u64) {
        let name = self.0.entry(oid).or_default();
        if oid != 0 && text.is_some() && start_ns >= name.source_start_ns {
            (name.text, name.source_start_ns) = (text.cloned(), start_ns);
        }
    }
}
