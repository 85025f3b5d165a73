//! Names the frames of samples, and sums them.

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
    Sample,
    binaries::Binary,
    cures,
    debuginfod::Servers,
    kernel::{self, Kernel},
    perf_map::PerfMaps,
    symbol_file::Budget,
    symbols::Symbols,
    unwind::Site,
};
use crate::model::{Activity, Frame, GroupId, Names, Origin, Stacks, Weight};

/// How many files with unnamed frames get advice, and how many are counted to choose them.
const CURES: usize = 3;
const MAX_UNNAMED_FILES: usize = 1000;

/// The frames for what a sample was taken in.
pub struct Labels {
    pub interrupt: Option<String>,
    pub query: Option<String>,
    pub wait: Option<String>,
}

pub struct Symbolized {
    pub stacks: Stacks,
    pub owners: BTreeMap<GroupId, Names>,
    /// The time that the kernel worked on its way back to user mode.
    pub returning_ns: BTreeMap<GroupId, u64>,
}

struct Unnamed {
    path: PathBuf,
    frames: u64,
    obstacle: Option<&'static str>,
}

pub struct Symbolizer {
    kernel: Kernel,
    /// By the address of each binary, which its weak pointer keeps from being used again.
    files: HashMap<usize, (Weak<Binary>, Symbols)>,
    budget: Budget,
    perf_maps: PerfMaps,
    servers: Servers,
    /// By the name of each file that has frames with no name.
    unnamed: HashMap<String, Unnamed>,
    cures: HashMap<PathBuf, String>,
    stacks: Stacks,
    owners: BTreeMap<GroupId, Names>,
    returning_ns: BTreeMap<GroupId, u64>,
}

impl Symbolizer {
    pub fn new() -> Self {
        Self {
            kernel: Kernel::new(),
            files: HashMap::default(),
            budget: Budget::default(),
            perf_maps: PerfMaps::new(),
            servers: Servers::from_environment(),
            unnamed: HashMap::default(),
            cures: HashMap::default(),
            stacks: Stacks::default(),
            owners: BTreeMap::new(),
            returning_ns: BTreeMap::new(),
        }
    }

    pub fn add(
        &mut self,
        (owner, names): (GroupId, Names),
        mut labels: Labels,
        mut sample: Sample,
    ) {
        if sample.subject == UNPLACED {
            let mut frames = Vec::new();
            self.kernel.name(&sample.kernel, false, &mut frames);
            (sample.times_ns[0].0, labels.interrupt) = kernel::place(&frames);
            if labels.interrupt.is_some() {
                (sample.user, labels.query, labels.wait) = (None, None, None);
            }
        }
        let mut frames: Vec<_> = labels.query.iter().map(|query| Frame::label(query)).collect();
        if let Some(walk) = &sample.user {
            frames.extend((!walk.is_complete).then(|| Frame::label(Frame::TRUNCATED)));
            for site in walk.sites.iter().rev() {
                self.name(site, sample.identity.pid, &mut frames);
            }
        }
        frames.extend(labels.wait.iter().map(|wait| Frame::label(wait)));
        let mut times_ns = sample.times_ns;
        let (is_wait, user_frames) = (times_ns[0].0 == Activity::Blocked, frames.len());
        match &labels.interrupt {
            Some(name) => self.kernel.name_interrupt(name, &sample.kernel, &mut frames),
            None => self.kernel.name(&sample.kernel, is_wait, &mut frames),
        }
        if times_ns[0].0 == Activity::User && !sample.kernel.is_empty() {
            if !kernel::is_work_on_return(&frames[user_frames..]) {
                return;
            }
            times_ns[0].0 = Activity::KernelOther;
            *self.returning_ns.entry(owner.clone()).or_default() += times_ns[0].1;
        }
        for (activity, ns) in times_ns.into_iter().filter(|time| time.1 != 0) {
            self.stacks.add_stack(&owner, activity, &frames, Weight { ns, samples: 1 });
        }
        self.owners.insert(owner, names);
    }

    fn name(&mut self, site: &Site, pid: u32, frames: &mut Vec<Frame>) {
        let user = |name: &str| Frame::new(name, Origin::User);
        let (binary, address) = match site {
            Site::File(binary, address) => (binary, *address),
            Site::Signal => return frames.push(Frame::label("[signal]")),
            Site::Unreadable(name) => return frames.push(user(&format!("{name}+?"))),
            Site::Anonymous(address) => {
                return frames
                    .push(user(self.perf_maps.name(pid, *address).unwrap_or("[anonymous code]")));
            }
        };
        let key = Arc::as_ptr(binary) as usize;
        if !self.files.contains_key(&key) {
            self.files.retain(|_, (binary, _)| binary.strong_count() != 0);
        }
        let open =
            || (Arc::downgrade(binary), Symbols::open(binary, &mut self.servers, &self.budget));
        let (_, symbols) = self.files.entry(key).or_insert_with(open);
        let (named, is_named) = symbols.frames(binary, address);
        frames.extend_from_slice(named);
        if is_named || binary.tid == 0 {
        } else if let Some(unnamed) = self.unnamed.get_mut(&binary.name) {
            unnamed.frames += 1;
        } else if self.unnamed.len() < MAX_UNNAMED_FILES {
            let unnamed = Unnamed {
                path: binary.path.clone(),
                frames: 1,
                obstacle: symbols.obstacle(binary),
            };
            self.unnamed.insert(binary.name.clone(), unnamed);
        }
    }

    /// Gives the room of files that are no longer in use to those that found none.
    fn reclaim_room(&mut self) {
        let all = || self.files.values().map(|(_, symbols)| symbols);
        if all().any(|it| it.lacks_room && it.is_in_use) && all().any(|it| !it.is_in_use) {
            self.files.retain(|_, (_, symbols)| symbols.is_in_use && !symbols.lacks_room);
        }
        self.files.values_mut().for_each(|(_, symbols)| symbols.is_in_use = false);
    }

    /// What has been added since the last time.
    pub fn take(&mut self) -> Symbolized {
        self.reclaim_room();
        let mut files: Vec<_> = self.unnamed.drain().collect();
        files.sort_by_key(|(name, unnamed)| (Reverse(unnamed.frames), name.clone()));
        if self.cures.len() > MAX_UNNAMED_FILES {
            self.cures.clear();
        }
        for (name, Unnamed { path, obstacle, .. }) in files.into_iter().take(CURES) {
            let cure = match obstacle {
                Some(obstacle) => obstacle,
                None => self.cures.entry(path).or_insert_with_key(|path| cures::for_file(path)),
            };
            self.stacks.cures.insert(name, cure.to_owned());
        }
        if self.kernel.is_hidden() {
            self.stacks.cures.insert("the kernel".to_owned(), cures::KERNEL.to_owned());
        }
        Symbolized {
            stacks: mem::take(&mut self.stacks),
            owners: mem::take(&mut self.owners),
            returning_ns: mem::take(&mut self.returning_ns),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, File},
        path::Path,
    };

    use object::{Object, ObjectSection, ObjectSymbol, ReadCache};

    use super::{super::binaries::Binaries, *};

    /// Each call gives a program of its own, even for the same path.
    fn site(path: &Path, address: u64) -> Site {
        let pid = std::process::id();
        let mapped = Binaries::locate(path, pid).unwrap();
        Site::File(Binaries::new().get(&mapped, pid, [0, 0]).unwrap(), address)
    }

    fn is_named_main(symbolizer: &mut Symbolizer, site: &Site) -> bool {
        let mut frames = Vec::new();
        symbolizer.name(site, 0, &mut frames);
        frames == [Frame::new("main", Origin::User)]
    }

    fn advice(symbolizer: &mut Symbolizer, file: &str) -> Option<String> {
        symbolizer.take().stacks.cures.remove(file)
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
        let (first, second) = (site(path, main), site(path, main));

        for _ in 0..2 {
            assert!(
                is_named_main(&mut symbolizer, &first) && !is_named_main(&mut symbolizer, &second)
            );
            assert_eq!(advice(&mut symbolizer, "exe").as_deref(), Some(cures::NO_ROOM));
        }
        // The first program is idle for one interval.
        assert!(!is_named_main(&mut symbolizer, &second));
        symbolizer.take();
        assert!(is_named_main(&mut symbolizer, &second));
        assert_eq!(advice(&mut symbolizer, "exe"), None);
    }

    #[test]
    fn the_advice_for_an_overwritten_program_is_to_capture_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("program");
        // A real program could get its names from a debug file that this machine happens to have.
        fs::write(&path, "old").unwrap();
        let before = site(&path, 0x2000);
        fs::write(&path, "newer").unwrap();

        let mut symbolizer = Symbolizer::new();
        symbolizer.name(&before, 0, &mut Vec::new());
        assert_eq!(advice(&mut symbolizer, "program").as_deref(), Some(cures::OVERWRITTEN));
    }
}
