//! Finds the sockets and pipes that a thread waits for in `poll`, `select` or `epoll_wait`.

use nix::libc::{EPOLLET, POLLIN, POLLOUT};

use super::{
    budget::SECOND_NS,
    caches::Caches,
    descriptor::{Descriptor, inode_in},
    finding::{CLOSED, Direction, Reason},
    lookups::Question,
    memory,
};
use crate::model::samples::Text;

/// The most descriptors that are read of a set in memory.
const MAX_POLLED: u64 = 1024;
/// The most descriptors of a set that are looked at. A thread that reads from more is a server that awaits work.
const MAX_ENDPOINTS: usize = 8;

/// Where the descriptors that a thread waits for are listed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Set {
    Epoll {
        descriptor: u32,
    },
    Poll {
        address: u64,
        count: u64,
    },
    /// The addresses of two bit sets, either of which can be zero.
    Select {
        readers: u64,
        writers: u64,
        count: u64,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Polled {
    pub pid: u32,
    pub tid: u32,
    pub set: Set,
    /// What the application calls the wait. It changes the set from one kind of wait to another.
    pub event: Option<Text>,
}

/// A socket or a pipe that a thread waits for.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub descriptor: Descriptor,
    pub inode: u64,
    pub is_socket: bool,
    pub direction: Direction,
}

impl Question for Polled {
    /// The first socket or pipe that the thread waits to write to, or else the sockets that it waits to read.
    type Answer = Result<Vec<Endpoint>, Reason>;
    const IS_STABLE: bool = true;

    fn hangs_with(&self) -> Option<u32> {
        Some(self.pid)
    }

    fn answer(&self, _: &mut Caches) -> Self::Answer {
        let members = self.members()?;
        let endpoints = |direction, event: i16| {
            let wanting = members.iter().filter(move |member| member.1 & event as u32 != 0);
            wanting.take(MAX_ENDPOINTS).filter_map(move |&(number, _)| {
                let descriptor = Descriptor { task: self.tid, number };
                let link = descriptor.link()?;
                let socket = inode_in(&link, "socket");
                let inode = socket.or_else(|| inode_in(&link, "pipe"))?;
                Some(Endpoint { descriptor, inode, is_socket: socket.is_some(), direction })
            })
        };
        Ok(match endpoints(Direction::Write, POLLOUT).next() {
            Some(endpoint) => vec![endpoint],
            None if members.len() > MAX_ENDPOINTS => Vec::new(),
            // A pipe among several descriptors is usually there only to wake the thread up.
            None => endpoints(Direction::Read, POLLIN).filter(|it| it.is_socket).collect(),
        })
    }

    fn lifetime_ns(answer: &Self::Answer) -> u64 {
        if answer.as_ref().is_ok_and(Vec::is_empty) { 30 * SECOND_NS } else { 2 * SECOND_NS }
    }
}

impl Polled {
    /// Each descriptor of the set, with the events that are wanted of it.
    fn members(&self) -> Result<Vec<(u32, u32)>, Reason> {
        match self.set {
            Set::Epoll { descriptor } => {
                let info =
                    Descriptor { task: self.tid, number: descriptor }.info().ok_or(CLOSED)?;
                Ok(info.lines("tfd:").filter_map(parse_epoll_member).collect())
            }
            Set::Poll { address, count } => {
                let entries =
                    memory::read::<[u32; 2]>(self.tid, address, count.min(MAX_POLLED) as usize)?;
                let member = |[number, events]: [u32; 2]| {
                    let [wanted, _returned] = bytemuck::cast::<_, [u16; 2]>(events);
                    (number.cast_signed() >= 0).then_some((number, wanted.into()))
                };
                Ok(entries.into_iter().filter_map(member).collect())
            }
            Set::Select { readers, writers, count } => {
                let (count, mut members) = (count.min(MAX_POLLED) as u32, Vec::new());
                for (address, event) in [(readers, POLLIN), (writers, POLLOUT)] {
                    if address != 0 {
                        let words =
                            memory::read::<u32>(self.tid, address, count.div_ceil(32) as usize)?;
                        let is_set =
                            |number: &u32| words[*number as usize / 32] >> (number % 32) & 1 != 0;
                        members
                            .extend((0..count).filter(is_set).map(|number| (number, event as u32)));
                    }
                }
                Ok(members)
            }
        }
    }
}

/// Parses the rest of a line such as `tfd: 5 events: 19 data: 0` in the `fdinfo` of an epoll instance.
fn parse_epoll_member(line: &str) -> Option<(u32, u32)> {
    let mut words = line.split_whitespace();
    let (number, events) =
        (words.next()?.parse().ok()?, u32::from_str_radix(words.nth(1)?, 16).ok()?);
    // An edge-triggered member asks for room to write even while it has nothing to write.
    Some((number, if events & EPOLLET as u32 == 0 { events } else { events & !(POLLOUT as u32) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_member_of_an_epoll_set() {
        assert_eq!(parse_epoll_member("5 events: 8000001d data: 0"), Some((5, 0x8000_0019)));
        crate::fuzz::run(&["5 events:       1c data: 0  pos:0 ino:3 sdev:9"], 1, |bytes| {
            parse_epoll_member(&String::from_utf8_lossy(bytes)) == Some((5, 0x1c))
        });
    }
}
