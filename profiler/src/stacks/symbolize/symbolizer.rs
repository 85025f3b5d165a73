//! Builds a stack of named frames from each unwound sample, and sums the samples with equal stacks.
//!
//! The sums are collected once per reporting interval or tracing window, together with advice for
//! the files whose frames had no names.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    mem,
    path::PathBuf,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use profiler_common::stack::UNPLACED;

use super::{
    debuginfod::Debuginfod,
    kernel::{KernelSymbols, append_interrupt_frames},
    kernel_activity,
    perf_map::PerfMaps,
    remedies,
    symbols::{Memory, Symbols},
};
use crate::{
    model::{Activity, Frame, GroupId, Names, Origin, Stacks, Weight, samples::Statement},
    stacks::{
        binary::Binary,
        limits::Limits,
        sample::{CodeAddress, Location, Sample},
    },
};

/// How many of the binaries with the most unsymbolized frames get advice in the report on how to get symbols.
const MAX_REMEDIES: usize = 3;
/// The most binaries whose unsymbolized frames are counted, and the most for which the advice on
/// getting symbols is cached.
const MAX_UNNAMED_FILES: usize = 1000;
/// How many times the results are taken between two evictions of idle binaries' symbols. `watch` takes them
/// every second, and opening a large binary's symbols again that often would exceed its budget.
const TAKES_PER_EVICTION: u32 = 30;
/// The most caveats that one set of results has.
const MAX_NOTES: usize = 8;
/// The caveats, each of which follows the name of the code that it is about.
const NO_DWARF: &str = "is named from its symbol table, without inlined functions, because its DWARF does not fit in the profiler's memory limit; a debug file that is not compressed needs far less";
const NO_PERF_MAP: &str = "is partly unnamed, because its perf maps do not fit in the profiler's memory limit; trace fewer processes";
const NO_UNWIND_TABLES: &str = "is unwound by frame pointers only, because an index of its unwind tables does not fit in the profiler's memory limit; link it with --eh-frame-hdr";

/// The names of the synthetic stack frames that show the context in which a sample was taken.
pub struct Labels {
    /// The interrupt that was being handled, shown as a frame before the interrupt's kernel frames.
    pub interrupt: Option<String>,
    /// The unit of work that was running, such as an SQL query, shown as a frame before the user frames.
    pub work: Option<Frame>,
    /// The fingerprint of the running statement, if it has no id. Its frame is the last, so that the stacks of
    /// different statements share all their other frames.
    pub fingerprint: Option<u64>,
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
    /// Caveats on what these stacks lack because of a limit on memory.
    pub notes: BTreeSet<String>,
}

impl Symbolized {
    fn add_note(&mut self, file: &str, lack: &str) {
        if self.notes.len() < MAX_NOTES {
            self.notes.insert(format!("{file} {lack}"));
        }
    }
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
    /// The symbols of each binary, by its id.
    binaries: HashMap<u64, (Weak<Binary>, Symbols)>,
    memory: Memory,
    max_stack_bytes: usize,
    takes_since_eviction: u32,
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
    pub fn new(limits: &Limits) -> Self {
        Self {
            kernel: KernelSymbols::new(),
            binaries: HashMap::default(),
            memory: Memory::new(limits),
            max_stack_bytes: limits.stacks,
            takes_since_eviction: 0,
            perf_maps: PerfMaps::new(limits.perf_maps),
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
        let mut kernel = Vec::new();
        if sample.subject == UNPLACED || labels.interrupt.is_some() {
            self.kernel.append_frames(&sample.kernel, false, &mut kernel);
        }
        // Between the tracing windows of `watch`, the probes do not track what each thread is
        // doing, so that is inferred from the sample's kernel stack.
        if sample.subject == UNPLACED {
            (sample.times_ns[0].0, labels.interrupt) = kernel_activity::classify(&kernel);
            if sample.times_ns[0].0 == Activity::User {
                sample.kernel.clear();
            }
        }
        let is_own_softirq = sample.user.is_some() && kernel_activity::is_own_softirq(&kernel);
        if labels.interrupt.is_some() && !is_own_softirq {
            (sample.user, labels.work, labels.wait, labels.fingerprint) = (None, None, None, None);
        }
        let mut frames: Vec<_> = labels.work.into_iter().collect();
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
            Some(name) => append_interrupt_frames(name, is_own_softirq, kernel, &mut frames),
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
        frames.extend(labels.fingerprint.map(Statement::Fingerprint).map(Frame::of_statement));
        self.results.stacks.max_bytes = Some(self.max_stack_bytes);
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
            Location::File(code) => self.append_binary_frames(code, frames),
            Location::Signal => frames.push(Frame::label("[signal]")),
            Location::Unreadable(name) => frames.push(user(&format!("{name}+?"))),
            Location::Anonymous(address) => {
                let name = self.perf_maps.name(pid, *address);
                if name.is_none() && self.perf_maps.lacks_room(pid) {
                    self.results.add_note("JIT-compiled code", NO_PERF_MAP);
                }
                frames.push(user(name.as_deref().unwrap_or("[anonymous code]")));
            }
        }
    }

    /// Appends the frames at an address in a binary, whose symbols are loaded on first use.
    fn append_binary_frames(&mut self, code: &CodeAddress, frames: &mut Vec<Frame>) {
        let binary = &code.binary;
        // Before more symbols are loaded, those of binaries that have been closed are freed.
        if !self.binaries.contains_key(&binary.id) {
            self.binaries.retain(|_, (binary, _)| binary.strong_count() != 0);
        }
        let open = || {
            (Arc::downgrade(binary), Symbols::open(binary, &mut self.debuginfod, &mut self.memory))
        };
        let (_, symbols) = self.binaries.entry(binary.id).or_insert_with(open);
        let (found, is_named) = symbols.frames(code, &mut self.memory);
        frames.extend_from_slice(&found);
        if symbols.lacks_dwarf {
            self.results.add_note(&binary.name, NO_DWARF);
        }
        if binary.lacks_unwind_tables() {
            self.results.add_note(&binary.name, NO_UNWIND_TABLES);
        }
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
        self.binaries
            .retain(|_, (binary, symbols)| binary.strong_count() != 0 && !symbols.is_stale());
        self.takes_since_eviction = (self.takes_since_eviction + 1) % TAKES_PER_EVICTION;
        if self.takes_since_eviction != 0 {
            return;
        }
        let lacks_room = |symbols: &Symbols| symbols.lacks_table || symbols.lacks_dwarf;
        let all = || self.binaries.values().map(|(_, symbols)| symbols);
        if all().any(|it| lacks_room(it) && it.is_in_use) && all().any(|it| !it.is_in_use) {
            self.binaries.retain(|_, (_, symbols)| symbols.is_in_use && !lacks_room(symbols));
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

    use object::{Object, ObjectSymbol, ReadCache, SymbolKind};

    use super::*;
    use crate::stacks::{binaries::Binaries, binary::MappedFile};

    /// Returns a code location in a newly opened binary. Two calls never share a binary, even for
    /// the same path.
    fn location(path: &Path, address: u64) -> Location {
        let pid = std::process::id();
        let mapped = MappedFile::at_path(path, pid).unwrap();
        let binary = Binaries::new().get(&mapped, pid, [0, 0]).unwrap();
        Location::File(CodeAddress { binary, address, function_start: None })
    }

    fn is_named_main(symbolizer: &mut Symbolizer, location: &Location) -> bool {
        let mut frames = Vec::new();
        symbolizer.append_user_frames(location, 0, &mut frames);
        frames == [Frame::new("main", Origin::User)]
    }

    fn advice(symbolizer: &mut Symbolizer, file: &str) -> Option<String> {
        symbolizer.take().stacks.remedies.remove(file)
    }

    const OWN_PROGRAM: &str = "/proc/self/exe";

    /// Returns the address of `main` in the running test binary, and the number of its functions.
    fn main_and_function_count() -> (u64, usize) {
        let data = ReadCache::new(File::open(OWN_PROGRAM).unwrap());
        let elf = object::File::parse(&data).unwrap();
        let count = elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).count();
        (elf.symbol_by_name("main").unwrap().address(), count)
    }

    #[test]
    fn a_busy_program_gets_the_room_of_an_idle_one_but_not_of_a_busy_one() {
        let (main, functions) = main_and_function_count();
        let room_for_one = Limits { symbol_tables: 12 * functions, dwarf: 0, ..Limits::CONTINUOUS };
        let mut symbolizer = Symbolizer::new(&room_for_one);
        let [first, second] = [(); 2].map(|()| location(OWN_PROGRAM.as_ref(), main));

        for _ in 0..TAKES_PER_EVICTION {
            assert!(
                is_named_main(&mut symbolizer, &first) && !is_named_main(&mut symbolizer, &second)
            );
            assert_eq!(advice(&mut symbolizer, "exe").as_deref(), Some(remedies::NO_ROOM));
        }
        // The first program is not sampled for a while, so its symbols are dropped to make room for the second.
        for _ in 0..TAKES_PER_EVICTION {
            assert!(!is_named_main(&mut symbolizer, &second));
            symbolizer.take();
        }
        assert!(is_named_main(&mut symbolizer, &second));
        assert_eq!(advice(&mut symbolizer, "exe"), None);
    }

    #[test]
    fn a_program_whose_dwarf_does_not_fit_keeps_its_names_and_gets_a_caveat() {
        let main = location(OWN_PROGRAM.as_ref(), main_and_function_count().0);
        for (dwarf, notes) in
            [(1000, vec![format!("exe {NO_DWARF}")]), (Limits::CONTINUOUS.dwarf, vec![])]
        {
            let mut symbolizer = Symbolizer::new(&Limits { dwarf, ..Limits::CONTINUOUS });
            assert!(is_named_main(&mut symbolizer, &main));
            assert_eq!(Vec::from_iter(symbolizer.take().notes), notes);
        }
    }

    #[test]
    fn the_advice_for_an_overwritten_program_is_to_capture_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("program");
        fs::copy("/bin/true", &path).unwrap();
        let before = location(&path, 0);
        fs::write(&path, "newer").unwrap();

        let mut symbolizer = Symbolizer::new(&Limits::CONTINUOUS);
        symbolizer.append_user_frames(&before, 0, &mut Vec::new());
        assert_eq!(advice(&mut symbolizer, "program").as_deref(), Some(remedies::OVERWRITTEN));
    }
}
