//! What has been found out about one wait, and how that is entered in a look.

use std::sync::Arc;

use crate::{
    capture::look::{Holder, Look},
    model::samples::Object,
};

/// Why something is not known, in words for the user.
pub type Reason = &'static str;

pub const CLOSED: Reason = "the descriptor was closed before it could be looked up";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Read,
    Write,
}

impl Direction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

#[derive(Clone, Default)]
pub struct Finding {
    pub object: Option<Arc<Object>>,
    pub holders: Vec<Holder>,
    /// When the holders were read, in nanoseconds since boot.
    pub read_ns: Option<u64>,
    pub unknown: Option<Reason>,
    /// Whether the thread is certainly not waiting for work, whatever its syscall suggests.
    pub is_held_up: bool,
}

impl Finding {
    pub fn of(object: Object, mode: &str) -> Self {
        let object = Object { mode: Some(mode.into()), ..object };
        Self { object: Some(Arc::new(object)), ..Self::default() }
    }

    pub fn unknown(reason: Reason) -> Self {
        Self { unknown: Some(reason), ..Self::default() }
    }

    /// Adds the holders with the time at which they were read, or the reason why they are unknown.
    pub fn behind(self, holders: Result<(Vec<Holder>, u64), Reason>) -> Self {
        match holders {
            Ok((holders, read_ns)) => Self { holders, read_ns: Some(read_ns), ..self },
            Err(reason) => Self { unknown: Some(reason), ..self },
        }
    }

    pub fn held_up(self) -> Self {
        Self { is_held_up: true, ..self }
    }

    pub fn enter(self, look: &mut Look) {
        let status = &mut look.status;
        status.is_idle &= !self.is_held_up;
        // An idle thread gets no details, which would only keep it from being summed with others.
        if !status.is_idle || !self.holders.is_empty() {
            status.object = self.object;
            status.unknown = status.unknown.take().or_else(|| self.unknown.map(Arc::from));
            look.holders.extend(self.holders);
            look.holders_read_ns = self.read_ns;
        }
    }
}
