//! Writes the files that `-o` names. A file appears only when it is complete, so a failure or a kill never
//! leaves a partial one.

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
    analysis::Analysis,
    machine::user::User,
    model::{Mode, Profile, file},
    query::{flame::Flame, samples::Dimension},
    registry,
    render::{folded, hlog, html, json, pprof, svg},
    report::Report,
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

/// The path of an output file, and the format that its name implies.
#[derive(Clone)]
pub struct Destination {
    path: PathBuf,
    pub format: Format,
    /// Whether the profiler chose the file's name, and so must tell the user what it is.
    is_announced: bool,
    may_replace: bool,
}

impl Destination {
    pub fn new(path: PathBuf) -> Result<Self, String> {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes().to_ascii_lowercase();
        match ENDINGS.iter().find(|(ending, _)| name.ends_with(ending.as_bytes())) {
            Some(&(_, format)) => Ok(Self { path, format, is_announced: false, may_replace: true }),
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

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes writing fail if the file exists already.
    pub fn only_new(self) -> Self {
        Self { may_replace: false, ..self }
    }

    /// Writes the file with `content`, syncs it, and only then moves it into place.
    pub fn write(&self, content: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
        let write = || -> Result<()> {
            // The content goes to an unnamed file first, so that a kill during this slow step leaves nothing behind.
            let mut draft = tempfile::tempfile_in(self.directory())?;
            let mut out = BufWriter::new(&draft);
            content(&mut out)?;
            out.into_inner().map_err(|error| error.into_error())?.rewind()?;
            let mut staged = self.stage()?;
            io::copy(&mut draft, staged.as_file_mut())?;
            staged.as_file().sync_all()?;
            let persist = if self.may_replace {
                NamedTempFile::persist
            } else {
                NamedTempFile::persist_noclobber
            };
            persist(staged, &self.path).map_err(|error| error.error)?;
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

    /// Creates an empty file beside the output's path, with the owner and the permissions that the
    /// output file will have.
    fn stage(&self) -> Result<NamedTempFile> {
        let existing = match fs::symlink_metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            result => Some(result?),
        };
        // The profiler usually runs as root, so it must not follow a symbolic link or replace a device.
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
        // An existing file keeps its owner, so that a mistyped name cannot give one of root's files to a user.
        let owner = existing.map(|existing| (existing.uid(), existing.gid()));
        let caller = User::sudo_caller().map(|user| (user.uid.into(), user.gid.into()));
        // A failure to set the file's owner is only logged, because some file systems have no
        // owners and the output is still wanted.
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

/// An output file whose content is built up as each interval of a capture arrives.
pub struct Output {
    destination: Destination,
    content: Content,
    /// The labels by which the file divides sampled time, if the user chose any.
    labels: Vec<Dimension>,
}

/// What an output file keeps of each interval of a capture. Anything large goes to an unnamed
/// temporary file, so that memory stays flat and a kill leaves nothing behind.
enum Content {
    /// Nothing is kept for each interval, because the file is made from the whole capture's sum.
    Sum,
    /// An HdrHistogram log, with the start time of its first interval.
    Log(BufWriter<File>, Option<SystemTime>),
    Slices(Box<file::Writer<File>>),
    Page(Box<html::Slices>),
}

impl Output {
    /// Fails at once if the output file could not be written later. `is_sliced` says whether a
    /// recording is to keep the capture's separate intervals as well as their sum. An HTML page always does.
    pub fn open(destination: &Destination, is_sliced: bool) -> Result<Self> {
        let open = || -> Result<Content> {
            destination
                .stage()?
                .as_file()
                .write_all(b"A test of whether the file system has room.")?;
            let spool = || tempfile::tempfile_in(destination.directory());
            Ok(match destination.format {
                Format::Hlog => Content::Log(BufWriter::new(spool()?), None),
                Format::Recording if is_sliced => {
                    Content::Slices(file::Writer::new(spool()?, file::LIMITS).into())
                }
                Format::Html => Content::Page(Box::default()),
                Format::Recording | Format::Json | Format::Svg | Format::Folded | Format::Pprof => {
                    Content::Sum
                }
            })
        };
        Ok(Self {
            content: open().with_context(|| destination.cannot_write())?,
            destination: destination.clone(),
            labels: Vec::new(),
        })
    }

    /// Makes the file divide sampled time by these labels.
    pub fn by(self, labels: &[Dimension]) -> Self {
        Self { labels: labels.to_vec(), ..self }
    }

    /// Whether [`Self::finish`] needs the sum of all the capture's intervals to write this file.
    pub fn needs_sum(&self) -> bool {
        self.destination.format != Format::Hlog
    }

    pub fn add_interval(&mut self, profile: &Profile) -> Result<()> {
        let added = match &mut self.content {
            Content::Sum => Ok(()),
            Content::Log(log, start) => {
                let earlier = *start;
                start.get_or_insert(profile.started_at);
                hlog::write(log, profile, earlier)
            }
            Content::Slices(recording) => recording.add(profile),
            Content::Page(slices) => {
                slices.add(profile);
                Ok(())
            }
        };
        added.with_context(|| self.destination.cannot_write())
    }

    /// Writes the output file. Returns its path if the profiler chose the name, so that it can be printed.
    pub fn finish(self, sum: &Profile, mode: Mode) -> Result<Option<PathBuf>> {
        let Self { destination, content, labels } = self;
        let analysis = Analysis { by: &labels, ..registry::analyse(sum) };
        let flame = || Flame::of(sum, mode).context("no stacks were sampled");
        if destination.format == Format::Hlog && sum.has_only_samples() {
            log::warn!(
                "{} has no histograms, because samples give no latencies",
                destination.path.display()
            );
        }
        destination.write(|out| {
            match (content, destination.format) {
                (Content::Log(mut log, _), _) => {
                    log.rewind()?;
                    io::copy(log.get_mut(), out)?;
                }
                (Content::Slices(recording), _) => recording.finish(out, sum)?,
                (Content::Page(slices), _) => html::write_report(out, analysis, &slices, mode)?,
                (Content::Sum, Format::Recording) => file::save(out, sum)?,
                (Content::Sum, Format::Html) => {
                    html::write_report(out, analysis, &html::Slices::default(), mode)?
                }
                (Content::Sum, Format::Svg) => svg::write(out, sum, &flame()?)?,
                (Content::Sum, Format::Folded) => folded::write(out, &flame()?)?,
                (Content::Sum, Format::Pprof) => pprof::write(out, sum, &flame()?)?,
                (Content::Sum, Format::Json) => json::write_document(out, &Report::new(analysis))?,
                (Content::Sum, Format::Hlog) => hlog::write(out, sum, None)?,
            }
            Ok(())
        })?;
        Ok(destination.is_announced.then_some(destination.path))
    }
}
