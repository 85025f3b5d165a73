//! The files that `-o` names. Each appears whole or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Seek, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use tempfile::NamedTempFile;

use crate::{
    machine::user::User,
    model::{Mode, Profile, file},
    render::{folded, hlog, html, json, pprof, svg},
    report::{Report, flame::Flame},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Recording,
    Html,
    Json,
    Hlog,
    Svg,
    Folded,
    Pprof,
}

const ENDINGS: &[(&str, Format)] = &[
    (".kprof", Format::Recording),
    (".html", Format::Html),
    (".svg", Format::Svg),
    (".folded", Format::Folded),
    (".pb.gz", Format::Pprof),
    (".json", Format::Json),
    (".hlog", Format::Hlog),
];

#[derive(Clone)]
pub struct Destination {
    path: PathBuf,
    pub format: Format,
    /// Whether the user has yet to learn its name.
    is_announced: bool,
}

impl Destination {
    pub fn new(path: PathBuf) -> Result<Self, String> {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes().to_ascii_lowercase();
        match ENDINGS.iter().find(|(ending, _)| name.ends_with(ending.as_bytes())) {
            Some(&(_, format)) => Ok(Self { path, format, is_announced: false }),
            None => {
                let endings: Vec<_> = ENDINGS.iter().map(|ending| ending.0).collect();
                Err(format!("the name must end in one of {}", endings.join(", ")))
            }
        }
    }

    pub fn parser() -> impl TypedValueParser<Value = Self> {
        PathBufValueParser::new().try_map(Self::new)
    }

    pub fn announced(self) -> Self {
        Self { is_announced: true, ..self }
    }

    /// The file appears only once all of it is on the disk.
    pub fn write(&self, content: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
        let write = || -> Result<()> {
            // A kill while the content is being made then leaves nothing behind.
            let mut draft = tempfile::tempfile_in(self.directory())?;
            let mut out = BufWriter::new(&draft);
            content(&mut out)?;
            out.into_inner().map_err(|error| error.into_error())?.rewind()?;
            let mut staged = self.stage()?;
            io::copy(&mut draft, staged.as_file_mut())?;
            staged.as_file().sync_all()?;
            staged.persist(&self.path).map_err(|error| error.error)?;
            Ok(())
        };
        write().with_context(|| self.cannot_write())
    }

    pub fn needs_stacks(&self) -> bool {
        !matches!(self.format, Format::Recording | Format::Json | Format::Hlog)
    }

    pub fn lists_settings(&self) -> bool {
        matches!(self.format, Format::Recording | Format::Html | Format::Json)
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
        let start = self.start;
        self.start.get_or_insert(profile.started_at);
        match self.destination.format {
            Format::Hlog => hlog::write(&mut self.content, profile, start)
                .with_context(|| self.destination.cannot_write()),
            _ => Ok(()),
        }
    }

    /// Returns its path, if that is news to the user.
    pub fn finish(mut self, sum: &Profile, mode: Mode) -> Result<Option<PathBuf>> {
        let flame = || {
            sum.context.sampling.map(|_| Flame::new(sum, mode)).context("no stacks were sampled")
        };
        self.destination.write(|out| {
            match self.destination.format {
                Format::Recording => file::save(out, sum)?,
                Format::Html => html::write_report(out, sum, mode)?,
                Format::Svg => svg::write(out, sum, &flame()?)?,
                Format::Folded => folded::write(out, &flame()?)?,
                Format::Pprof => pprof::write(out, sum, &flame()?)?,
                Format::Json => json::write_document(out, &Report::new(sum))?,
                Format::Hlog => {
                    self.content.rewind()?;
                    io::copy(self.content.get_mut(), out)?;
                }
            }
            Ok(())
        })?;
        Ok(self.destination.is_announced.then_some(self.destination.path))
    }
}
