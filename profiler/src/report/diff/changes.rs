//! The settings that differ.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::model::{Profile, setting};

/// A measurement has changed if one value is this many times the other.
const MEASURED_RATIO: f64 = 1.5;
/// And a percentage only if it has also moved by this many points.
const MEASURED_POINTS: f64 = 2.0;

/// A value is `None` where the setting was absent.
#[derive(Serialize)]
pub struct Change {
    pub setting: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

pub fn between(old: &Profile, new: &Profile) -> Vec<Change> {
    let [old, new] = [old, new].map(Profile::settings);
    let change = |name: &String| {
        let (old, new) =
            (old.get(name).map(ToString::to_string), new.get(name).map(ToString::to_string));
        let number = |value: &Option<String>| value.as_ref()?.parse::<f64>().ok();
        let has_changed = match number(&old).zip(number(&new)) {
            _ if !name.starts_with(setting::MEASURED) => old != new,
            Some((old, new)) => {
                old.max(new) > MEASURED_RATIO * old.min(new) && (old - new).abs() >= MEASURED_POINTS
            }
            None => false,
        };
        has_changed.then(|| Change { setting: name.clone(), old, new })
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(change).collect()
}

impl Change {
    /// Both values for a reader: of long lists, only the words that differ.
    pub fn shortened(&self) -> [String; 2] {
        let only = |own: &Option<String>, other: &Option<String>| match (own, other) {
            (None, _) => "(absent)".to_owned(),
            (Some(own), Some(other))
                if ["cpu.flags", "kernel.cmdline"].contains(&&*self.setting) =>
            {
                let other: BTreeSet<_> = other.split(' ').collect();
                ["..."]
                    .into_iter()
                    .chain(own.split(' ').filter(|word| !other.contains(word)))
                    .collect::<Vec<_>>()
                    .join(" ")
            }
            (Some(own), _) => own.clone(),
        };
        [only(&self.old, &self.new), only(&self.new, &self.old)]
    }
}
