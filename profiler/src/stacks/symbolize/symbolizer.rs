//! Builds a stack of named frames from each unwound sample, and sums the samples with equal stacks.
//!
//! The sums are collected once per reporting interval or tracing window, together with advice for
//! the files whose frames had no names.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    mem,
    path::PathBuf,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use profiler_common::stack::UNPLACED;

use super::{
    budget::Budget, debuginfod::Debuginfod, kernel::KernelSymbols, kernel_activity,
    perf_map::PerfMaps, remedies, symbols::Symbols,
};
use crate::{
    model::{Activity, Frame, GroupId, Names, Origin, Stacks, Weight},
    stacks::{
        binary::Binary,
        sample::{Location, Sample},
    },
};

/// How many of the binaries with the most unsymbolized frames get advice in the report on how to get symbols.
const MAX_REMEDIES: usize = 3;
/// The most binaries whose unsymbolized frames are counted, and the most for which the advice on
/// getting symbols is cached.
const MAX_UNNAMED_FILES: usize = 1000;

/// The names of the synthetic stack frames that show the context in which a sample was taken.
pub struct Labels {
    /// The interrupt that was being handled, shown as a frame before the interrupt's kernel frames.
    pub interrupt: Option<String>,
    /// The unit of work that was running, such as an SQL query, shown as a frame before the user frames.
    pub work: Option<String>,
    /// The wait event that the application, such as PostgreSQL, reported. It is shown as a frame
    /// between the user and kernel frames.
    pub wait: Option<String>,
}

/// The symbolized samples of one reporting interval or tracing window.
#[derive(Default)]
pub struct Symbolized {
    pub stacks: Stacks,
    /// The display names of the processes or other groups that the stacks belong to.
    pub owners: BTreeMap<GroupId, Names>,
    /// For each process or other group of threads, the time that the kernel spent working on its
    /// way back to user mode. The probes count this as user time, and only stack samples reveal it.
    pub returning_ns: BTreeMap<GroupId, u64>,
}

/// A binary in which some sampled frames could not be symbolized.
struct UnnamedFile {
    path: PathBuf,
    frames: u64,
    /// The advice for the user, if the file's symbols could not be loaded. It is `None` if the file
    /// just lacks symbols.
    known_remedy: Option<&'static str>,
}

/// Turns unwound samples into stacks of names.
pub struct Symbolizer {
    kernel: KernelSymbols,
    /// The symbols of each binary, keyed by the memory address of its `Binary`. The weak pointer keeps
    /// that address from being reused for another binary.
    binaries: HashMap<usize, (Weak<Binary>, Symbols)>,
    budget: Budget,
    perf_maps: PerfMaps,
    debuginfod: Debuginfod,
    /// The binaries that have had unsymbolized frames since the results were last taken, by file name.
    unnamed: HashMap<String, UnnamedFile>,
    /// A cache of the advice on how to get each binary's symbols, because finding the package that
    /// a file belongs to is slow.
    remedies: HashMap<PathBuf, String>,
    results: Symbolized,
}

impl Symbolizer {
    pub fn new() -> Self {
        Self {
            kernel: KernelSymbols::new(),
            binaries: HashMap::default(),
            budget: Budget::default(),
            perf_maps: PerfMaps::new(),
            debuginfod: Debuginfod::from_environment(),
            unnamed: HashMap::default(),
            remedies: HashMap::default(),
            results: Symbolized::default(),
        }
    }

    /// Symbolizes a sample, and adds its time to the stacks of `owner`, a process or other group of threads.
    pub fn add(
        &mut self,
        (owner, names): (GroupId, Names),
        mut labels: Labels,
        mut sample: Sample,
    ) {
        // Between the tracing windows of `watch`, the probes do not track what each thread is
        // doing, so that is inferred from the sample's kernel stack.
        if sample.subject == UNPLACED {
            let mut frames = Vec::new();
            self.kernel.append_frames(&sample.kernel, false, &mut frames);
            (sample.times_ns[0].0, labels.interrupt) = kernel_activity::classify(&frames);
            if labels.interrupt.is_some() {
                (sample.user, labels.work, labels.wait) = (None, None, None);
            }
        }
        let mut frames: Vec<_> = labels.work.iter().map(|work| Frame::label(work)).collect();
        if let Some(chain) = &sample.user {
            frames.extend((!chain.is_complete).then(|| Frame::label(Frame::TRUNCATED)));
            for location in chain.locations.iter().rev() {
                self.append_user_frames(location, sample.identity.pid, &mut frames);
            }
        }
        frames.extend(labels.wait.iter().map(|wait| Frame::label(wait)));
        let mut times_ns = sample.times_ns;
        let (is_wait, user_frames) = (times_ns[0].0 == Activity::Blocked, frames.len());
        match &labels.interrupt {
            Some(name) => self.kernel.append_interrupt_frames(name, &sample.kernel, &mut frames),
            None => self.kernel.append_frames(&sample.kernel, is_wait, &mut frames),
        }
        // A sample that has kernel frames while the probes count its thread as in user mode was
        // taken on the way into or out of the kernel. Unless it shows real work it is dropped,
        // because the cost of kernel entry is estimated separately and must not count twice.
        if times_ns[0].0 == Activity::User && !sample.kernel.is_empty() {
            if !kernel_activity::is_work_on_return(&frames[user_frames..]) {
                return;
            }
            times_ns[0].0 = Activity::KernelOther;
            *self.results.returning_ns.entry(owner.clone()).or_default() += times_ns[0].1;
        }
        for (activity, ns) in times_ns.into_iter().filter(|time| time.1 != 0) {
            self.results.stacks.add_stack(&owner, activity, &frames, Weight { ns, samples: 1 });
        }
        self.results.owners.insert(owner, names);
        if self.results.stacks.is_crowded() {
            let Symbolized { stacks, owners, .. } = &mut self.results;
            let sums = stacks.sum_by_name(|id| owners.get(id));
            owners.retain(|id, _| !matches!(id, GroupId::Process(_)));
            owners.extend(sums);
        }
    }

    /// Returns the stacks that have been added since the previous call, with advice on how to get
    /// symbols for their unnamed frames.
    pub fn take(&mut self) -> Symbolized {
        self.evict_idle_symbols();
        let mut results = mem::take(&mut self.results);
        results.stacks.remedies = self.take_remedies();
        results
    }

    /// Appends the frames at one location in the process `pid`. Inlining can make them more than one.
    fn append_user_frames(&mut self, location: &Location, pid: u32, frames: &mut Vec<Frame>) {
        let user = |name: &str| Frame::new(name, Origin::User);
        match location {
            Location::File(binary, address) => self.append_binary_frames(binary, *address, frames),
            Location::Signal => frames.push(Frame::label("[signal]")),
            Location::Unreadable(name) => frames.push(user(&format!("{name}+?"))),
            Location::Anonymous(address) => {
                frames.push(user(self.perf_maps.name(pid, *address).unwrap_or("[anonymous code]")));
            }
        }
    }

    /// Appends the frames at an address in a binary, whose symbols are loaded on first use.
    fn append_binary_frames(
        &mut self,
        binary: &Arc<Binary>,
        address: u64,
        frames: &mut Vec<Frame>,
    ) {
        let key = Arc::as_ptr(binary) as usize;
        // Before more symbols are loaded, those of binaries that have been closed are freed.
        if !self.binaries.contains_key(&key) {
            self.binaries.retain(|_, (binary, _)| binary.strong_count() != 0);
        }
        let open =
            || (Arc::downgrade(binary), Symbols::open(binary, &mut self.debuginfod, &self.budget));
        let (_, symbols) = self.binaries.entry(key).or_insert_with(open);
        let (found, is_named) = symbols.frames(binary, address);
        frames.extend_from_slice(found);
        // The vDSO, whose `tid` is zero, gets no advice on installing symbols for its unnamed frames.
        if is_named || binary.tid == 0 {
            return;
        }
        if let Some(file) = self.unnamed.get_mut(&binary.name) {
            file.frames += 1;
        } else if self.unnamed.len() < MAX_UNNAMED_FILES {
            let known_remedy = symbols.known_remedy(binary);
            let file = UnnamedFile { path: binary.path.clone(), frames: 1, known_remedy };
            self.unnamed.insert(binary.name.clone(), file);
        }
    }

    /// Frees the symbols of binaries that were not sampled lately, if a sampled binary's symbols did not fit
    /// in memory. That binary's partial symbols are dropped too, so that its next sample loads them again.
    fn evict_idle_symbols(&mut self) {
        let all = || self.binaries.values().map(|(_, symbols)| symbols);
        if all().any(|it| it.lacks_room && it.is_in_use) && all().any(|it| !it.is_in_use) {
            self.binaries.retain(|_, (_, symbols)| symbols.is_in_use && !symbols.lacks_room);
        }
        self.binaries.values_mut().for_each(|(_, symbols)| symbols.is_in_use = false);
    }

    /// Returns advice on getting symbols for each of the binaries with the most unnamed frames, and for the
    /// kernel if its addresses are hidden. The counts of unnamed frames start again from zero.
    fn take_remedies(&mut self) -> BTreeMap<String, String> {
        let mut files: Vec<_> = self.unnamed.drain().collect();
        files.sort_by_key(|(name, file)| (Reverse(file.frames), name.clone()));
        if self.remedies.len() > MAX_UNNAMED_FILES {
            self.remedies.clear();
        }
        let mut by_name = BTreeMap::new();
        for (name, UnnamedFile { path, known_remedy, .. }) in files.into_iter().take(MAX_REMEDIES) {
            let remedy = match known_remedy {
                Some(remedy) => remedy,
                None => {
                    self.remedies.entry(path).or_insert_with_key(|path| remedies::for_file(path))
                }
            };
            by_name.insert(name, remedy.to_owned());
        }
        if self.kernel.is_hidden() {
            by_name.insert("the kernel".to_owned(), remedies::KERNEL.to_owned());
        }
        by_name
    }
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, File},
        path::Path,
    };

    use object::{Object, ObjectSection, ObjectSymbol, ReadCache};

    use super::*;
    use crate::stacks::{binaries::Binaries, binary::MappedFile};

    /// Returns a code location in a newly opened binary. Two calls never share a binary, even for
    /// the same path.
    fn location(path: &Path, address: u64) -> Location {
        let pid = std::process::id();
        let mapped = MappedFile::at_path(path, pid).unwrap();
        Location::File(Binaries::new().get(&mapped, pid, [0, 0]).unwrap(), address)
    }

    fn is_named_main(symbolizer: &mut Symbolizer, location: &Location) -> bool {
        let mut frames = Vec::new();
        symbolizer.append_user_frames(location, 0, &mut frames);
        frames == [Frame::new("main", Origin::User)]
    }

    fn advice(symbolizer: &mut Symbolizer, file: &str) -> Option<String> {
        symbolizer.take().stacks.remedies.remove(file)
    }

    #[test]
    fn a_busy_program_gets_the_room_of_an_idle_one_but_not_of_a_busy_one() {
        let path = Path::new("/proc/self/exe");
        let data = ReadCache::new(File::open(path).unwrap());
        let elf = object::File::parse(&data).unwrap();
        let size = |name| elf.section_by_name(name).unwrap().size();
        let room_for_one = Budget::new((size(".symtab") + size(".strtab")) * 3 / 2);
        let mut symbolizer = Symbolizer { budget: room_for_one, ..Symbolizer::new() };
        let main = elf.symbol_by_name("main").unwrap().address();
        let (first, second) = (location(path, main), location(path, main));

        for _ in 0..2 {
            assert!(
                is_named_main(&mut symbolizer, &first) && !is_named_main(&mut symbolizer, &second)
            );
            assert_eq!(advice(&mut symbolizer, "exe").as_deref(), Some(remedies::NO_ROOM));
        }
        // The first program is not sampled for one interval, so its symbols are dropped to make
        // room for the second.
        assert!(!is_named_main(&mut symbolizer, &second));
        symbolizer.take();
        assert!(is_named_main(&mut symbolizer, &second));
        assert_eq!(advice(&mut symbolizer, "exe"), None);
    }

    #[test]
    fn the_advice_for_an_overwritten_program_is_to_capture_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("program");
        // The test file is deliberately not a real program, since a real one could get symbols from
        // a debug file that this machine has.
        fs::write(&path, "old").unwrap();
        let before = location(&path, 0x2000);
        fs::write(&path, "newer").unwrap();

        let mut symbolizer = Symbolizer::new();
        symbolizer.append_user_frames(&before, 0, &mut Vec::new());
        assert_eq!(advice(&mut symbolizer, "program").as_deref(), Some(remedies::OVERWRITTEN));
    }
}
