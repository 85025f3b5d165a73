//! Finds the settings that differ between two profiles.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::model::{Profile, Value, setting};

/// A measured property of the machine, such as CPU speed, counts as changed only if one value is this
/// many times the other.
const MEASURED_RATIO: f64 = 1.5;
/// A measured property of the machine must also move by this absolute amount, so that a tiny
/// percentage, such as of CPU steal, cannot count as changed.
const MEASURED_POINTS: f64 = 2.0;

/// A setting's old and new values. A value is `None` if that profile lacks the setting.
#[derive(Serialize)]
pub struct Change {
    pub setting: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

pub fn between(old: &Profile, new: &Profile) -> Vec<Change> {
    let [old, new] = [old, new].map(Profile::settings);
    let change = |name: &String| {
        let (old, new) = (old.get(name).cloned(), new.get(name).cloned());
        let number = |value: &Option<Value>| value.as_ref()?.real();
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
    /// The old and new values as text. For the settings that are long lists of words, only the words that
    /// differ are kept.
    pub fn shortened(&self) -> [String; 2] {
        let only = |own: &Option<Value>, other: &Option<Value>| match (own, other) {
            (None, _) => "(absent)".to_owned(),
            (Some(Value::Text(own)), Some(Value::Text(other)))
                if ["cpu.flags", "kernel.cmdline"].contains(&&*self.setting) =>
            {
                let other: BTreeSet<_> = other.split(' ').collect();
                ["..."]
                    .into_iter()
                    .chain(own.split(' ').filter(|word| !other.contains(word)))
                    .collect::<Vec<_>>()
                    .join(" ")
            }
            (Some(own), _) => own.to_string(),
        };
        [only(&self.old, &self.new), only(&self.new, &self.old)]
    }
}
