//! Constants that the loader fixes before the verifier runs, so that what is off costs nothing.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::Field,
    postgres::{MAX_SERVERS, Server},
    syscall::Call,
};

/// How many `--name` targets, and how many `--cgroup` targets, one capture may have.
pub const MAX_PATTERNS: usize = 8;
/// The longest task name that the kernel keeps, in bytes.
pub const MAX_NAME: usize = 15;

/// Everything that is fixed for one capture. Flags are 0 or 1.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    pub names: [NamePattern; MAX_PATTERNS],
    pub cgroup_ids: [u64; MAX_PATTERNS],
    pub servers: [Server; MAX_SERVERS],
    /// One byte per [`Call`]: whether to time it. Read only under `filter_calls`.
    pub selected_calls: [u8; Call::COUNT],
    /// Byte offsets, by [`Field`], padded to keep the struct free of holes.
    pub offsets: [u32; Field::ALL.len().next_multiple_of(2)],
    pub name_count: u32,
    pub cgroup_count: u32,
    pub whole_machine: u32,
    pub follow_children: u32,
    pub filter_calls: u32,
    /// Whether to keep rows for syscalls, and for futex waits.
    pub syscall_rows: u32,
    pub futex_rows: u32,
    /// Whether context switches are followed.
    pub scheduler: u32,
    /// Whether syscalls and faults settle the ledger too.
    pub ledger: u32,
    /// Whether faults and stalls are followed.
    pub faults: u32,
    pub stalls: u32,
    /// Whether the kretprobe for the end of a compaction is attached.
    pub sees_compaction_end: u32,
    /// A bit for each [`crate::stack::Weight::line`] to sample; and those to sample if stacks can be had.
    pub stack_lines: u32,
    pub wanted_stack_lines: u32,
    /// The most pages of a user stack to copy.
    pub stack_pages: u32,
    /// Whether to report the code that processes map.
    pub mappings: u32,
    /// Whether the capture is opened again and again, with only the ticks attached in between.
    pub windows: u32,
    /// Whether hardware raises the ticks.
    pub samples_in_nmi: u32,
    /// The price of a crossing into the kernel.
    pub entry_ns: u32,
    /// How many of `servers` to look for; and how many if they can be read.
    pub server_count: u32,
    pub wanted_servers: u32,
    /// Whether it is safe, on this kernel, for a probe to read a traced process's memory.
    pub reads_user_memory: u32,
    /// Values of the kernel's `enum compact_result`.
    pub compact_skipped: u32,
    pub compact_deferred: u32,
    pub compact_success: u32,
    /// Whether a thread's own name matters, besides that of its process.
    pub thread_names: u32,
    /// The inode of the PID namespace whose numbers to report; zero for the initial one.
    pub pid_namespace: u32,
    /// The size of `struct upid`.
    pub upid_size: u32,
    /// Cells in each half of the table.
    pub cell_capacity: u32,
    /// Identities in each half of the table.
    pub identity_capacity: u32,
}

/// A process name, ready to compare in two words.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NamePattern {
    words: [u64; 2],
    /// Covers the name and its terminator: older kernels leave stale bytes after that.
    mask: [u64; 2],
}

impl NamePattern {
    /// `None` if the name is longer than the kernel keeps.
    pub fn new(name: &[u8]) -> Option<Self> {
        let (mut words, mut mask) = ([0_u8; 16], [0_u8; 16]);
        mask.get_mut(..=name.len())?.fill(0xff);
        words[..name.len()].copy_from_slice(name);
        Some(Self { words: bytemuck::cast(words), mask: bytemuck::cast(mask) })
    }

    #[inline(always)]
    pub fn matches(&self, name: [u64; 2]) -> bool {
        name[0] & self.mask[0] == self.words[0] && name[1] & self.mask[1] == self.words[1]
    }
}
