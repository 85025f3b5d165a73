//! Finds a socket's peer, what is queued for that peer, and the local process that has it open.

use std::ffi::CString;

use nix::libc::{self, AF_INET, AF_INET6};

use super::{
    budget::SECOND_NS,
    caches::Caches,
    descriptor::{Descriptor, inode_in},
    diag::{self, Connection},
    finding::{CLOSED, Reason},
    lookups::Question,
    netlink::Netlink,
    openers,
};
use crate::{
    capture::look::Holder,
    model::samples::{Object, ObjectKind},
};

/// Why the other end of a socket is wanted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// A thread is held up by it.
    Holder,
    /// A reader seems idle, and the other end may not have read its request. No process is looked for.
    Unread,
    /// It is the client of a session, which does not change.
    Client,
}

/// What is at the other end of a socket that a thread of the process `pid` waits for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SocketEnd {
    pub pid: u32,
    pub descriptor: Descriptor,
    pub inode: u64,
    pub purpose: Purpose,
}

pub struct Peer {
    pub object: Object,
    /// Whether the other end is on this machine and has not read all that was sent to it.
    pub has_unread: bool,
    /// The processes at the other end. There are none if it is not on this machine.
    pub holders: Result<Vec<Holder>, Reason>,
    lifetime_ns: u64,
}

impl Question for SocketEnd {
    type Answer = Result<Peer, Reason>;
    const IS_STABLE: bool = true;

    fn answer(&self, caches: &mut Caches) -> Self::Answer {
        let Connection { name, queued_bytes, peer_inode } = self.connection(caches)?;
        let holders = match peer_inode.filter(|_| self.purpose != Purpose::Unread) {
            Some(inode) => (caches.openers.find(format!("socket:[{inode}]").as_bytes(), |_| true))
                .and_then(|descriptors| openers::other_end(&descriptors, self.pid)),
            None => Ok(Vec::new()),
        };
        let is_settled = self.purpose == Purpose::Client && holders.is_ok();
        Ok(Peer {
            object: Object {
                queued_bytes: Some(queued_bytes),
                ..Object::new(ObjectKind::Socket, name)
            },
            has_unread: peer_inode.is_some() && queued_bytes != 0,
            holders,
            lifetime_ns: if is_settled { 10 * SECOND_NS } else { SECOND_NS },
        })
    }

    fn lifetime_ns(answer: &Self::Answer) -> u64 {
        answer.as_ref().map_or(2 * SECOND_NS, |peer| peer.lifetime_ns)
    }
}

impl SocketEnd {
    fn connection(&self, caches: &mut Caches) -> Result<Connection, Reason> {
        let link = self.descriptor.link();
        link.filter(|link| inode_in(link, "socket") == Some(self.inode)).ok_or(CLOSED)?;
        let protocol = protocol(self.descriptor).ok_or(CLOSED)?;
        let family = if protocol.ends_with("v6") { AF_INET6 } else { AF_INET } as u8;
        let mut ask = |netlink: &mut Netlink| match protocol.trim_end_matches("v6") {
            "TCP" => diag::tcp(netlink, &mut caches.addresses, family, self.inode),
            "UDP" => diag::udp(netlink, family, self.inode),
            "UNIX" | "UNIX-STREAM" => {
                diag::unix(netlink, self.inode, self.purpose != Purpose::Unread)
            }
            other => Some(Connection { name: other.to_lowercase(), ..Connection::default() }),
        };
        // Both ends of a Unix connection are in the client's network namespace, which may be the profiler's.
        let missing = "the kernel's socket diagnostics do not list the socket";
        let reason = match Netlink::in_namespace_of(self.descriptor.task) {
            Ok(mut netlink) => match ask(&mut netlink) {
                None if netlink.is_foreign => missing,
                connection => return connection.ok_or(missing),
            },
            Err(_) => "the profiler may not enter the socket's network namespace",
        };
        Netlink::own().ok().and_then(|mut netlink| ask(&mut netlink)).ok_or(reason)
    }
}

/// The kernel's name for a socket's protocol, such as `TCPv6`.
fn protocol(socket: Descriptor) -> Option<String> {
    let (path, mut name) = (CString::new(socket.path()).ok()?, [0_u8; 32]);
    let attribute = c"system.sockprotoname".as_ptr();
    // SAFETY: both strings end in a zero byte, and the kernel writes no more than the buffer's length.
    let length =
        unsafe { libc::getxattr(path.as_ptr(), attribute, name.as_mut_ptr().cast(), name.len()) };
    let name = name.get(..length.try_into().ok()?)?;
    Some(str::from_utf8(name).ok()?.trim_end_matches('\0').to_owned())
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        net::{TcpListener, TcpStream, UdpSocket},
        os::{
            fd::{AsRawFd, RawFd},
            unix::net::{UnixListener, UnixStream},
        },
    };

    use super::*;

    fn inode(socket: RawFd) -> (Descriptor, u64) {
        let descriptor = Descriptor { task: std::process::id(), number: socket as u32 };
        (descriptor, inode_in(&descriptor.link().unwrap(), "socket").unwrap())
    }

    /// Asserts that a socket has the given name and peer, and at least five bytes queued.
    fn expect(socket: &impl AsRawFd, name: String, peer: &impl AsRawFd) {
        let (descriptor, own) = inode(socket.as_raw_fd());
        let question = SocketEnd { pid: 0, descriptor, inode: own, purpose: Purpose::Holder };
        let found = question.connection(&mut Caches::default()).unwrap();
        assert_eq!((found.name, found.peer_inode), (name, Some(inode(peer.as_raw_fd()).1)));
        assert!(found.queued_bytes >= 5);
    }

    #[test]
    fn the_other_end_is_the_listener_until_it_accepts() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(b"hello").unwrap();
        expect(&client, format!("tcp {address}"), &listener);
        expect(&client, format!("tcp {address}"), &listener.accept().unwrap().0);

        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        let mut client = UnixStream::connect(&path).unwrap();
        client.write_all(b"hello").unwrap();
        expect(&client, format!("unix {}", path.display()), &listener);
        expect(&client, format!("unix {}", path.display()), &listener.accept().unwrap().0);
    }

    #[test]
    fn the_other_end_of_a_udp_socket_is_the_one_bound_to_its_peers_address() {
        let [server, client] = ["127.0.0.1:0"; 2].map(|it| UdpSocket::bind(it).unwrap());
        client.connect(server.local_addr().unwrap()).unwrap();
        client.send(b"hello").unwrap();
        server.peek(&mut [0]).unwrap();
        expect(&client, format!("udp {}", server.local_addr().unwrap()), &server);
    }
}
