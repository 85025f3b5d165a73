//! Hooks: which probe program runs at which place in the kernel.
//!
//! A collector lists its hooks as constants. A hook can also be made at run time, for a place that the
//! user names. Both kinds go through the same selection, loading and attaching code.

use std::borrow::Cow;

pub use aya::programs::perf_event::SoftwareEvent;

/// A probe program, and the place in the kernel at which it runs.
#[derive(Clone, Debug)]
pub struct Hook {
    /// The name of the program's function in `profiler-ebpf`.
    pub(super) program: &'static str,
    pub(super) kind: Kind,
    /// The name of the tracepoint or kernel function. Perf events have none.
    pub(super) name: Cow<'static, str>,
    pub(super) need: Need,
    /// Whether the hook stays attached between the tracing windows of `profiler watch`.
    pub(super) is_permanent: bool,
}

/// The mechanism by which the kernel calls a hook's program.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// A BTF tracepoint, with the leading arguments that the program expects.
    Typed(&'static [&'static str]),
    /// A raw tracepoint, whose pointer arguments the program does not follow.
    Raw,
    /// Each of the listed raw tracepoints that the kernel has.
    RawEach(&'static [&'static str]),
    /// A software perf event that fires at every occurrence, on every CPU.
    Software(SoftwareEvent),
    /// A periodic sample on every CPU: by its cycle counter if it has one, or else by its clock.
    Tick,
    /// A kprobe or kretprobe, with the other names that some kernels give the same function.
    Function(&'static [&'static str]),
    /// An iterator over the kernel objects that the hook names, which runs only when the profiler reads from it.
    Iterator,
}

/// What happens if the running kernel cannot offer a hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// The whole set of probes (collector) that the hook belongs to cannot run.
    Required,
    /// The hook is left out, because a kernel without it also lacks the events that it would show.
    Optional,
    /// The next alternative program for the same tracepoint is tried.
    Alternative,
    /// The hook stands in for the named tracepoint. It is required only on a kernel that lacks that, and is left
    /// out on any other.
    Unless(&'static str),
}

impl Hook {
    const fn new(program: &'static str, kind: Kind, name: &'static str) -> Self {
        Self { program, kind, name: Cow::Borrowed(name), need: Need::Required, is_permanent: false }
    }

    /// A hook on a BTF tracepoint. `arguments` gives, for each leading argument, the name of the struct
    /// that it points to, or "" for any other type. The kernel's tracepoint may have more arguments.
    pub const fn typed(
        program: &'static str,
        tracepoint: &'static str,
        arguments: &'static [&'static str],
    ) -> Self {
        Self::new(program, Kind::Typed(arguments), tracepoint)
    }

    /// A hook on a raw tracepoint. One raw program can serve several tracepoints.
    pub const fn raw(program: &'static str, tracepoint: &'static str) -> Self {
        Self::new(program, Kind::Raw, tracepoint)
    }

    /// A hook on each of the given raw tracepoints that the running kernel has.
    pub const fn raw_each(program: &'static str, tracepoints: &'static [&'static str]) -> Self {
        Self::new(program, Kind::RawEach(tracepoints), "")
    }

    /// A hook on every occurrence of a software perf event.
    pub const fn software(program: &'static str, event: SoftwareEvent) -> Self {
        Self::new(program, Kind::Software(event), "")
    }

    /// A hook on each CPU's sampling perf event, which also runs between tracing windows.
    pub const fn tick(program: &'static str) -> Self {
        Self::new(program, Kind::Tick, "").permanent()
    }

    /// An iterator over objects such as "task", which is loaded with the other programs and attached by its reader.
    pub const fn iterator(program: &'static str, objects: &'static str) -> Self {
        Self::new(program, Kind::Iterator, objects).permanent()
    }

    /// A kprobe or kretprobe on a kernel function.
    pub const fn function(program: &'static str, function: &'static str) -> Self {
        Self::new(program, Kind::Function(&[]), function)
    }

    /// A kprobe on a function that kernels name differently. The first name that exists is used.
    pub const fn renamed_function(
        program: &'static str,
        function: &'static str,
        other_names: &'static [&'static str],
    ) -> Self {
        Self::new(program, Kind::Function(other_names), function)
    }

    /// Moves the hook to a tracepoint or function whose name is only known at run time.
    pub fn at(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Makes the hook optional: on a kernel that lacks its tracepoint or function, the other probes run
    /// without it.
    pub const fn optional(mut self) -> Self {
        self.need = Need::Optional;
        self
    }

    /// Makes the hook one of several programs for a tracepoint whose arguments differ between kernels.
    /// Of one collector's alternatives for a tracepoint, the first whose arguments match is attached.
    pub const fn alternative(mut self) -> Self {
        self.need = Need::Alternative;
        self
    }

    /// Attaches the hook only on a kernel that lacks the given tracepoint.
    pub const fn unless(mut self, tracepoint: &'static str) -> Self {
        self.need = Need::Unless(tracepoint);
        self
    }

    pub(super) const fn permanent(mut self) -> Self {
        self.is_permanent = true;
        self
    }

    /// Whether the hook is a perf event, which must be opened on each CPU separately.
    pub(super) fn is_per_cpu(&self) -> bool {
        matches!(self.kind, Kind::Software(_) | Kind::Tick)
    }

    /// The hook's place in the kernel, as messages name it.
    pub(super) fn place(&self) -> String {
        match self.kind {
            Kind::Typed(_) | Kind::Raw => self.name.to_string(),
            Kind::RawEach(names) => names.join(" and "),
            Kind::Software(event) => format!("{event:?} perf event"),
            Kind::Iterator => format!("{} iterator", self.name),
            Kind::Tick => "sampling perf event".to_owned(),
            Kind::Function(others) => [&[&*self.name], others].concat().join(" or "),
        }
    }
}

/// Two hooks are the same if they run the same program at the same place.
impl PartialEq for Hook {
    fn eq(&self, other: &Self) -> bool {
        self.program == other.program && self.place() == other.place()
    }
}
