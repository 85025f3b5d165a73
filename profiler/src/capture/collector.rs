//! What a collector is made of.

use aya::programs::perf_event::SoftwareEvent;
use profiler_common::{config::Config, layout::Field};

use super::Obstacle;

pub(super) type Check = fn() -> Result<(), Obstacle>;

/// A set of probes that answers one question. Several may share a hook.
pub struct Collector {
    pub name: &'static str,
    /// Whether it only refines what another gives, so that its absence is no failure.
    pub is_refinement: bool,
    /// What can rule it out, beyond a hook or a field that the kernel lacks.
    pub(super) checks: &'static [Check],
    /// Attached in this order. Ends come before beginnings, so that none looks endless.
    pub(super) hooks: &'static [&'static [Hook]],
    /// What it reads, beyond what all probes do.
    pub(super) fields: &'static [Field],
    pub(super) enable: fn(&mut Config),
}

impl Collector {
    pub(super) fn hooks(&self) -> impl Iterator<Item = &'static Hook> + use<> {
        self.hooks.iter().copied().flatten()
    }
}

/// A program, and where it runs.
#[derive(PartialEq)]
pub(super) struct Hook {
    pub program: &'static str,
    pub point: Point,
    /// Whether a kernel that lacks the point also lacks what it would show.
    pub is_optional: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Point {
    /// A BTF tracepoint, with the arguments that the program knows: the struct that each points
    /// to, or "". More may follow.
    Typed(&'static str, &'static [&'static str]),
    /// A tracepoint whose arguments the program does not follow.
    Raw(&'static str),
    /// Every occurrence, on every CPU.
    Software(SoftwareEvent),
    /// A sample on every CPU: by its cycles if the hardware counts them, or else by its clock.
    Tick,
    /// A kprobe on whichever of these names the kernel has.
    Function(&'static [&'static str]),
}

impl Point {
    pub fn is_per_cpu(self) -> bool {
        matches!(self, Self::Software(_) | Self::Tick)
    }

    pub fn name(self) -> String {
        match self {
            Self::Typed(name, _) | Self::Raw(name) => name.to_owned(),
            Self::Software(event) => format!("{event:?} perf event"),
            Self::Tick => "sampling perf event".to_owned(),
            Self::Function(names) => names.join(" or "),
        }
    }
}

impl PartialEq for Point {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Hook {
    /// Whether it stays attached between windows.
    pub fn is_lasting(&self) -> bool {
        matches!(self.point, Point::Tick) || super::targets::HOOKS.contains(self)
    }

    pub const fn new(program: &'static str, point: Point) -> Self {
        Self { program, point, is_optional: false }
    }

    pub const fn optional(program: &'static str, point: Point) -> Self {
        Self { program, point, is_optional: true }
    }
}
