//! The x86-64 kernel's conventions for syscall numbers and results.

/// A syscall number together with the table that it indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call(pub u32);

impl Call {
    /// How many distinct calls there are.
    pub const COUNT: usize = 2 * Self::COMPAT as usize;
    const COMPAT: u32 = 1024;
    /// Stands for every number that no table could hold.
    const INVALID: u32 = Self::COMPAT - 1;

    /// `compat` selects the 32-bit table. The kernel ignores the upper half of the register.
    #[inline(always)]
    pub const fn new(number: u64, compat: bool) -> Self {
        let number = number as u32;
        let number = if number < Self::INVALID { number } else { Self::INVALID };
        Self(number | (compat as u32 * Self::COMPAT))
    }

    /// `None` for a number out of range, such as -1.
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

    /// Whether the number register at the exit is the one of this call's entry.
    #[inline(always)]
    pub const fn has_number(self, number: u64) -> bool {
        Self::new(number, self.is_compat()).0 == self.0
    }

    /// `execve` and `execveat` can leave by another ABI than they entered by.
    #[inline(always)]
    pub const fn is_exec(self) -> bool {
        self.is_any([59, 322], [11, 358])
    }

    /// `sigreturn` restores all registers: its number reads -1, and its result is not its own.
    #[inline(always)]
    pub const fn is_sigreturn(self) -> bool {
        self.is_any([15, 15], [119, 173])
    }

    /// `restart_syscall` goes on with a timed wait that a stop interrupted.
    #[inline(always)]
    pub const fn is_restart(self) -> bool {
        self.is_any([219, 219], [0, 0])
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
const ERESTARTSYS: u32 = 512;
const ERESTARTNOINTR: u32 = 513;
const ERESTARTNOHAND: u32 = 514;
const ERESTART_RESTARTBLOCK: u32 = 516;
const SA_RESTART: u64 = 0x1000_0000;

/// The error in a result register, or zero. A 32-bit caller sees only the lower half.
#[inline(always)]
pub const fn errno(result: u64, compat: bool) -> u32 {
    let result = if compat { result as i32 as u64 } else { result };
    if result.wrapping_neg() < 4096 { result.wrapping_neg() as u32 } else { 0 }
}

/// Whether a signal cut the call short. The program never sees these codes.
#[inline(always)]
pub const fn is_interruption(errno: u32) -> bool {
    matches!(errno, ERESTARTSYS | ERESTARTNOINTR | ERESTARTNOHAND | ERESTART_RESTARTBLOCK)
}

/// Whether an interrupted call runs again after a handler with these flags. If not, it fails with
/// `EINTR`.
#[inline(always)]
pub const fn restarts_after_handler(errno: u32, handler_flags: u64) -> bool {
    errno == ERESTARTNOINTR || (errno == ERESTARTSYS && handler_flags & SA_RESTART != 0)
}
