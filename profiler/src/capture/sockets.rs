//! Makes the passes in which the probes find the targets' TCP sockets and read their counters.
//!
//! A thread makes them while the capture is open. It slows down where there are so many sockets or open files that
//! the passes would take more than their share of a CPU.

use std::{
    io::{self, Read},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use profiler_common::tcp::{KEYS_PER_PAGE, Keys, PAGES_PER_RUN, pass};

use super::{
    clock::thread_cpu_ns, control::ControlBlock, iterators::Attached, probes::Probes, shared::Words,
};
use crate::machine::priority;

/// The names of the programs that search all open files, and that read the sockets that have been found.
pub const FINDER: &str = "find_socket";
pub const READER: &str = "read_sockets";

/// The least time between two looks for writes that are held back. It is under the 40 ms for which Linux delays an
/// acknowledgement, so that no write which waits for one is missed.
const GLANCE_PERIOD: Duration = Duration::from_millis(25);
/// One in this many of those looks also reads the sockets' counters.
const GLANCES_PER_READ: u64 = 8;
/// The least time between two searches of all open files.
const SEARCH_PERIOD: Duration = Duration::from_secs(1);
/// The looks, and the searches, each rest for at least this many times the CPU time that they take.
const REST: u32 = 200;

struct Passes {
    finder: Attached,
    reader: Attached,
    keys: Words,
    control: ControlBlock,
    last_read: Instant,
    /// How many searches of all open files there have been, when the last one ended, and its CPU time.
    searches: u64,
    last_search: (Instant, Duration),
    /// Why a pass has failed, if one has since the last flush.
    failure: Option<io::Error>,
}

impl Passes {
    /// Searches all open files, unless the last search was less than `least_gap` ago or has not been rested for.
    fn search_if_due(&mut self, least_gap: Duration) -> io::Result<()> {
        let (ended, cost) = self.last_search;
        if ended.elapsed() < least_gap.max(cost * REST) { Ok(()) } else { self.search() }
    }

    fn search(&mut self) -> io::Result<()> {
        self.searches += 1;
        self.control.set_socket_search(self.searches);
        let before_ns = thread_cpu_ns();
        self.finder.run()?;
        self.last_search = (Instant::now(), Duration::from_nanos(thread_cpu_ns() - before_ns));
        Ok(())
    }

    fn read(&mut self, purpose: u64) -> io::Result<()> {
        let step = std::mem::replace(&mut self.last_read, Instant::now()).elapsed();
        self.control.set_socket_pass(purpose, step.min(SEARCH_PERIOD).as_nanos() as u64);
        for page in (0..self.keys.all().len() / KEYS_PER_PAGE).step_by(PAGES_PER_RUN as usize) {
            self.control.set_socket_page(page as u64);
            self.reader.open()?.read_exact(&mut [0])?;
        }
        Ok(())
    }
}

pub struct Sockets {
    passes: Arc<Mutex<Passes>>,
    /// The thread that makes the passes, which ends when the sender is dropped.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Sockets {
    /// Returns `None` unless the programs that read sockets are loaded.
    pub fn new(probes: &mut Probes, control: ControlBlock) -> Result<Option<Self>> {
        if probes.descriptor(READER).is_err() {
            return Ok(None);
        }
        let map = probes.take_raw_map("SOCKET_KEYS")?;
        let finder = Attached::new(probes, FINDER)?;
        let reader = Attached::new(probes, READER)?;
        let keys = Words::map(&map, map.info()?.max_entries() as usize * size_of::<Keys>())?;
        let passes = Passes {
            finder,
            reader,
            keys,
            control,
            last_read: Instant::now(),
            searches: 0,
            last_search: (Instant::now(), Duration::ZERO),
            failure: None,
        };
        Ok(Some(Self { passes: Arc::new(passes.into()), thread: None }))
    }

    /// Finds the sockets that exist already, and starts the passes. The capture must be open.
    pub fn start(&mut self) {
        with(&self.passes, |passes| {
            passes.last_read = Instant::now();
            passes.search()
        });
        let (passes, (sender, receiver)) = (Arc::clone(&self.passes), mpsc::channel());
        let make_passes = move || {
            priority::lower();
            let (mut glances, mut usual_cost) = (0, Duration::ZERO);
            while receiver.recv_timeout(GLANCE_PERIOD.max(usual_cost * REST))
                == Err(RecvTimeoutError::Timeout)
            {
                with(&passes, |passes| passes.search_if_due(SEARCH_PERIOD));
                glances += 1;
                let purpose =
                    if glances % GLANCES_PER_READ == 0 { pass::READ } else { pass::GLANCE };
                usual_cost = (usual_cost * 15 + with(&passes, |passes| passes.read(purpose))) / 16;
            }
        };
        match thread::Builder::new().name("sockets".into()).spawn(make_passes) {
            Ok(thread) => self.thread = Some((sender, thread)),
            Err(error) => lock(&self.passes).failure = Some(error),
        }
    }

    /// Has the probes report all that the sockets have done so far, and returns a note if any pass has failed. With
    /// `must_search`, the processes of new connections are looked for whatever that costs.
    pub fn flush(&self, must_search: bool) -> Option<String> {
        with(&self.passes, |passes| match must_search {
            true => passes.search(),
            false => passes.search_if_due(Duration::ZERO),
        });
        with(&self.passes, |passes| passes.read(pass::READ_ALL));
        let error = lock(&self.passes).failure.take()?;
        Some(format!(
            "TCP connections can be incomplete, because the sockets could not be read: {error}"
        ))
    }

    /// Forgets the sockets of an earlier tracing window. The probes must be detached.
    pub fn clear(&self) {
        lock(&self.passes).keys.clear();
    }

    pub fn stop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn lock(passes: &Mutex<Passes>) -> MutexGuard<'_, Passes> {
    passes.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes passes while no other thread does, and returns the CPU time that they took. A failure is kept for the
/// next flush, so that it never ends a capture of other things.
fn with(passes: &Mutex<Passes>, make: impl FnOnce(&mut Passes) -> io::Result<()>) -> Duration {
    let (mut passes, before_ns) = (lock(passes), thread_cpu_ns());
    if let Err(error) = make(&mut passes) {
        passes.failure = Some(error);
    }
    Duration::from_nanos(thread_cpu_ns() - before_ns)
}
