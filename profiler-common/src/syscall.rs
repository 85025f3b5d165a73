//! The kernel's conventions for syscall numbers, results and restarts.
//!
//! A 64-bit kernel has two syscall tables: the native one, and the *compat* one for 32-bit programs.

use crate::arch::{compat, native};

/// A syscall number together with the syscall table (64-bit or 32-bit) that it indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call(pub u32);

impl Call {
    /// How many distinct values a `Call` can have, over the 64-bit and the 32-bit syscall table.
    pub const COUNT: usize = 2 * Self::COMPAT as usize;
    const COMPAT: u32 = 1024;
    /// The stand-in for every syscall number that is too large for any syscall table.
    const INVALID: u32 = Self::COMPAT - 1;

    /// Decodes the syscall number register, whose upper half the kernel ignores. `compat` selects the
    /// 32-bit table.
    #[inline(always)]
    pub const fn new(number: u64, compat: bool) -> Self {
        let number = number as u32;
        let number = if number < Self::INVALID { number } else { Self::INVALID };
        Self(number | (compat as u32 * Self::COMPAT))
    }

    /// The syscall's number in its table, or `None` if it was out of range, as -1 is.
    #[inline(always)]
    pub const fn number(self) -> Option<u32> {
        match self.0 % Self::COMPAT {
            Self::INVALID => None,
            number => Some(number),
        }
    }

    #[inline(always)]
    pub const fn is_compat(self) -> bool {
        self.0 & Self::COMPAT != 0
    }

    /// Whether the syscall number register, read at a syscall's exit, still holds this call's number.
    #[inline(always)]
    pub const fn has_number(self, number: u64) -> bool {
        Self::new(number, self.is_compat()).0 == self.0
    }

    /// Whether the call is `execve` or `execveat`, which can return under a different ABI than they
    /// were entered with.
    #[inline(always)]
    pub const fn is_exec(self) -> bool {
        self.is_any([native::EXECVE, native::EXECVEAT], [compat::EXECVE, compat::EXECVEAT])
    }

    /// Whether the call is a `sigreturn`, which restores all registers. At its exit the syscall number
    /// reads -1, and the result register belongs to the interrupted code.
    #[inline(always)]
    pub const fn is_sigreturn(self) -> bool {
        self.is_any([native::RT_SIGRETURN; 2], [compat::SIGRETURN, compat::RT_SIGRETURN])
    }

    /// Whether the call is `restart_syscall`, which resumes a timed wait that a stop signal interrupted.
    #[inline(always)]
    pub const fn is_restart(self) -> bool {
        self.is_any([native::RESTART_SYSCALL; 2], [compat::RESTART_SYSCALL; 2])
    }

    #[inline(always)]
    const fn is_any(self, native: [u32; 2], compat: [u32; 2]) -> bool {
        self.0 == native[0]
            || self.0 == native[1]
            || self.0 == compat[0] | Self::COMPAT
            || self.0 == compat[1] | Self::COMPAT
    }
}

pub const EINTR: u32 = 4;
pub const ENOSYS: u32 = 38;
/// The least of the codes that the kernel uses only internally.
pub const FIRST_INTERNAL_ERRNO: u32 = ERESTARTSYS;
const ERESTARTSYS: u32 = 512;
const ERESTARTNOINTR: u32 = 513;
const ERESTARTNOHAND: u32 = 514;
const ERESTART_RESTARTBLOCK: u32 = 516;
const SA_RESTART: u64 = 0x1000_0000;

/// The errno in a syscall's result register, or zero. A 32-bit caller sees only the lower half.
#[inline(always)]
pub const fn errno(result: u64, compat: bool) -> u32 {
    let result = if compat { result as i32 as u64 } else { result };
    if result.wrapping_neg() < 4096 { result.wrapping_neg() as u32 } else { 0 }
}

/// Whether an errno is one of the kernel's internal codes for a syscall that a signal interrupted.
/// A program never sees those codes.
#[inline(always)]
pub const fn is_interruption(errno: u32) -> bool {
    matches!(errno, ERESTARTSYS | ERESTARTNOINTR | ERESTARTNOHAND | ERESTART_RESTARTBLOCK)
}

/// Whether an interrupted call runs again after a signal handler with the given `sa_flags`. If not,
/// the call fails with `EINTR`.
#[inline(always)]
pub const fn restarts_after_handler(errno: u32, handler_flags: u64) -> bool {
    errno == ERESTARTNOINTR || (errno == ERESTARTSYS && handler_flags & SA_RESTART != 0)
}
