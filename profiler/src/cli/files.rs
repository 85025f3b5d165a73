//! The files that `-o` names. Each appears whole or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Seek, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::{
    machine::user::User,
    profile::Profile,
    render::{folded, hlog, json, pprof, svg},
    report::{Report, flame::Flame},
};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Hlog,
    Svg,
    Folded,
    Pprof,
}

const ENDINGS: &[(&str, Format)] = &[
    (".svg", Format::Svg),
    (".folded", Format::Folded),
    (".pb.gz", Format::Pprof),
    (".json", Format::Json),
    (".hlog", Format::Hlog),
];

#[derive(Clone)]
pub struct Destination {
    path: PathBuf,
    format: Format,
}

impl Destination {
    pub fn new(path: PathBuf) -> Result<Self, String> {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes().to_ascii_lowercase();
        match ENDINGS.iter().find(|(ending, _)| name.ends_with(ending.as_bytes())) {
            Some(&(_, format)) => Ok(Self { path, format }),
            None => {
                let endings: Vec<_> = ENDINGS.iter().map(|ending| ending.0).collect();
                Err(format!("the name must end in one of {}", endings.join(", ")))
            }
        }
    }

    pub fn needs_stacks(&self) -> bool {
        !matches!(self.format, Format::Json | Format::Hlog)
    }

    fn directory(&self) -> &Path {
        self.path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// An empty file beside the destination, with the owner and the mode that the result will have.
    fn stage(&self) -> Result<NamedTempFile> {
        let existing = match fs::symlink_metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            result => Some(result?),
        };
        // Root must not be led through a link, nor replace a device.
        ensure!(
            existing.as_ref().is_none_or(fs::Metadata::is_file),
            "it exists and is not a regular file"
        );
        ensure!(!self.path.as_os_str().as_encoded_bytes().ends_with(b"/"), "it names a directory");
        let create =
            |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        let file =
            tempfile::Builder::new().prefix(".profiler-").make_in(self.directory(), create)?;
        if let Some(existing) = &existing {
            file.as_file().set_permissions(Permissions::from_mode(existing.mode() & 0o777))?;
        }
        // A slip of the hand must not make one of root's files a user's.
        let owner = existing.map(|existing| (existing.uid(), existing.gid()));
        let caller = User::sudo_caller().map(|user| (user.uid.into(), user.gid.into()));
        // Some file systems have no owners, and the result matters more.
        if let Some((uid, gid)) = owner.or(caller)
            && let Err(error) = fchown(file.as_file(), Some(uid), Some(gid))
        {
            log::debug!("cannot give {} to user {uid}: {error}", self.path.display());
        }
        Ok(file)
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

/// A file on its way. Its content gathers in a nameless one, so that a kill leaves nothing behind.
pub struct Output {
    destination: Destination,
    content: BufWriter<File>,
    start: Option<SystemTime>,
}

impl Output {
    /// Fails now if writing would fail later.
    pub fn open(destination: &Destination) -> Result<Self> {
        let open = || -> Result<File> {
            destination.stage()?.as_file().write_all(b"Is there any room?")?;
            Ok(tempfile::tempfile_in(destination.directory())?)
        };
        let content = BufWriter::new(open().with_context(|| destination.cannot_write())?);
        Ok(Self { destination: destination.clone(), content, start: None })
    }

    /// Whether [`Self::finish`] uses the sum of the intervals.
    pub fn needs_sum(&self) -> bool {
        self.destination.format != Format::Hlog
    }

    pub fn add_interval(&mut self, profile: &Profile) -> Result<()> {
        let start = *self.start.get_or_insert(profile.started_at);
        match self.destination.format {
            Format::Hlog => hlog::write(&mut self.content, profile, start)
                .with_context(|| self.destination.cannot_write()),
            _ => Ok(()),
        }
    }

    pub fn finish(mut self, sum: &Profile) -> Result<()> {
        let flame = || {
            let sampling = sum.context.sampling.context("no stacks were sampled")?;
            anyhow::Ok(Flame::new(sum, sampling.mode))
        };
        let mut write = || -> Result<()> {
            let staged = self.destination.stage()?;
            let mut out = BufWriter::new(staged.as_file());
            match self.destination.format {
                Format::Svg => svg::write(&mut out, sum, &flame()?)?,
                Format::Folded => folded::write(&mut out, &flame()?)?,
                Format::Pprof => pprof::write(&mut out, sum, &flame()?)?,
                Format::Json => json::write_document(&mut out, &Report::new(sum))?,
                Format::Hlog => {
                    self.content.rewind()?;
                    io::copy(self.content.get_mut(), &mut out)?;
                }
            }
            out.into_inner().map_err(|error| error.into_error())?.sync_all()?;
            staged.persist(&self.destination.path).map_err(|error| error.error)?;
            Ok(())
        };
        write().with_context(|| self.destination.cannot_write())
    }
}
