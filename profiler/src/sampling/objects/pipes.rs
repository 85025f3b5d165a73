//! Finds the process at the other end of a pipe or a FIFO.
//!
//! How much a pipe holds is left unknown. Asking needs a descriptor of the pipe, which would keep it open, and
//! takes a lock that a process can hold during a page fault.

use super::{
    budget::SECOND_NS,
    caches::Caches,
    descriptor::Descriptor,
    finding::{CLOSED, Direction, Reason},
    lookups::Question,
    openers,
};
use crate::capture::look::Holder;

/// Who has the other end of a pipe that a thread of the process `pid` waits for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PipeEnd {
    pub pid: u32,
    pub descriptor: Descriptor,
    pub inode: u64,
    pub direction: Direction,
}

impl Question for PipeEnd {
    type Answer = Result<Vec<Holder>, Reason>;
    const IS_STABLE: bool = true;

    fn answer(&self, caches: &mut Caches) -> Self::Answer {
        let link = self.descriptor.link_to(self.inode).ok_or(CLOSED)?;
        let other =
            if self.direction == Direction::Read { Direction::Write } else { Direction::Read };
        let is_other_end = |descriptor: Descriptor| {
            descriptor
                .info()
                .is_some_and(|it| it.field("ino:") == Some(self.inode) && it.allows(other))
        };
        openers::other_end(&caches.openers.find(&link, is_other_end)?, self.pid)
    }

    fn lifetime_ns(_: &Self::Answer) -> u64 {
        SECOND_NS
    }
}
