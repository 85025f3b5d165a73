//! Runs the thread sampler's task iterator, and decodes the records of [`profiler_common::sampler`].
//!
//! The iterator is a program of its own, with its own memory, so that its passes on the sampler's thread
//! cannot disturb a task scan.

use std::{
    io::{self, BufRead, BufReader, Read},
    mem::offset_of,
    sync::atomic::Ordering::SeqCst,
};

use anyhow::Result;
use bytemuck::{Zeroable, bytes_of_mut, cast_slice_mut};
use profiler_common::{
    config::Config,
    layout::{Field, MISSING},
    sampler::{Details, Header, MAX_FRAMES, Workspace, flag},
};

use super::{iterators::Attached, known_stacks::KnownStacks, probes::Probes, shared::Words};

/// The name of the iterator's program.
pub const PROGRAM: &str = "sample_task";
/// How many bytes are read at a time. This must be well under the kernel's 32 kB buffer, because a task
/// whose record overflows that is visited again, and then seems not to have changed.
const READ_BYTES: usize = 16 << 10;

/// A task's details and its kernel stack, whose innermost frame comes first.
pub type Change<'a> = (&'a Details, &'a [u64]);

/// The attached iterator. It keeps working after the probes that it was taken from are dropped.
pub struct TaskIterator {
    link: Attached,
    workspace: Words,
    /// The options of the probes, which say which struct members this kernel has.
    config: Box<Config>,
    known_stacks: KnownStacks,
}

impl TaskIterator {
    pub(super) fn new(probes: &mut Probes, config: &Config) -> Result<Self> {
        let workspace =
            Words::map(&probes.take_raw_map("SAMPLER")?, offset_of!(Workspace, record))?;
        let link = Attached::new(probes, PROGRAM)?;
        Ok(Self {
            link,
            workspace,
            config: Box::new(*config),
            known_stacks: KnownStacks::default(),
        })
    }

    /// Whether this kernel has a struct member that the iterator can do without.
    pub fn reads(&self, field: Field) -> bool {
        self.config.offsets[field as usize] != MISSING
    }

    /// Calls `each` with the id of every thread that this PID namespace can see, and with its state if that
    /// may have changed since the previous pass.
    pub fn pass(&mut self, mut each: impl FnMut(u32, Option<Change>)) -> io::Result<()> {
        self.workspace.at(offset_of!(Workspace, unnamed), 0).store(0, SeqCst);
        self.workspace.at(offset_of!(Workspace, pass), 0).fetch_add(1, SeqCst);
        for (index, call) in self.known_stacks.calls().enumerate() {
            let word = self.workspace.at(offset_of!(Workspace, known_calls), index);
            word.store(u64::from(call) + 1, SeqCst);
        }
        let mut reader = BufReader::with_capacity(READ_BYTES, self.link.open()?);
        let (mut header, mut details, mut stack) =
            (Header::zeroed(), Details::zeroed(), [0_u64; MAX_FRAMES]);
        while !reader.fill_buf()?.is_empty() {
            reader.read_exact(bytes_of_mut(&mut header))?;
            if header.has_details == 0 {
                each(header.tid, None);
                continue;
            }
            let stack = &mut stack[..usize::from(header.frames).min(MAX_FRAMES)];
            reader.read_exact(bytes_of_mut(&mut details))?;
            reader.read_exact(cast_slice_mut(stack))?;
            let stack = match details.flags & flag::KNOWN_STACK {
                0 => self.known_stacks.learn(&details, stack),
                _ => self.known_stacks.of(&details),
            };
            each(header.tid, Some((&details, stack)));
        }
        Ok(())
    }

    /// Makes the next pass report the state of every thread, whether it has changed or not.
    pub fn forget(&self) {
        self.workspace.at(offset_of!(Workspace, generation), 0).fetch_add(1, SeqCst);
    }

    /// Asks the kernel for the name of the function that holds an address.
    pub fn function_name(&self, address: u64) -> io::Result<Option<String>> {
        self.workspace.at(offset_of!(Workspace, unnamed), 0).store(address, SeqCst);
        self.link.read_name()
    }
}
