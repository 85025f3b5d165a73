//! Writes `watch`'s recordings on a thread of its own, so that a slow disk cannot delay the capture.
//!
//! The capture thread encodes each recording and queues it. The writer's thread takes recordings
//! from that bounded queue, and retries while the disk is full or failing. In between, it rolls the
//! history up, within a small share of one CPU.

use std::{
    collections::VecDeque,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;

use super::{
    folder::{Folder, NoRoom},
    name::{Kind, Name},
    retention::Limits,
    roll_up::RollUp,
};
use crate::model::{Profile, file};

/// The most bytes of recordings that wait in memory to be written. Beyond this, the oldest are
/// dropped.
const BACKLOG_BYTES: usize = 8 << 20;
/// How long to wait before trying the failed write of a recording again.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How long `watch` waits at exit for the remaining recordings to be written.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

/// The share of one CPU that rolling the history up may use, while it has work left.
const ROLL_UP_SHARE: f64 = 0.002;
/// How long to wait before trying a failed roll-up again.
const ROLL_UP_RETRY_INTERVAL: Duration = Duration::from_secs(600);

/// The state of the writing of `watch`'s recordings to disk, for metrics and `/healthz`.
#[derive(Clone, Default)]
pub struct Status {
    /// Why the last write of a recording failed, if it did.
    pub error: Option<String>,
    /// The number of recordings that are waiting in memory.
    pub waiting: usize,
    /// The number of recordings that were given up without being written.
    pub dropped: u64,
    /// The total size of the recordings on disk.
    pub bytes: u64,
}

#[derive(Default)]
struct Shared {
    backlog: VecDeque<(Name, Arc<[u8]>)>,
    /// The latest part of the recording in progress, if it has not been written yet.
    part: Option<(Name, Vec<u8>)>,
    status: Status,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Writer {
    folder: PathBuf,
    /// The free space that is left on the folder's file system, in words.
    pub reserve: String,
    shared: Arc<Mutex<Shared>>,
    wake: SyncSender<()>,
    /// A channel that carries nothing, and disconnects when the writer's thread ends.
    ended: Receiver<()>,
}

impl Writer {
    /// Starts the thread that writes recordings. Fails if another `watch` has locked the folder, or
    /// if the folder is not writable for a reason other than lack of space.
    pub fn start(path: &Path, limits: Limits) -> Result<Self> {
        let (reserve, mut folder) = Folder::open(path, limits)
            .and_then(|folder| Ok((folder.reserve()?, folder)))
            .with_context(|| format!("cannot keep the history in {}", path.display()))?;
        let (shared, (wake, woken), (ending, ended)) =
            (Arc::<Mutex<Shared>>::default(), mpsc::sync_channel(1), mpsc::channel());
        let thread_shared = Arc::clone(&shared);
        let work = move || {
            crate::machine::priority::lower();
            let _ending: mpsc::Sender<()> = ending;
            flush(&mut folder, &thread_shared);
            let mut pacer =
                Pacer { roll_up: RollUp::default(), has_work: false, resume_at: Instant::now() };
            while woken.recv_timeout(RETRY_INTERVAL) != Err(RecvTimeoutError::Disconnected) {
                pacer.has_work |= flush(&mut folder, &thread_shared);
                pacer.run(&mut folder);
            }
            flush(&mut folder, &thread_shared);
            // Unlock the folder of recordings explicitly, so that the lock is free before `ended`
            // disconnects, even if a child process has a copy of the descriptor.
            folder.unlock();
        };
        thread::Builder::new()
            .name("history".to_owned())
            .spawn(work)
            .context("cannot start the thread that writes the history")?;
        Ok(Self { folder: path.to_owned(), reserve, shared, wake, ended })
    }

    /// Queues a recording to be written, and returns the path that its file will have.
    pub fn save(&self, profile: &Profile, kind: Kind) -> PathBuf {
        let name = Name::of(profile, kind);
        let saved = file::save_for_history(profile, false)
            .inspect_err(|error| log::error!("cannot save {name}: {error:#}"));
        let mut shared = lock(&self.shared);
        let Shared { backlog, status, .. } = &mut *shared;
        status.dropped += u64::from(saved.is_err());
        backlog.extend(saved.ok().map(|bytes| (name, bytes.into())));
        let mut lost = Vec::new();
        while backlog.len() > 1
            && backlog.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > BACKLOG_BYTES
        {
            lost.extend(backlog.pop_front());
            status.dropped += 1;
        }
        drop(shared);
        lost.iter().for_each(|(name, _)| {
            log::warn!("too many recordings wait to be written; {name} is lost")
        });
        let _ = self.wake.try_send(());
        self.folder.join(name.to_string())
    }

    /// Queues a part of the recording in progress. If it cannot be written, it is dropped in silence, since the
    /// recording itself follows.
    pub fn save_part(&self, part: &Profile) {
        let bytes = file::save_for_history(part, true).ok();
        lock(&self.shared).part = bytes.map(|bytes| (Name::of(part, Kind::Part), bytes));
        let _ = self.wake.try_send(());
    }

    pub fn status(&self) -> Status {
        let shared = lock(&self.shared);
        Status { waiting: shared.backlog.len(), ..shared.status.clone() }
    }

    /// Waits for the queued recordings to be written. Fails if any is still waiting after the
    /// timeout, or if the last one was dropped.
    pub fn finish(self) -> Result<()> {
        drop(self.wake);
        let _ = self.ended.recv_timeout(SHUTDOWN_TIMEOUT);
        let Shared { backlog, status, .. } = &*lock(&self.shared);
        let cause = status.error.as_deref().unwrap_or("the disk is not responding");
        ensure!(
            backlog.is_empty() && status.error.is_none(),
            "the last {} of the history's recordings could not be written: {cause}",
            backlog.len().max(1)
        );
        Ok(())
    }
}

/// Writes the waiting recordings in order, and stops at the first failure that a retry could fix. Returns whether
/// any was written.
fn flush(folder: &mut Folder, shared: &Mutex<Shared>) -> bool {
    let (part, waiting) = {
        let mut shared = lock(shared);
        (shared.part.take(), shared.backlog.clone())
    };
    if let Some(Err(error)) = part.map(|(name, bytes)| folder.write_part(name, &bytes)) {
        log::debug!("cannot write a part of the recording in progress: {error:#}");
    }
    let mut has_written = false;
    // Delete old recordings only when there is a new one to write, so that a `watch` that fails to
    // start deletes nothing.
    if !waiting.is_empty() {
        folder.prune(None);
    }
    let remove = |name: Name| lock(shared).backlog.retain(|(waiting, _)| *waiting != name);
    let give_up = |name: Name, cause: &str| {
        log::warn!("{cause}; {name} is lost");
        lock(shared).status.dropped += 1;
        remove(name);
    };
    // The recordings for which there is no room. They must not hold up a later one that is small
    // enough, and are given up if there is one, as the oldest are when the disk is full.
    let (mut unfit, mut smallest_unfit) = (Vec::new(), usize::MAX);
    for (name, bytes) in waiting {
        if bytes.len() >= smallest_unfit {
            unfit.push(name);
            continue;
        }
        let Err(error) = folder.write(name, &bytes) else {
            has_written = true;
            remove(name);
            unfit
                .drain(..)
                .for_each(|name| give_up(name, "the disk has room only for smaller recordings"));
            if lock(shared).status.error.take().is_some() {
                log::info!("The history is being written again");
            }
            continue;
        };
        let message = format!("cannot write to {}: {error:#}", folder.path().display());
        let before = lock(shared).status.error.replace(message.clone());
        // A recording that exceeds `ulimit -f` can never be written, and retrying it would block
        // the others.
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::FileTooLarge) {
            give_up(name, &message);
            continue;
        }
        if before.as_ref() != Some(&message) {
            log::warn!("{message}; recordings are kept in memory until they can be written");
        }
        if !error.is::<NoRoom>() {
            break;
        }
        unfit.push(name);
        smallest_unfit = bytes.len();
    }
    lock(shared).status.bytes = folder.bytes();
    has_written
}

/// Paces the roll-up.
struct Pacer {
    roll_up: RollUp,
    /// Whether a recording has been written since the roll-up last found nothing to do.
    has_work: bool,
    resume_at: Instant,
}

impl Pacer {
    fn run(&mut self, folder: &mut Folder) {
        if !self.has_work || Instant::now() < self.resume_at {
            return;
        }
        let cpu_time =
            || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
        let (before, outcome) = (cpu_time(), self.roll_up.step(folder, SystemTime::now()));
        let mut pause = cpu_time().saturating_sub(before).div_f64(ROLL_UP_SHARE);
        match outcome {
            Ok(has_worked) => self.has_work = has_worked,
            Err(error) => {
                log::warn!("cannot roll the history up, and will try again: {error:#}");
                pause = pause.max(ROLL_UP_RETRY_INTERVAL);
            }
        }
        self.resume_at = Instant::now() + pause;
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, time::SystemTime};

    use super::*;
    use crate::watch::history::{Reserve, list};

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
        Limits { age, keeps_existing: false, bytes, reserve: Reserve::Bytes(0) }
    }

    /// Saves a recording for each of the last ten minutes, and returns how many survive the limits.
    fn kept(folder: &Path, limits: Limits) -> usize {
        let writer = Writer::start(folder, limits).unwrap();
        let paths: Vec<_> =
            (1..=10).rev().map(|ago| writer.save(&minute(ago), Kind::Period)).collect();
        writer.finish().unwrap();
        assert!(paths.iter().map(|path| path.exists()).is_sorted() && paths[9].exists());
        list(folder).unwrap().len()
    }

    #[test]
    fn the_oldest_recordings_are_deleted_first_and_other_files_never_are() {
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
    fn existing_recordings_can_be_exempt_from_the_age_limit_but_not_from_the_size_limit() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(kept(folder.path(), limits(Duration::MAX, u64::MAX)), 10);
        let existing = list(folder.path()).unwrap();
        let size = fs::metadata(folder.path().join(existing[0].to_string())).unwrap().len();
        let restart = |bytes| {
            let limits = Limits { keeps_existing: true, ..limits(Duration::from_secs(30), bytes) };
            let writer = Writer::start(folder.path(), limits).unwrap();
            let [expired, new] = [20, 0].map(|ago| writer.save(&minute(ago), Kind::Period));
            writer.finish().unwrap();
            assert!(!expired.exists());
            fs::remove_file(new).unwrap();
            list(folder.path()).unwrap()
        };
        assert_eq!(restart(u64::MAX), existing);
        assert_eq!(restart(size * 9 / 2), existing[7..]);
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
