//! Attaches BPF iterators and starts their passes. aya gives up a link to start one pass, and needs all of the
//! probes to make the next link.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};

use anyhow::{Context, Result};
use nix::{errno::Errno, libc};
use profiler_common::sampler::NAME_BYTES;

use super::probes::Probes;

// The commands of the `bpf` syscall that start an iterator, and the iterator's attach type.
const BPF_LINK_CREATE: u32 = 28;
const BPF_ITER_CREATE: u32 = 33;
const BPF_TRACE_ITER: u32 = 28;

/// An attached iterator. It keeps working after the probes that it was taken from are dropped.
pub struct Attached(OwnedFd);

impl Attached {
    pub fn new(probes: &Probes, program: &str) -> Result<Self> {
        let descriptor = probes.descriptor(program)?.as_fd().as_raw_fd() as u32;
        let link = bpf(BPF_LINK_CREATE, [descriptor, 0, BPF_TRACE_ITER, 0]);
        link.map(Self).with_context(|| format!("cannot attach the iterator {program}"))
    }

    /// Starts a pass, which proceeds as its output is read.
    pub fn open(&self) -> io::Result<File> {
        bpf(BPF_ITER_CREATE, [self.0.as_raw_fd() as u32, 0, 0, 0]).map(File::from)
    }

    /// Makes a whole pass of an iterator that has no output.
    pub fn run(&self) -> io::Result<()> {
        let mut pass = self.open()?;
        loop {
            match pass.read(&mut [0]) {
                // The kernel interrupts a pass after each million objects.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result.map(drop),
            }
        }
    }

    /// Reads the name of a kernel address from an iterator that has been asked for one.
    pub fn read_name(&self) -> io::Result<Option<String>> {
        let mut text = [0; NAME_BYTES];
        self.open()?.read_exact(&mut text)?;
        // The name of a function's module follows it after a space. An unknown address is given as a number.
        let name = text.split(|byte| b"\0 ".contains(byte)).next().unwrap_or_default();
        let is_name = !name.is_empty() && !name.starts_with(b"0x");
        Ok(is_name.then(|| String::from_utf8_lossy(name).into_owned()))
    }
}

/// Runs a command of the `bpf` syscall that takes only integers and returns a descriptor.
fn bpf(command: u32, attributes: [u32; 4]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel only reads the attributes, whose size is given, and they hold no pointer.
    let descriptor = Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(&attributes))
    })?;
    // SAFETY: the kernel has just opened the descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}
