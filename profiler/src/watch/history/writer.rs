//! Writes and prunes the history on a thread of its own, so that a slow disk cannot hold up the capture.

use std::{
    collections::{BTreeMap, VecDeque},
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
use nix::fcntl::OFlag;

use super::{Kind, Name, list};
use crate::profile::{Profile, file};

/// Only the holder of the lock writes it, so one name serves, and a kill leaves at most one behind.
const DRAFT: &str = ".watch-draft";
/// Recordings wait in memory while they cannot be written. Past this, the oldest are lost.
const BACKLOG_BYTES: usize = 8 << 20;
const RETRY: Duration = Duration::from_secs(5);
/// How often to see what others have done to the folder.
const RELIST: Duration = Duration::from_secs(3600);
/// How long the end waits for the disk.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Limits {
    pub age: Duration,
    pub bytes: u64,
}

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

    /// Fails if any recording is still unwritten.
    pub fn finish(self) -> Result<()> {
        drop(self.wake);
        let _ = self.ended.recv_timeout(PATIENCE);
        let Shared { backlog, health } = &*lock(&self.shared);
        let cause = health.error.as_deref().unwrap_or("the disk does not answer");
        ensure!(
            backlog.is_empty(),
            "the last {} of the history's recordings could not be written: {cause}",
            backlog.len()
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
            self.prune(0);
        }
        while let Some((name, bytes)) = next() {
            let written = self
                .write(name, &bytes)
                .with_context(|| format!("cannot write to {}", self.path.display()));
            let error = written.err().map(|error| format!("{error:#}"));
            let before = std::mem::replace(&mut lock(shared).health.error, error.clone());
            match (&error, before) {
                (Some(error), None) => log::warn!("{error}; recordings wait in memory"),
                (None, Some(_)) => log::info!("The history is being written again"),
                _ => {}
            }
            if error.is_some() {
                break;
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
        self.prune(1);
        Ok(self.lock.sync_all().or_else(|error| {
            if error.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(error) }
        })?)
    }

    /// Deletes the oldest until the limits hold. The newest is never too large, and this many are never too old.
    fn prune(&mut self, spared: usize) {
        let (now, mut bytes) = (SystemTime::now(), self.sizes.values().sum::<u64>());
        while let Some((&name, &size)) =
            self.sizes.first_key_value().filter(|_| self.sizes.len() > spared)
        {
            let is_old = now.duration_since(name.end()).is_ok_and(|age| age > self.limits.age);
            if !is_old && (bytes <= self.limits.bytes || self.sizes.len() == 1) {
                break;
            }
            match fs::remove_file(self.path.join(name.to_string())) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    log::warn!("cannot delete {name}: {error}")
                }
                _ => {}
            }
            self.sizes.remove(&name);
            bytes -= size;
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
            (Limits { age: Duration::from_secs(150), bytes: u64::MAX }, 3),
            (Limits { age: year, bytes: size * 9 / 2 }, 4),
            (Limits { age: year, bytes: 1 }, 1),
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
    fn a_start_that_records_nothing_deletes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(kept(folder.path(), Limits { age: Duration::MAX, bytes: u64::MAX }), 10);
        Writer::start(folder.path(), Limits { age: Duration::ZERO, bytes: 1 })
            .unwrap()
            .finish()
            .unwrap();
        assert_eq!(list(folder.path()).unwrap().len(), 10);
    }

    #[test]
    fn a_folder_has_one_writer_and_is_made_again_if_it_is_deleted() {
        let (parent, limits) =
            (tempfile::tempdir().unwrap(), Limits { age: Duration::MAX, bytes: u64::MAX });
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
