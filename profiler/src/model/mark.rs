//! Marks: the moments on a profile's time axis at which something happened that is no measurement.

use serde::{Deserialize, Serialize};

use super::{
    profile::Profile,
    setting::{self, Settings},
};

/// The most marks of each kind in one profile. The latest are kept.
const MAX_MARKS: usize = 200;
/// The most characters of a mark's text.
const MAX_TEXT: usize = 600;
/// The most characters of a setting's value that a mark repeats.
const MAX_VALUE: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    /// The moment, in nanoseconds since the Unix epoch.
    pub unix_ns: u64,
    pub kind: MarkKind,
    /// What happened, for people. It can hold names from traced programs.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkKind {
    /// One of the triggers of `watch` fired, whether or not that began a full capture.
    Incident,
    /// A setting was first seen with a new value.
    Setting,
    /// A kind that only a later release knows.
    #[serde(other)]
    Other,
}

impl MarkKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Incident => "incident",
            Self::Setting => "changed setting",
            Self::Other => "mark",
        }
    }
}

impl Profile {
    /// Adds a mark, unless the profile has an equal one. Marks stay in time order.
    pub fn mark(&mut self, mut mark: Mark) {
        mark.text = mark.text.chars().take(MAX_TEXT).collect();
        let (kind, Err(place)) = (mark.kind, self.marks.binary_search(&mark)) else { return };
        self.marks.insert(place, mark);
        let places =
            Vec::from_iter((0..self.marks.len()).filter(|&at| self.marks[at].kind == kind));
        if places.len() > MAX_MARKS {
            self.marks.remove(places[0]);
        }
    }

    /// Marks each setting whose value differs between two readings, the later of which is from `unix_ns`.
    /// Measurements of the machine are left out, since they always differ.
    pub fn mark_changes(&mut self, earlier: &Settings, later: &Settings, unix_ns: u64) {
        let names = earlier.keys().filter(|name| later.contains_key(*name));
        for name in names.filter(|name| !name.starts_with(setting::MEASURED)) {
            if earlier[name] == later[name] {
                continue;
            }
            let [old, new] = [earlier, later].map(|settings| settings[name].to_string());
            let text = match old.len().max(new.len()) <= MAX_VALUE {
                true => format!("{name} changed from {old} to {new}"),
                false => format!("{name} changed"),
            };
            self.mark(Mark { unix_ns, kind: MarkKind::Setting, text });
        }
    }
}
