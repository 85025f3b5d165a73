//! The file operations on the folder of `watch`'s recordings: locking it, writing a recording
//! atomically, and deleting the recordings that exceed the limits of age, size and free space. After
//! the folder is opened, only the writer's thread uses it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use nix::fcntl::OFlag;

use super::{
    contents::Contents,
    eviction::Eviction,
    name::{Kind, Name, list},
    retention::{Excess, Limits},
    space::{Amount, Space},
};
use crate::words::{self, counted, timestamp};

/// The file that a recording is written to before it is renamed. Only the holder of the folder's
/// lock writes it, so one fixed name is enough, and a killed process leaves at most one such file
/// behind.
const TEMPORARY_FILE: &str = ".watch-draft";
/// The widest modes of a new folder and of a new recording, which names users, databases, clients and files.
const FOLDER_MODE: u32 = 0o750;
const FILE_MODE: u32 = 0o640;
/// How often the folder of recordings is listed again, to notice files that other programs have
/// added or removed.
const RELIST_INTERVAL: Duration = Duration::from_secs(3600);

/// The least time between two log lines about deleting recordings for lack of space, or beyond the limit of size.
const EVICTION_LOG_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// The error for a recording that cannot be written without using the reserve, which it holds.
#[derive(Debug)]
pub struct NoRoom(Amount);

impl fmt::Display for NoRoom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "No space left above the reserve of {} (--min-free), and deleting old recordings does not free enough",
            describe(self.0)
        )
    }
}

impl std::error::Error for NoRoom {}

fn describe(Amount { bytes, inodes }: Amount) -> String {
    let bytes = ByteSize(bytes).display().si();
    if inodes == 0 {
        bytes.to_string()
    } else {
        format!("{bytes} and {}", counted(inodes, "inode", "inodes"))
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

pub struct Folder {
    path: PathBuf,
    /// The open folder of recordings, which is locked to keep out a second `watch`. Such a lock
    /// needs no disk space, and ends with the process.
    lock: File,
    limits: Limits,
    sizes: BTreeMap<Name, u64>,
    listed_at: Instant,
    /// The recordings that were in the folder at start-up, if they are exempt from the age limit.
    existing: BTreeSet<Name>,
    /// True until the first recording is written. Deletions are logged during that time, because
    /// new limits of age or size can delete many of the existing recordings.
    is_starting: bool,
    eviction: Eviction,
    eviction_logged_at: Option<Instant>,
    size_logged_at: Option<Instant>,
}

impl Folder {
    /// Creates the folder of recordings if need be, locks it, and checks that it is writable.
    pub fn open(path: &Path, limits: Limits) -> Result<Self> {
        ensure!(path.is_dir() || !path.exists(), "it is not a directory");
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)?;
        let lock = File::options().read(true).custom_flags(OFlag::O_DIRECTORY.bits()).open(path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another `profiler watch` is writing to it"),
            Err(TryLockError::Error(error)) => return Err(error).context("it cannot be locked"),
            Ok(()) => {}
        }
        let mut this = Self {
            path: path.to_owned(),
            lock,
            limits,
            sizes: BTreeMap::new(),
            listed_at: Instant::now(),
            existing: BTreeSet::new(),
            is_starting: true,
            eviction: Eviction::default(),
            eviction_logged_at: None,
            size_logged_at: None,
        };
        match this.create_temporary() {
            // A full disk is not fatal, since space may be freed later.
            Err(error) if is_full(&error) => {}
            created => created.and_then(|_| fs::remove_file(path.join(TEMPORARY_FILE)))?,
        }
        this.relist()?;
        if limits.keeps_existing {
            this.existing = this.sizes.keys().copied().collect();
        }
        Ok(this)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn contents(&self) -> Contents {
        Contents::new(self.sizes.keys().copied())
    }

    pub fn max_age(&self) -> Duration {
        self.limits.age
    }

    /// The total size of the recordings in the folder.
    pub fn bytes(&self) -> u64 {
        self.sizes.values().sum()
    }

    /// The space and the inodes that are left free on the folder's file system, in words.
    pub fn reserve(&self) -> io::Result<String> {
        Ok(describe(Space::of(&self.lock)?.reserve(self.limits.reserve)))
    }

    pub fn unlock(&self) {
        let _ = self.lock.unlock();
    }

    fn relist(&mut self) -> io::Result<()> {
        let size = |name: Name| {
            Some((name, fs::symlink_metadata(self.path.join(name.to_string())).ok()?.len()))
        };
        (self.sizes, self.listed_at) =
            (list(&self.path)?.into_iter().filter_map(size).collect(), Instant::now());
        Ok(())
    }

    /// Creates the temporary file afresh, so that root never writes through a link that someone put
    /// there.
    fn create_temporary(&self) -> io::Result<File> {
        let _ = fs::remove_file(self.path.join(TEMPORARY_FILE));
        File::options()
            .write(true)
            .create_new(true)
            .mode(FILE_MODE)
            .open(self.path.join(TEMPORARY_FILE))
    }

    /// Writes a recording and syncs it to disk, then deletes those beyond the limits of age and
    /// size. Fails with [`NoRoom`] if the reserve of free space cannot be kept.
    /// If the folder has been deleted or replaced, it is opened again first.
    pub fn write(&mut self, name: Name, bytes: &[u8]) -> Result<()> {
        let id = |folder: fs::Metadata| (folder.dev(), folder.ino());
        if fs::metadata(&self.path).map(id).ok() != self.lock.metadata().map(id).ok() {
            *self = Self::open(&self.path, self.limits)?;
        } else if self.listed_at.elapsed() > RELIST_INTERVAL {
            self.relist()?;
        }
        let needed = Space::of(&self.lock)?.taken_by(bytes.len() as u64);
        self.make_room(needed, None)?;
        match self.write_file(name, bytes) {
            // A quota, or a lack of room for metadata, does not show in the free space.
            Err(error) if is_full(&error) && self.evict(needed, None, None)? => {
                self.write_file(name, bytes)?
            }
            written => written?,
        }
        self.sizes.insert(name, bytes.len() as u64);
        // Syncing the folder makes the rename durable, before the parts that it replaces are deleted. A file
        // system that cannot do so returns EINVAL.
        self.lock.sync_all().or_else(|error| {
            if error.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(error) }
        })?;
        if name.kind == Kind::Period {
            let later = self.sizes.range(Name { seconds: 0, ..name }..).map(|(&later, _)| later);
            let parts =
                later.take_while(|it| it.start < name.end()).filter(|it| it.kind == Kind::Part);
            self.remove(parts.filter(|part| part.middle() < name.end()).collect());
        }
        self.prune(Some(name));
        // Some file systems free a deleted file's space only after a while, so room for the next
        // recording is made in advance. A failure matters only when that recording comes.
        self.eviction = Eviction::default();
        if self.make_room(Amount { bytes: needed.bytes * 3 / 2, ..needed }, Some(name)).is_ok() {
            self.eviction = Eviction::default();
        }
        self.is_starting = false;
        Ok(())
    }

    /// Writes a part of the recording in progress, within the limits of size and free space. A part only has to
    /// outlive the process, so it is not synced: that would hold up a database's own syncs every few seconds.
    pub fn write_part(&mut self, name: Name, bytes: &[u8]) -> Result<()> {
        self.make_room(Space::of(&self.lock)?.taken_by(bytes.len() as u64), None)?;
        self.write_file(name, bytes)?;
        self.eviction = Eviction::default();
        self.sizes.insert(name, bytes.len() as u64);
        if self.bytes() > self.limits.bytes {
            self.prune(Some(name));
        }
        Ok(())
    }

    fn write_file(&self, name: Name, bytes: &[u8]) -> io::Result<()> {
        let temporary = self.path.join(TEMPORARY_FILE);
        let write = |mut file: File| {
            file.write_all(bytes)?;
            if name.kind == Kind::Part { Ok(()) } else { file.sync_all() }
        };
        let written = self
            .create_temporary()
            .and_then(write)
            .and_then(|()| fs::rename(&temporary, self.path.join(name.to_string())));
        written.inspect_err(|_| _ = fs::remove_file(&temporary))
    }

    /// Deletes the oldest recordings, but not `spared`, until `needed` fits above the reserve.
    fn make_room(&mut self, needed: Amount, spared: Option<Name>) -> Result<()> {
        loop {
            let space = Space::of(&self.lock)?;
            let shortfall = space.shortfall(needed, self.limits.reserve);
            if shortfall == Amount::default() {
                return Ok(());
            }
            if !self.evict(shortfall, Some(space.free), spared)? {
                return Err(NoRoom(space.reserve(self.limits.reserve)).into());
            }
        }
    }

    /// Takes one step of the [`Eviction`], and returns whether there was one to take.
    fn evict(
        &mut self,
        shortfall: Amount,
        free: Option<Amount>,
        spared: Option<Name>,
    ) -> io::Result<bool> {
        let space = Space::of(&self.lock)?;
        let files = self.sizes.iter().filter(|(name, _)| Some(**name) != spared);
        let files = files.map(|(&name, &length)| (name, space.taken_by(length)));
        let names = self.eviction.next_step(files, shortfall, free, Instant::now());
        let Some(oldest) = names.first().map(|name| name.start) else { return Ok(false) };
        if self.eviction_logged_at.is_none_or(|then| then.elapsed() > EVICTION_LOG_INTERVAL) {
            self.eviction_logged_at = Some(Instant::now());
            log::warn!(
                "the disk of {} is nearly full; deleting the oldest recordings, from {} on, to leave {} free (--min-free)",
                self.path.display(),
                timestamp(oldest),
                self.reserve()?
            );
        }
        if self.remove(names).is_empty() {
            // These files were already gone or cannot be deleted, which says nothing about the others.
            self.eviction = Eviction::default();
        }
        Ok(true)
    }

    /// Deletes recordings until the limits of age and total size hold. The one just `written` is
    /// exempt from the age limit.
    pub fn prune(&mut self, written: Option<Name>) {
        let is_exempt = |name: &Name| Some(*name) == written || self.existing.contains(name);
        let Excess { too_old, too_large } =
            self.limits.excess(&self.sizes, is_exempt, SystemTime::now());
        let (age, size) =
            (humantime::format_duration(self.limits.age), ByteSize(self.limits.bytes));
        self.delete(too_old, &format!("older than --max-age {age}"));
        let is_cut_short = too_large.iter().any(|name| name.kind == Kind::Period);
        self.delete(too_large, &format!("beyond --max-size {}", size.display().si()));
        if is_cut_short
            && self.size_logged_at.is_none_or(|then| then.elapsed() > EVICTION_LOG_INTERVAL)
            && let Some(oldest) = self.sizes.keys().find(|name| name.kind == Kind::Period)
        {
            self.size_logged_at = Some(Instant::now());
            log::warn!(
                "--max-size {} cuts the history short: it reaches back {}, to {}, and not the {age} of --max-age",
                size.display().si(),
                words::age(oldest.start.elapsed().unwrap_or_default().as_nanos() as u64),
                timestamp(oldest.start)
            );
        }
    }

    /// Deletes recordings, and returns those that it could delete.
    pub fn remove(&mut self, mut names: Vec<Name>) -> Vec<Name> {
        names.retain(|name| {
            self.sizes.remove(name);
            match fs::remove_file(self.path.join(name.to_string())) {
                Ok(()) => return true,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => log::warn!("cannot delete {name}: {error}"),
            }
            false
        });
        names
    }

    fn delete(&mut self, names: Vec<Name>, reason: &str) {
        let mut names = self.remove(names);
        names.retain(|name| !matches!(name.kind, Kind::Summary(_)));
        if self.is_starting
            && let (Some(first), Some(last)) = (names.first(), names.last())
        {
            log::info!(
                "Deleted {} {reason} from {}: {} to {}",
                counted(names.len() as u64, "recording", "recordings"),
                self.path.display(),
                timestamp(first.start),
                timestamp(last.end()),
            );
        }
    }
}
