//! Asks the kernel's socket diagnostics for a Unix, TCP or UDP socket's peer and queues, as `ss` does.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable, bytes_of};
use foldhash::HashMap;
use nix::libc::{AF_INET, AF_UNIX, IPPROTO_TCP, IPPROTO_UDP};

use super::netlink::{MAX_SOCKETS, Netlink, attribute, split};
use crate::model::name_from_bytes;

const STATE_TIME_WAIT: u8 = 6;
const STATE_LISTEN: u8 = 10;
/// The cookie that matches any socket.
const NO_COOKIE: [u32; 2] = [u32::MAX; 2];

/// One end of a connection, and what is known of the other.
#[derive(Default)]
pub struct Connection {
    /// The protocol and the peer's address.
    pub name: String,
    /// How many bytes this end has sent that the other has not read, as far as that is known.
    pub queued_bytes: u64,
    /// The inode of the other end if it is on this machine, or of the listener that has yet to accept it.
    pub peer_inode: Option<u64>,
}

/// The kernel's `inet_diag_sockid`. Ports and addresses are big-endian, and the socket's own come first.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct InetId {
    ports: [u16; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

/// The kernel's `inet_diag_msg`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Inet {
    family: u8,
    state: u8,
    timers: [u8; 2],
    id: InetId,
    expires: u32,
    received_bytes: u32,
    unsent_bytes: u32,
    user: u32,
    inode: u32,
}

impl Inet {
    fn parse(bytes: &[u8]) -> Option<Self> {
        Some(split(bytes)?.0)
    }

    /// The socket's own address and that of its peer.
    fn ends(&self) -> [SocketAddr; 2] {
        [0, 1].map(|end| {
            let address = match self.id.addresses[end] {
                [a, b, c, d, ..] if i32::from(self.family) == AF_INET => IpAddr::from([a, b, c, d]),
                bytes => Ipv6Addr::from(bytes).to_canonical(),
            };
            SocketAddr::new(address, u16::from_be(self.id.ports[end]))
        })
    }
}

/// Makes an `inet_diag_req_v2`.
fn inet_request(family: u8, protocol: i32, id: InetId) -> Vec<u8> {
    let states = !(1_u32 << STATE_TIME_WAIT);
    [&[family, protocol as u8, 0, 0], bytes_of(&states), bytes_of(&id)].concat()
}

/// The addresses of TCP sockets by their inodes. The kernel finds a socket at once by its addresses, but by its
/// inode only in a dump of all.
#[derive(Default)]
pub struct Addresses(HashMap<u64, InetId>);

pub fn tcp(
    netlink: &mut Netlink,
    known: &mut Addresses,
    family: u8,
    inode: u64,
) -> Option<Connection> {
    let find = |netlink: &mut Netlink, id| {
        netlink.one(&inet_request(family, IPPROTO_TCP, id), Inet::parse)
    };
    let find_own = |netlink: &mut Netlink, known: &Addresses| {
        find(netlink, *known.0.get(&inode)?).filter(|own| u64::from(own.inode) == inode)
    };
    let own = find_own(netlink, known).or_else(|| {
        let all = netlink.all(&inet_request(family, IPPROTO_TCP, InetId::zeroed()), Inet::parse);
        if known.0.len() + all.len() > MAX_SOCKETS {
            known.0.clear();
        }
        known.0.extend(all.iter().map(|socket| (socket.inode.into(), socket.id)));
        all.into_iter().find(|socket| u64::from(socket.inode) == inode)
    })?;
    let [here, there] = own.ends();
    if own.state == STATE_LISTEN {
        return Some(Connection { name: format!("tcp listener {here}"), ..Connection::default() });
    }

    let mut id = InetId { cookie: NO_COOKIE, ..own.id };
    id.ports.reverse();
    id.addresses.reverse();
    // Where no connection has these addresses, the kernel answers with any listener on the port.
    let peer = find(netlink, id).filter(|peer| peer.ends() == [there, here]);
    let peer_inode = peer.and_then(|peer| match peer.inode {
        0 => {
            id.ports[1] = 0;
            Some(find(netlink, id).filter(|listener| listener.state == STATE_LISTEN)?.inode.into())
        }
        inode => Some(inode.into()),
    });
    let unread_bytes = peer.map_or(0, |peer| peer.received_bytes);
    let queued_bytes = u64::from(own.unsent_bytes) + u64::from(unread_bytes);
    Some(Connection { name: format!("tcp {there}"), queued_bytes, peer_inode })
}

pub fn udp(netlink: &mut Netlink, family: u8, inode: u64) -> Option<Connection> {
    let all = netlink.all(&inet_request(family, IPPROTO_UDP, InetId::zeroed()), Inet::parse);
    let own = all.iter().find(|socket| u64::from(socket.inode) == inode)?;
    let [here, there] = own.ends();
    if there.port() == 0 {
        return Some(Connection { name: format!("udp listener {here}"), ..Connection::default() });
    }
    let is_local = there.ip().is_loopback() || there.ip() == here.ip();
    let mut peers = all.iter().filter(|socket| {
        let [bound, connected] = socket.ends();
        (bound == there
            || (is_local && bound.ip().is_unspecified() && bound.port() == there.port()))
            && (connected == here || connected.port() == 0)
    });
    let peer = peers.next().filter(|_| peers.next().is_none());
    Some(Connection {
        name: format!("udp {there}"),
        queued_bytes: u64::from(own.unsent_bytes)
            + peer.map_or(0, |it| u64::from(it.received_bytes)),
        peer_inode: peer.map(|peer| peer.inode.into()),
    })
}

/// The numbers of the attributes of a Unix socket. A request selects each by the bit with its number.
mod unix_attribute {
    pub const NAME: u16 = 0;
    pub const PEER: u16 = 2;
    pub const UNACCEPTED: u16 = 3;
    pub const QUEUES: u16 = 4;
}

struct Unix {
    inode: u32,
    is_listener: bool,
    name: Option<String>,
    /// The inode of the other end, which is zero until the connection has been accepted.
    peer: Option<u32>,
    /// The inodes of the clients that a listener has yet to accept.
    unaccepted: Vec<u32>,
    /// The bytes that wait to be read from this socket, and the memory that those it has sent take up.
    queues: [u32; 2],
}

impl Unix {
    /// Makes a `unix_diag_req` for the socket with an inode, or for a dump of the listeners.
    fn request(inode: u32) -> Vec<u8> {
        use unix_attribute::*;
        let shown = 1 << NAME | 1 << PEER | 1 << UNACCEPTED | 1 << QUEUES;
        let words: [u32; 3] = [1 << STATE_LISTEN, inode, shown];
        [&[AF_UNIX as u8, 0, 0, 0], bytes_of(&words), bytes_of(&NO_COOKIE)].concat()
    }

    /// Parses a `unix_diag_msg` and its attributes.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let ([_, _, state, _], rest) = split::<[u8; 4]>(bytes)?;
        let ([inode, _, _], rest) = split::<[u32; 3]>(rest)?;
        let name = attribute(rest, unix_attribute::NAME).map(|name| match name {
            [0, name @ ..] => format!("@{}", name_from_bytes(name)),
            path => name_from_bytes(path.strip_suffix(&[0]).unwrap_or(path)),
        });
        let words = |number| attribute(rest, number).unwrap_or_default().as_chunks().0.iter();
        let words = |number| words(number).map(|word| u32::from_ne_bytes(*word));
        Some(Self {
            inode,
            is_listener: state == STATE_LISTEN,
            name,
            peer: words(unix_attribute::PEER).next(),
            unaccepted: words(unix_attribute::UNACCEPTED).collect(),
            queues: split(attribute(rest, unix_attribute::QUEUES)?)?.0,
        })
    }
}

/// With `is_thorough` unset, the peer is looked at only if it has something to read.
pub fn unix(netlink: &mut Netlink, inode: u64, is_thorough: bool) -> Option<Connection> {
    let own = netlink.one(&Unix::request(inode.try_into().ok()?), Unix::parse)?;
    let sent_bytes = if own.is_listener { 0 } else { own.queues[1] };
    let peer = match own.peer.filter(|_| is_thorough || sent_bytes != 0) {
        Some(0) => {
            let parse =
                |bytes: &[u8]| Unix::parse(bytes).filter(|it| it.unaccepted.contains(&own.inode));
            netlink.all(&Unix::request(0), parse).pop()
        }
        Some(peer) => netlink.one(&Unix::request(peer), Unix::parse),
        None => None,
    };
    let peer_inode = peer.as_ref().map(|peer| peer.inode).or(own.peer.filter(|&inode| inode != 0));
    let unread_bytes = peer.as_ref().filter(|peer| !peer.is_listener).map(|peer| peer.queues[0]);
    let address = peer.and_then(|peer| peer.name).or(own.name);
    Some(Connection {
        name: format!(
            "unix {}",
            address.unwrap_or_else(|| peer_inode.unwrap_or(own.inode).to_string())
        ),
        queued_bytes: unread_bytes.unwrap_or(sent_bytes).into(),
        peer_inode: peer_inode.map(u64::from),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_the_description_of_a_socket() {
        let attributes = [6_u16, 0, 0x6100, 0, 8, 2, 9, 0, 12, 4, 1, 0, 2, 0];
        let seed = [&[1, 1, 1, 0], bytes_of(&[7_u32; 3]), bytes_of(&attributes), &[0; 32]].concat();
        crate::fuzz::run(&[seed], 1, |bytes| {
            Inet::parse(bytes).map(|socket| socket.ends());
            Unix::parse(bytes)
                .is_some_and(|it| it.name.as_deref() == Some("@a") && it.peer == Some(9))
        });
    }
}
