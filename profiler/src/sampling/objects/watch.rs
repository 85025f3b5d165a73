//! What is remembered of one thread's wait from pass to pass, and when it is looked at again.

use super::budget::SECOND_NS;
use crate::{capture::look::Look, model::samples::Text};

/// The longest time between two waits of a thread that is taken to wait briefly again and again.
const BRIEF_NS: u64 = SECOND_NS / 5;

pub struct Watch {
    switches: u64,
    event: Option<Text>,
    /// The pass that first saw this wait. Only a lookup that began later describes it.
    pub since_ns: u64,
    pub seen_ns: u64,
    /// When the wait is to be described again even if the thread has not run, or `u64::MAX` for never.
    pub due_ns: u64,
    /// Whether the thread's previous wait was brief, and no second pass has seen this one.
    pub is_brief: bool,
    /// Whether the application gave the thread's previous wait the same name as this one.
    pub repeats_event: bool,
    /// Whether a lookup has shown that a thread which seems idle may be held up.
    pub is_suspect: bool,
}

impl Watch {
    /// Continues the earlier watch if the thread is still in the same wait.
    pub fn new(earlier: Option<Self>, look: &Look, now_ns: u64) -> Self {
        let is_brief = earlier.as_ref().is_some_and(|it| now_ns < it.since_ns + BRIEF_NS);
        let event = look.status.event.clone();
        let repeats_event = event.is_some() && earlier.as_ref().is_some_and(|it| it.event == event);
        match earlier.filter(|earlier| earlier.switches == look.switches) {
            Some(same) if same.is_settled() && look.status.is_idle => {
                Self { seen_ns: now_ns, ..same }
            }
            Some(same) => Self { seen_ns: now_ns, due_ns: now_ns, is_brief: false, ..same },
            None => Self {
                switches: look.switches,
                since_ns: now_ns,
                seen_ns: now_ns,
                due_ns: now_ns,
                event,
                repeats_event,
                is_brief,
                is_suspect: false,
            },
        }
    }

    pub fn lasted_ns(&self) -> u64 {
        self.seen_ns - self.since_ns
    }

    /// Notes that nothing more can be found out about this wait.
    pub fn settle(&mut self) {
        self.due_ns = u64::MAX;
    }

    pub fn is_settled(&self) -> bool {
        self.due_ns == u64::MAX
    }

    pub fn postpone(&mut self, ns: u64) {
        self.due_ns = self.seen_ns + ns;
    }
}
