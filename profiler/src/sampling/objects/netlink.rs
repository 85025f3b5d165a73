//! Exchanges messages with the kernel's socket diagnostics, in the network namespace of any thread.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{fd::FromRawFd, unix::fs::MetadataExt},
    thread,
};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use nix::{
    errno::Errno,
    libc::{self, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR},
    sched::{CloneFlags, setns},
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// The size of the longest datagram that the kernel sends in a dump.
const BUFFER_BYTES: usize = 32 << 10;
/// The most sockets that are read from one dump.
pub const MAX_SOCKETS: usize = 50_000;

/// The kernel's `nlmsghdr`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// A netlink socket. It keeps its namespace alive, so it is closed after each lookup.
pub struct Netlink {
    socket: File,
    sequence: u32,
    /// Whether the socket is in another network namespace than the profiler.
    pub is_foreign: bool,
}

impl Netlink {
    pub fn own() -> io::Result<Self> {
        // The kernel answers while it takes a request, so a read never has to wait.
        let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: `socket` takes only integers.
        let socket = unsafe { libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_SOCK_DIAG) };
        // SAFETY: the kernel has just opened the descriptor, and nothing else owns it.
        let socket = unsafe { File::from_raw_fd(Errno::result(socket)?) };
        Ok(Self { socket, sequence: 0, is_foreign: false })
    }

    pub fn in_namespace_of(tid: u32) -> io::Result<Self> {
        let namespace = File::open(format!("/proc/{tid}/ns/net"))?;
        if namespace.metadata()?.ino() == fs::metadata("/proc/self/ns/net")?.ino() {
            return Self::own();
        }
        // A thread that ends at once enters the namespace, so that no other has to find its way back.
        let open = move || {
            setns(namespace, CloneFlags::CLONE_NEWNET)?;
            Ok(Self { is_foreign: true, ..Self::own()? })
        };
        thread::Builder::new()
            .spawn(open)?
            .join()
            .unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
    }

    /// Asks for one socket, and returns what `parse` makes of it.
    pub fn one<T>(&mut self, request: &[u8], parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
        self.exchange(request, 0, parse)?.pop()
    }

    /// Asks for all sockets of a kind, and returns those that `parse` makes something of.
    pub fn all<T>(&mut self, request: &[u8], parse: impl Fn(&[u8]) -> Option<T>) -> Vec<T> {
        self.exchange(request, NLM_F_DUMP, parse).unwrap_or_default()
    }

    fn exchange<T>(
        &mut self,
        request: &[u8],
        flags: i32,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Option<Vec<T>> {
        self.sequence += 1;
        let header = Header {
            length: (size_of::<Header>() + request.len()) as u32,
            kind: SOCK_DIAG_BY_FAMILY,
            flags: (NLM_F_REQUEST | flags) as u16,
            sequence: self.sequence,
            port: 0,
        };
        self.socket.write_all(&[bytes_of(&header), request].concat()).ok()?;
        let (mut buffer, mut found, mut count) = (vec![0; BUFFER_BYTES], Vec::new(), 0);
        while count < MAX_SOCKETS {
            let length = self.socket.read(&mut buffer).ok().filter(|&length| length != 0)?;
            let replies = messages(&buffer[..length]).filter(|it| it.0.sequence == self.sequence);
            for (header, body) in replies {
                match i32::from(header.kind) {
                    NLMSG_ERROR => return None,
                    NLMSG_DONE => return Some(found),
                    _ => found.extend(parse(body)),
                }
                if flags == 0 {
                    return Some(found);
                }
                count += 1;
            }
        }
        Some(found)
    }
}

/// Splits a struct off the start of some bytes.
pub fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (start, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((pod_read_unaligned(start), rest))
}

/// The records in some bytes. Each starts with a header that gives its length, and is padded to four bytes.
fn records<T: Pod>(mut bytes: &[u8], length: fn(&T) -> usize) -> impl Iterator<Item = (T, &[u8])> {
    std::iter::from_fn(move || {
        let (header, _) = split(bytes)?;
        let body = bytes.get(size_of::<T>()..length(&header))?;
        bytes = bytes.get(length(&header).next_multiple_of(4)..).unwrap_or_default();
        Some((header, body))
    })
}

fn messages(bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    records(bytes, |header: &Header| header.length as usize)
}

/// The value of the attribute with the given number, among those that follow a message's struct.
pub fn attribute(bytes: &[u8], number: u16) -> Option<&[u8]> {
    let mut attributes = records(bytes, |header: &[u16; 2]| header[0].into());
    attributes.find(|(header, _)| header[1] == number).map(|(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_messages_and_their_attributes() {
        let header = Header { length: 32, ..Header::zeroed() };
        let attributes = [5_u16, 0, 0x61, 0, 8, 2, 7, 7];
        crate::fuzz::run(&[[bytes_of(&header), bytes_of(&attributes)].concat()], 1, |bytes| {
            messages(bytes).any(|(_, body)| attribute(body, 2).is_some_and(|it| it.len() == 4))
        });
    }
}
