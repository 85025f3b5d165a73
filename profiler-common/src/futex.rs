//! Decodes which futex a syscall waits on, from the syscall's number and arguments.

use crate::{
    arch::{compat, native},
    syscall::Call,
};

const PRIVATE_FLAG: u64 = 128;
const COMMAND_MASK: u64 = 0x7f;
/// One bit for each futex command that can block: `WAIT`, `LOCK_PI`, `WAIT_BITSET`, `WAIT_REQUEUE_PI`
/// and `LOCK_PI2`.
const WAITING_COMMANDS: u64 = 1 << 0 | 1 << 6 | 1 << 9 | 1 << 11 | 1 << 13;

/// A futex's address in the waiting process. The top bit, which no user address has, marks a futex
/// that is shared between processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Futex(pub u64);

impl Futex {
    const SHARED: u64 = 1 << 63;
    /// The stand-in for the several futexes that `futex_waitv` waits on at once.
    pub const SEVERAL: Self = Self(u64::MAX);

    #[inline(always)]
    const fn at(address: u64, flags: u64) -> Self {
        Self(address & !Self::SHARED | if flags & PRIVATE_FLAG == 0 { Self::SHARED } else { 0 })
    }

    pub const fn address(self) -> u64 {
        self.0 & !Self::SHARED
    }

    pub const fn is_shared(self) -> bool {
        self.0 & Self::SHARED != 0
    }

    /// Whether a syscall is one of those that can wait on a futex.
    #[inline(always)]
    pub const fn can_be_awaited_by(call: Call) -> bool {
        matches!(
            (call.number(), call.is_compat()),
            (Some(native::FUTEX | native::FUTEX_WAITV | native::FUTEX_WAIT), false)
                | (
                    Some(
                        compat::FUTEX
                            | compat::FUTEX_TIME64
                            | compat::FUTEX_WAITV
                            | compat::FUTEX_WAIT
                    ),
                    true
                )
        )
    }

    /// The futex that a futex syscall waits on, given its first, second and fourth arguments.
    /// Returns `None` for a command that does not wait, such as a wake-up.
    #[inline(always)]
    pub const fn awaited_by(call: Call, [address, operation, flags]: [u64; 3]) -> Option<Self> {
        let command = operation & COMMAND_MASK;
        // Syscalls as new as these two have the same number in every table.
        match call.number() {
            Some(native::FUTEX_WAITV) => Some(Self::SEVERAL),
            Some(native::FUTEX_WAIT) => Some(Self::at(address, flags)),
            _ if command < 64 && WAITING_COMMANDS >> command & 1 != 0 => {
                Some(Self::at(address, operation))
            }
            _ => None,
        }
    }
}
