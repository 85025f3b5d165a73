//! Opens recordings, and sums them.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::model::{Profile, file};

pub fn open(path: &Path) -> Result<Profile> {
    let open = || file::load(BufReader::new(File::open(path)?), crate::registry::catalog());
    open().with_context(|| format!("cannot read {}", path.display()))
}

/// Opens those of a history. One that is damaged, or has just been pruned, costs only its own time.
pub fn open_each(paths: &[PathBuf]) -> impl Iterator<Item = Profile> {
    paths.iter().filter_map(|path| {
        open(path).inspect_err(|error| log::warn!("{error:#}; it is left out")).ok()
    })
}

/// Takes recordings one by one, in any order, so that only their sum is held.
#[derive(Default)]
pub struct Sum {
    profile: Option<Profile>,
    magnitude: u128,
    latest_start: Option<std::time::SystemTime>,
    has_warned: bool,
}

impl Sum {
    pub fn add(&mut self, next: Profile) -> Result<()> {
        self.magnitude += next.magnitude();
        ensure!(
            self.magnitude <= Profile::MAX_MAGNITUDE,
            "the recordings hold too much time to be added up"
        );
        let is_latest = self.latest_start <= Some(next.started_at);
        self.latest_start = self.latest_start.max(Some(next.started_at));
        let Some(sum) = &mut self.profile else {
            self.profile = Some(next);
            return Ok(());
        };
        let changes = crate::report::diff::changes::between(sum, &next);
        let change = changes
            .iter()
            .find(|change| !change.setting.starts_with(crate::model::setting::MEASURED));
        if let Some(change) = change.filter(|_| !std::mem::replace(&mut self.has_warned, true)) {
            log::warn!(
                "the recordings differ in settings, such as {}; the latest are shown",
                change.setting
            );
        }
        let kept = (!is_latest).then(|| (sum.context.host.clone(), sum.context.settings.clone()));
        sum.add(&next);
        sum.started_at = sum.started_at.min(next.started_at);
        if let Some(kept) = kept {
            (sum.context.host, sum.context.settings) = kept;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Profile> {
        self.profile.context("no recording could be read")
    }
}
