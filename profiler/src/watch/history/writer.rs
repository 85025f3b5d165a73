//! Writes and prunes the history on a thread of its own, so that a slow disk cannot hold up the capture.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use nix::fcntl::OFlag;

use super::{Kind, Limits, Name, list, retention::Excess};
use crate::{
    model::{Profile, file},
    report::words::counted,
};

/// Only the holder of the lock writes it, so one name serves, and a kill leaves at most one behind.
const DRAFT: &str = ".watch-draft";
/// Recordings wait in memory while they cannot be written. Past this, the oldest are lost.
const BACKLOG_BYTES: usize = 8 << 20;
const RETRY: Duration = Duration::from_secs(5);
/// How often to see what others have done to the folder.
const RELIST: Duration = Duration::from_secs(3600);
/// How long the end waits for the disk.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Health {
    /// Why the last write failed, if it did.
    pub error: Option<String>,
    pub waiting: usize,
    pub dropped: u64,
    pub bytes: u64,
}

#[derive(Default)]
struct Shared {
    backlog: VecDeque<(Name, Arc<[u8]>)>,
    health: Health,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Writer {
    folder: PathBuf,
    shared: Arc<Mutex<Shared>>,
    wake: SyncSender<()>,
    /// It is disconnected when the thread ends.
    ended: Receiver<()>,
}

impl Writer {
    /// Fails if another has the folder, or if nothing could ever be written to it.
    pub fn start(path: &Path, limits: Limits) -> Result<Self> {
        let mut folder =
            Folder::open(path, limits).with_context(|| format!("cannot use {}", path.display()))?;
        let (shared, (wake, woken), (ending, ended)) =
            (Arc::<Mutex<Shared>>::default(), mpsc::sync_channel(1), mpsc::channel());
        let theirs = Arc::clone(&shared);
        let work = move || {
            let _ending: mpsc::Sender<()> = ending;
            folder.flush(&theirs);
            while woken.recv_timeout(RETRY) != Err(RecvTimeoutError::Disconnected) {
                folder.flush(&theirs);
            }
            folder.flush(&theirs);
            // Before the end is announced, and whatever child shares the descriptor.
            let _ = folder.lock.unlock();
        };
        thread::Builder::new()
            .name("history".to_owned())
            .spawn(work)
            .context("cannot start the writer")?;
        Ok(Self { folder: path.to_owned(), shared, wake, ended })
    }

    /// Returns the path that it will have.
    pub fn save(&self, profile: &Profile, kind: Kind) -> PathBuf {
        let (name, mut bytes) = (Name::of(profile, kind), Vec::new());
        let saved = file::save(&mut bytes, profile)
            .inspect_err(|error| log::error!("cannot save {name}: {error:#}"));
        let Shared { backlog, health } = &mut *lock(&self.shared);
        health.dropped += u64::from(saved.is_err());
        backlog.extend(saved.ok().map(|()| (name, bytes.into())));
        while backlog.len() > 1
            && backlog.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > BACKLOG_BYTES
        {
            backlog.pop_front();
            health.dropped += 1;
        }
        let _ = self.wake.try_send(());
        self.folder.join(name.to_string())
    }

    pub fn health(&self) -> Health {
        let shared = lock(&self.shared);
        Health { waiting: shared.backlog.len(), ..shared.health.clone() }
    }

    /// Fails if any recording is still waiting, or if the last one was lost.
    pub fn finish(self) -> Result<()> {
        drop(self.wake);
        let _ = self.ended.recv_timeout(PATIENCE);
        let Shared { backlog, health } = &*lock(&self.shared);
        let cause = health.error.as_deref().unwrap_or("the disk does not answer");
        ensure!(
            backlog.is_empty() && health.error.is_none(),
            "the last {} of the history's recordings could not be written: {cause}",
            backlog.len().max(1)
        );
        Ok(())
    }
}

struct Folder {
    path: PathBuf,
    /// The folder itself is locked, which takes no room and ends with this process.
    lock: File,
    limits: Limits,
    sizes: BTreeMap<Name, u64>,
    listed: Instant,
    /// The recordings from before the start, if the limit of age spares them.
    inherited: BTreeSet<Name>,
    /// Until the first recording is written, deletions are logged: new limits can make them large.
    is_starting: bool,
}

impl Folder {
    fn open(path: &Path, limits: Limits) -> Result<Self> {
        ensure!(path.is_dir() || !path.exists(), "it is not a directory");
        fs::create_dir_all(path)?;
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
            listed: Instant::now(),
            inherited: BTreeSet::new(),
            is_starting: true,
        };
        match this.draft() {
            // There may be room later.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
                ) => {}
            draft => draft.and_then(|_| fs::remove_file(path.join(DRAFT)))?,
        }
        this.relist()?;
        if limits.spares_inherited {
            this.inherited = this.sizes.keys().copied().collect();
        }
        Ok(this)
    }

    fn relist(&mut self) -> io::Result<()> {
        let size = |name: Name| {
            Some((name, fs::symlink_metadata(self.path.join(name.to_string())).ok()?.len()))
        };
        (self.sizes, self.listed) =
            (list(&self.path)?.into_iter().filter_map(size).collect(), Instant::now());
        Ok(())
    }

    /// It is made anew, so that root is never led through a link.
    fn draft(&self) -> io::Result<File> {
        let _ = fs::remove_file(self.path.join(DRAFT));
        File::create_new(self.path.join(DRAFT))
    }

    fn flush(&mut self, shared: &Mutex<Shared>) {
        let next = || lock(shared).backlog.front().cloned();
        // A start that fails has nothing to write, and so deletes nothing.
        if next().is_some() {
            self.prune(None);
        }
        while let Some((name, bytes)) = next() {
            let failure = self.write(name, &bytes).err();
            // Waiting cannot help a recording that is past `ulimit -f`, and would hold up the others.
            let is_too_large =
                failure.as_ref().and_then(|error| error.downcast_ref()).map(io::Error::kind)
                    == Some(io::ErrorKind::FileTooLarge);
            let error =
                failure.map(|error| format!("cannot write to {}: {error:#}", self.path.display()));
            let before = std::mem::replace(&mut lock(shared).health.error, error.clone());
            match error {
                Some(error) if is_too_large => {
                    log::warn!("{error}; {name} is lost");
                    lock(shared).health.dropped += 1;
                }
                Some(error) => {
                    if before.as_ref() != Some(&error) {
                        log::warn!("{error}; recordings wait in memory");
                    }
                    break;
                }
                None if before.is_some() => log::info!("The history is being written again"),
                None => {}
            }
            lock(shared).backlog.retain(|(waiting, _)| *waiting != name);
        }
        lock(shared).health.bytes = self.sizes.values().sum();
    }

    fn write(&mut self, name: Name, bytes: &[u8]) -> Result<()> {
        let id = |folder: fs::Metadata| (folder.dev(), folder.ino());
        if fs::metadata(&self.path).map(id).ok() != self.lock.metadata().map(id).ok() {
            *self = Self::open(&self.path, self.limits)?;
        } else if self.listed.elapsed() > RELIST {
            self.relist()?;
        }
        let draft = self.path.join(DRAFT);
        let write = |mut file: File| file.write_all(bytes).and_then(|()| file.sync_all());
        let written = self
            .draft()
            .and_then(write)
            .and_then(|()| fs::rename(&draft, self.path.join(name.to_string())));
        written.inspect_err(|_| _ = fs::remove_file(&draft))?;
        self.sizes.insert(name, bytes.len() as u64);
        self.prune(Some(name));
        self.is_starting = false;
        Ok(self.lock.sync_all().or_else(|error| {
            if error.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(error) }
        })?)
    }

    /// Deletes recordings until the limits hold. The one just written is never too old.
    fn prune(&mut self, written: Option<Name>) {
        let is_ageless = |name: &Name| Some(*name) == written || self.inherited.contains(name);
        let Excess { too_old, too_large } =
            self.limits.excess(&self.sizes, is_ageless, SystemTime::now());
        let (age, size) =
            (humantime::format_duration(self.limits.age), ByteSize(self.limits.bytes));
        self.delete(too_old, &format!("older than --max-age {age}"));
        self.delete(too_large, &format!("beyond --max-size {}", size.display().si()));
    }

    fn delete(&mut self, mut names: Vec<Name>, reason: &str) {
        names.retain(|name| {
            self.sizes.remove(name);
            match fs::remove_file(self.path.join(name.to_string())) {
                Ok(()) => return true,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => log::warn!("cannot delete {name}: {error}"),
            }
            false
        });
        if self.is_starting
            && let (Some(first), Some(last)) = (names.first(), names.last())
        {
            log::info!(
                "Deleted {} {reason} from {}: {} to {}",
                counted(names.len() as u64, "recording", "recordings"),
                self.path.display(),
                humantime::format_rfc3339_seconds(first.start),
                humantime::format_rfc3339_seconds(last.end()),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(minutes_ago: u64) -> Profile {
        Profile {
            duration_ns: 60_000_000_000,
            ..Profile::new(
                SystemTime::now() - Duration::from_secs(60 * minutes_ago),
                <_>::default(),
            )
        }
    }

    fn limits(age: Duration, bytes: u64) -> Limits {
        Limits { age, spares_inherited: false, bytes }
    }

    /// Saves the last ten minutes, and returns how many are kept.
    fn kept(folder: &Path, limits: Limits) -> usize {
        let writer = Writer::start(folder, limits).unwrap();
        let paths: Vec<_> =
            (1..=10).rev().map(|ago| writer.save(&minute(ago), Kind::Period)).collect();
        writer.finish().unwrap();
        assert!(paths.iter().map(|path| path.exists()).is_sorted() && paths[9].exists());
        list(folder).unwrap().len()
    }

    #[test]
    fn the_oldest_go_first_and_nobody_elses_file_ever_does() {
        let (mut bytes, year) = (Vec::new(), Duration::from_secs(366 * 86_400));
        file::save(&mut bytes, &minute(1)).unwrap();
        let size = bytes.len() as u64;
        for (limits, count) in [
            (limits(Duration::from_secs(150), u64::MAX), 3),
            (limits(year, size * 9 / 2), 4),
            (limits(year, 1), 1),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let others =
                ["before.kprof", "watch-notes.kprof", "watch-20200101T000000.000Z-60s.kprof"]
                    .map(|name| folder.path().join(name));
            others[..2].iter().for_each(|path| fs::write(path, [0; 5000]).unwrap());
            std::os::unix::fs::symlink(&others[0], &others[2]).unwrap();
            assert_eq!(kept(folder.path(), limits), count);
            assert!(others.iter().all(|path| path.exists()));
        }
    }

    #[test]
    fn inherited_recordings_can_be_spared_by_age_but_never_by_size() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(kept(folder.path(), limits(Duration::MAX, u64::MAX)), 10);
        let inherited = list(folder.path()).unwrap();
        let size = fs::metadata(folder.path().join(inherited[0].to_string())).unwrap().len();
        let restart = |bytes| {
            let limits =
                Limits { spares_inherited: true, ..limits(Duration::from_secs(30), bytes) };
            let writer = Writer::start(folder.path(), limits).unwrap();
            let [expired, new] = [20, 0].map(|ago| writer.save(&minute(ago), Kind::Period));
            writer.finish().unwrap();
            assert!(!expired.exists());
            fs::remove_file(new).unwrap();
            list(folder.path()).unwrap()
        };
        assert_eq!(restart(u64::MAX), inherited);
        assert_eq!(restart(size * 9 / 2), inherited[7..]);
    }

    #[test]
    fn a_start_that_records_nothing_deletes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(kept(folder.path(), limits(Duration::MAX, u64::MAX)), 10);
        Writer::start(folder.path(), limits(Duration::ZERO, 1)).unwrap().finish().unwrap();
        assert_eq!(list(folder.path()).unwrap().len(), 10);
    }

    #[test]
    fn a_folder_has_one_writer_and_is_made_again_if_it_is_deleted() {
        let (parent, limits) = (tempfile::tempdir().unwrap(), limits(Duration::MAX, u64::MAX));
        let folder = parent.path().join("history");
        let writer = Writer::start(&folder, limits).unwrap();
        assert!(
            format!("{:#}", Writer::start(&folder, limits).err().unwrap())
                .contains("another `profiler watch`")
        );
        fs::remove_dir(&folder).unwrap();
        let path = writer.save(&minute(1), Kind::Incident);
        writer.finish().unwrap();
        assert!(path.exists());
    }
}
