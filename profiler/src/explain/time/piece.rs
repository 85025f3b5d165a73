//! One piece of the time that is not idle, with its labels.

use std::rc::Rc;

use super::{phase::Phase, stack::Stack};
use crate::model::{
    Activity, Names,
    samples::{Chain, Object, ObjectKind, Sample, State, Statement, Status},
};

#[derive(Clone)]
pub struct Piece<'a> {
    pub ns: u64,
    pub names: Rc<Names>,
    pub pid: Option<u32>,
    pub statement: Option<Statement>,
    pub line: Activity,
    /// The application's wait event. Time on a CPU has one if it is in a syscall under that event.
    pub event: Option<&'a str>,
    pub syscall: Option<&'a str>,
    /// The errno that the syscall failed with. Only time on a CPU has one.
    pub errno: Option<u16>,
    /// What the thread sampler saw, for time off a CPU.
    pub sample: Option<&'a Sample>,
    pub stack: Rc<Stack<'a>>,
    pub sleep: Sleep,
}

/// The kinds of sleep that no syscall or wait event describes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sleep {
    Ordinary,
    InFault,
    Stopped,
    /// A wait for a peer that would be idle, if it did not take as long as a delayed acknowledgement each time.
    Delay,
}

impl<'a> Piece<'a> {
    /// A piece of user time with no time and no other label than its processes' names.
    pub(super) fn blank(names: &Rc<Names>) -> Self {
        Self {
            ns: 0,
            names: Rc::clone(names),
            pid: None,
            statement: None,
            line: Activity::User,
            event: None,
            syscall: None,
            errno: None,
            sample: None,
            stack: Rc::default(),
            sleep: Sleep::Ordinary,
        }
    }

    pub fn is_on_cpu(&self) -> bool {
        !self.is_queued() && !self.is_asleep()
    }

    pub fn is_queued(&self) -> bool {
        self.line == Activity::RunQueue
    }

    pub fn is_asleep(&self) -> bool {
        self.line == Activity::Blocked
    }

    /// Whether this is a wait for a CPU that the profiler had, which says nothing of the targets' health.
    pub fn is_behind_profiler(&self) -> bool {
        self.is_queued()
            && self.root().is_some_and(|root| &*root.actor.name == env!("CARGO_PKG_NAME"))
    }

    pub fn is_stopped(&self) -> bool {
        self.sleep == Sleep::Stopped
    }

    pub fn is_delay(&self) -> bool {
        self.sleep == Sleep::Delay
    }

    pub fn is_fault(&self) -> bool {
        self.line == Activity::Fault || self.sleep == Sleep::InFault
    }

    pub fn is_throttled(&self) -> bool {
        self.sample.is_some_and(|sample| sample.status.state == State::Throttled)
    }

    /// Whether the thread slept for a file's device, as far as its labels show.
    pub fn waits_for_disk(&self) -> bool {
        let is_file_call =
            |name: &str| ["sync", "pread", "pwrite"].iter().any(|part| name.contains(part));
        self.is_asleep()
            && !self.is_on(ObjectKind::KernelLock)
            && (self.is_fault()
                || self.is_on(ObjectKind::File)
                || self.syscall.is_some_and(is_file_call))
    }

    pub fn is_in_call(&self, names: &[&str]) -> bool {
        self.syscall.is_some_and(|name| names.contains(&name))
    }

    pub fn is_in_phase(&self, phase: &Phase) -> bool {
        self.stack.phases.contains(&phase)
    }

    pub fn object(&self) -> Option<&'a Object> {
        self.sample?.status.object.as_deref()
    }

    pub fn is_on(&self, kind: ObjectKind) -> bool {
        self.object().is_some_and(|object| object.kind == kind)
    }

    /// The first chain of holders that the thread waited behind.
    pub fn chain(&self) -> Option<&'a Chain> {
        self.sample?.chains.first()
    }

    /// Whoever is at the end of [`Self::chain`].
    pub fn root(&self) -> Option<&'a Status> {
        self.sample?.root()
    }

    /// The title of the piece's line of the ledger. A syscall's kernel entry counts with the syscall.
    pub fn line_title(&self) -> &'static str {
        match (self.line, self.sleep) {
            (_, Sleep::Stopped) => "stopped",
            (_, Sleep::InFault) => "blocked in page faults",
            (_, Sleep::Delay) => "delayed by TCP",
            (Activity::User, _) => "user code",
            (Activity::Entry, _) if self.syscall.is_some() => Activity::Syscall.title(),
            (Activity::RunQueue, _) if self.is_throttled() => "throttled by a CPU quota",
            (line, _) => line.title(),
        }
    }
}

/// Divides `ns` among copies of some pieces in proportion to their times, and adds the copies to `out` once
/// `change` has labelled them. No nanosecond is lost to rounding.
pub(super) fn spread<'a>(
    ns: u64,
    over: &[&Piece<'a>],
    out: &mut Vec<Piece<'a>>,
    change: impl Fn(&mut Piece<'a>),
) {
    let total: u128 = over.iter().map(|piece| u128::from(piece.ns.max(1))).sum();
    let (mut sum, mut given_ns) = (0, 0);
    for &piece in over {
        sum += u128::from(piece.ns.max(1));
        let until_ns = (sum.saturating_mul(ns.into()) / total) as u64;
        if until_ns > given_ns {
            let mut copy = Piece { ns: until_ns - given_ns, ..piece.clone() };
            change(&mut copy);
            out.push(copy);
            given_ns = until_ns;
        }
    }
}
