//! The declaration of a collector: a set of probes that answers one question.
//!
//! A [`Collector`] holds everything that the rest of the profiler needs to know in order to check, load
//! and read those probes, and to decide which commands run them. The declarations are in
//! `crate::collectors`.

use profiler_common::{config::Config, layout::Field};

use super::{hook::Hook, obstacle::Obstacle, stream::Stream};
use crate::model::Family;

/// A test of whether this machine allows a collector (a set of probes) to run.
pub type Check = fn() -> Result<(), Obstacle>;

/// A set of probes that answers one question. Declare one as `Collector { .., ..Collector::new(name) }`.
pub struct Collector {
    /// The collector's name in `profiler check`, JSON and recordings. It never changes once released.
    pub name: &'static str,
    /// The feature that users lose if these probes cannot run, where the collector's name does not make
    /// it clear.
    pub provides: Option<&'static str>,
    /// Whether these probes only add detail to another collector's results, so that their absence is no
    /// failure.
    pub is_refinement: bool,
    /// Whether these probes fill some of the rows of another collector, which stands for them in results.
    /// A capture lists such a part only if it cannot run.
    pub is_part: bool,
    /// Whether these probes need something that only their own command is told, so that `record` leaves them out.
    pub is_on_request: bool,
    /// The groups of subcommands that run these probes. `record` and `check` run every collector.
    pub presets: &'static [Preset],
    /// Conditions for running these probes, beyond the kernel's having their attach points and struct
    /// members.
    pub checks: &'static [Check],
    /// The shared probes that the collector relies on. Their hooks are attached before its own.
    pub facilities: &'static [&'static Facility],
    /// The collector's own hooks, in the order of attachment. List the hook for an operation's end before
    /// the hook for its start, so that no operation seems to last for ever.
    pub hooks: &'static [Hook],
    /// The kernel struct members that this collector's probes read, beyond those that all probes read.
    pub fields: &'static [Field],
    /// The globals that the collector's probe module declares with `constant!`.
    pub constants: &'static [Constant],
    /// The kernel's enums whose constants name some of the collector's results.
    pub enumerations: &'static [&'static str],
    pub streams: &'static [Stream],
    /// Any families that the streams' rows can belong to, besides the one that each stream names.
    pub families: &'static [&'static Family],
    /// How many file descriptors are kept free for the files that are opened to name the collector's results.
    pub descriptors: u64,
    /// Sets the options of the core probes that the collector needs.
    pub enable: fn(&mut Config),
}

/// A group of the profiler's subcommands that run the same sets of probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preset {
    /// The commands that account for all of a process's time: `time` and `diagnose`.
    Ledger,
    /// The commands that also sample stacks: `flame`, `watch`, and any that is asked for a flamegraph.
    Stacks,
    /// `profiler faults`, which shows page faults and stalls.
    Faults,
    /// The commands that only sample threads, and put no probe on any hot path: `waits` and `top`.
    Waits,
    /// The commands that also look at disks, kernel locks and TCP: `diagnose` and `watch`.
    Subsystems,
}

/// A part of the core probes that several collectors can rely on. Its hooks are attached only once.
pub struct Facility {
    pub(super) hooks: &'static [Hook],
    pub(super) fields: &'static [Field],
    pub(super) enable: fn(&mut Config),
}

/// A `u32` global of a probe module, whose value the loader looks up in the running kernel's BTF.
pub enum Constant {
    /// The byte offset of a struct's member, such as "irqaction.next". The collector is unavailable unless
    /// the member exists and is `size` bytes long.
    Offset { global: &'static str, path: &'static str, size: u32 },
    /// The offset in bits of a struct's one-bit field, such as "task_struct.in_execve", for
    /// `Object::read_flag`. The collector is unavailable unless the field exists.
    Flag { global: &'static str, path: &'static str },
    /// The offset in bits of a struct's member that may be a bit field of any width.
    Bits { global: &'static str, path: &'static str },
    /// Whether the kernel has a tracepoint.
    HasTracepoint { global: &'static str, name: &'static str },
    /// The value of an enum's constant, or `u32::MAX` if the kernel lacks it. The global has the same
    /// name as the constant.
    Enumerator { enumeration: &'static str, name: &'static str },
}

impl Collector {
    /// A collector that does nothing yet, from which a declaration takes its unspecified fields.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            provides: None,
            is_refinement: false,
            is_part: false,
            is_on_request: false,
            presets: &[],
            checks: &[],
            facilities: &[],
            hooks: &[],
            fields: &[],
            constants: &[],
            enumerations: &[],
            streams: &[],
            families: &[],
            descriptors: 0,
            enable: |_| {},
        }
    }

    /// The attach points of the shared probes that the collector relies on, followed by its own.
    pub(super) fn all_hooks(&self) -> impl Iterator<Item = &'static Hook> + Clone + use<> {
        self.facilities.iter().flat_map(|facility| facility.hooks).chain(self.hooks)
    }

    pub(super) fn all_fields(&self) -> impl Iterator<Item = Field> + use<> {
        self.facilities.iter().flat_map(|facility| facility.fields).chain(self.fields).copied()
    }

    /// Switches on the options of the core probes that the collector, and the shared probes it relies
    /// on, need.
    pub(super) fn configure(&self, config: &mut Config) {
        self.facilities.iter().for_each(|facility| (facility.enable)(config));
        (self.enable)(config);
    }
}
