//! A copy of the top of a thread's user stack, which is what the stack walker reads.
//!
//! Most copies are made by the probes. For a thread that stays asleep, the probes never run, and the
//! copy is read from `/proc` instead.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};

use profiler_common::stack::{PAGE, Registers};

/// Some pages of a user stack, with the registers that the thread had when they were copied.
pub struct StackCopy<'a> {
    pub registers: Registers,
    /// Whole pages of the stack, starting with the page that the stack pointer is in.
    pub bytes: &'a [u8],
    /// A bit mask of the copied pages that could be read. Bit 0 is the first page.
    pub present: u64,
}

impl StackCopy<'_> {
    /// Returns the 8-byte word at an address in the process, or `None` if it was not copied.
    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = address.wrapping_sub(first_page(&self.registers));
        let bytes = self.bytes.get(offset as usize..)?.first_chunk()?;
        let is_present =
            |offset| self.present.unbounded_shr((offset / PAGE as u64) as u32) & 1 != 0;
        (is_present(offset) && is_present(offset + 7)).then(|| u64::from_le_bytes(*bytes))
    }
}

/// Reads as much as it can of a sleeping thread's stack, without stopping or waking the thread.
/// The result is empty if the thread has moved on since `registers` were sampled.
pub fn read_from_sleeping_thread(tid: u32, registers: &Registers) -> Vec<u8> {
    let mut bytes = vec![0; registers.pages as usize * PAGE];
    let length = File::open(format!("/proc/{tid}/mem"))
        .and_then(|memory| memory.read_at(&mut bytes, first_page(registers)));
    let has_stayed = is_blocked_at(tid, registers);
    bytes.truncate(length.ok().filter(|_| has_stayed).unwrap_or(0));
    bytes
}

/// Whether a thread is blocked with the given stack pointer and instruction pointer, which are the
/// last two fields of `/proc/TID/syscall`.
///
/// The `procfs` crate cannot parse that file for a thread that is blocked outside a syscall, such as
/// in a page fault, because the line then has no arguments.
fn is_blocked_at(tid: u32, registers: &Registers) -> bool {
    let ending = format!(" {:#x} {:#x}\n", registers.sp, registers.ip);
    fs::read_to_string(format!("/proc/{tid}/syscall")).is_ok_and(|line| line.ends_with(&ending))
}

/// Returns the address of the page that the stack pointer is in.
fn first_page(registers: &Registers) -> u64 {
    registers.sp & !(PAGE as u64 - 1)
}
