//! The things that a thread can wait on: files, pipes, sockets, locks, CPUs and children.

use serde::{Deserialize, Serialize};

use super::Text;

/// What a thread waits on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Object {
    pub kind: ObjectKind,
    /// What identifies the object among those of its kind, as each [`ObjectKind`] describes.
    pub name: Text,
    /// What the waiter wants of the object, such as `read`, `write` or a lock's mode.
    pub mode: Option<Text>,
    /// The name of the block device that holds a file.
    pub device: Option<Text>,
    /// How many bytes wait in a pipe or a socket for their reader.
    pub queued_bytes: Option<u64>,
    /// The table or index that a file stores or a database lock is on.
    pub relation: Option<Relation>,
    /// Which of a relation's files this is, such as `main` or `fsm`.
    pub fork: Option<Text>,
}

impl Object {
    /// An object with none of the optional details.
    pub fn new(kind: ObjectKind, name: impl Into<Text>) -> Self {
        let name = name.into();
        Self {
            kind,
            name,
            mode: None,
            device: None,
            queued_bytes: None,
            relation: None,
            fork: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectKind {
    /// A file that is read, written or synced. The name is its path.
    File,
    /// An `flock` or POSIX lock. The name is the path of its file.
    FileLock,
    /// The name is the pipe's inode number, or the path of a named pipe.
    Pipe,
    /// The name is the protocol and the peer's address, as in `tcp 10.0.0.7:5432`.
    Socket,
    /// The name is the futex's symbol, or else its address.
    Futex,
    /// The name is the lock's symbol, or its kind, such as `mmap_lock`.
    KernelLock,
    /// A lock inside a database server. The name is its type and what it is on, such as `transaction 731`.
    /// For a lock on a relation or a part of one, the name leaves the relation out, as in `tuple (0,1)`.
    DatabaseLock,
    /// The name is the CPU's number.
    Cpu,
    /// The CPU quota of a cgroup. The name is the cgroup's path.
    CpuQuota,
    /// The name is the child's PID, or `any`.
    Child,
    /// Objects that were summed to save space, or a kind that only a later release knows.
    #[serde(other)]
    Other,
}

impl ObjectKind {
    /// The kind's name for people.
    pub fn title(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::FileLock => "file lock",
            Self::Pipe => "pipe",
            Self::Socket => "socket",
            Self::Futex => "futex",
            Self::KernelLock => "kernel lock",
            Self::DatabaseLock => "lock",
            Self::Cpu => "CPU",
            Self::CpuQuota => "CPU quota",
            Self::Child => "child",
            Self::Other => "other",
        }
    }

    /// The name for several objects of the kind.
    pub fn plural(self) -> String {
        match self {
            Self::Futex => "futexes".to_owned(),
            Self::Child => "children".to_owned(),
            kind => format!("{}s", kind.title()),
        }
    }

    /// Whether only its holder can end a wait on such an object, so that a cycle of them is a deadlock.
    pub fn is_lock(self) -> bool {
        match self {
            Self::FileLock | Self::Futex | Self::KernelLock | Self::DatabaseLock => true,
            Self::File
            | Self::Pipe
            | Self::Socket
            | Self::Cpu
            | Self::CpuQuota
            | Self::Child
            | Self::Other => false,
        }
    }
}

/// Replaces each decimal or upper-case hexadecimal number of at least `digits` digits with a star.
pub fn without_numbers(text: &str, digits: usize) -> String {
    let is_digit = |c: &char| matches!(c, '0'..='9' | 'A'..='F');
    let characters: Vec<_> = text.chars().collect();
    let runs = characters.chunk_by(|a, b| is_digit(a) == is_digit(b));
    let is_number = |run: &[char]| run.len() >= digits && run.iter().any(char::is_ascii_digit);
    runs.flat_map(|run| if is_number(run) { &['*'] } else { run }).collect()
}

/// A table or an index of a database server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Relation {
    /// The PID of the server's main process.
    pub server: u32,
    /// The OID of the database, or zero for a relation that all databases share.
    pub database: u32,
    pub id: RelationId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RelationId {
    /// A lock identifies a relation by its OID.
    Oid(u32),
    /// A file identifies a relation by the OID of its tablespace and by its file node.
    FileNode { tablespace: u32, node: u32 },
}
