//! Which syscalls wait on a futex, and on which.

use crate::syscall::Call;

const PRIVATE_FLAG: u64 = 128;
const COMMAND_MASK: u64 = 0x7f;
/// `WAIT`, `LOCK_PI`, `WAIT_BITSET`, `WAIT_REQUEUE_PI` and `LOCK_PI2`, one bit each.
const WAITING_COMMANDS: u64 = 1 << 0 | 1 << 6 | 1 << 9 | 1 << 11 | 1 << 13;
const FUTEX_WAITV: u32 = 449;
const FUTEX_WAIT: u32 = 455;

/// A futex's address in its waiter, with a flag in the top bit, where no user address reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Futex(pub u64);

impl Futex {
    const SHARED: u64 = 1 << 63;
    /// `futex_waitv` waits on many at once.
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

    /// Whether a call can be a wait at all.
    #[inline(always)]
    pub const fn concerns(call: Call) -> bool {
        matches!(
            (call.number(), call.is_compat()),
            (Some(202), false) | (Some(240 | 422), true) | (Some(FUTEX_WAITV | FUTEX_WAIT), _)
        )
    }

    /// What a call that [`Self::concerns`] futexes waits on, given its first, second and fourth
    /// arguments.
    #[inline(always)]
    pub const fn awaited_by(call: Call, [address, operation, flags]: [u64; 3]) -> Option<Self> {
        let command = operation & COMMAND_MASK;
        match call.number() {
            Some(FUTEX_WAITV) => Some(Self::SEVERAL),
            Some(FUTEX_WAIT) => Some(Self::at(address, flags)),
            _ if command < 64 && WAITING_COMMANDS >> command & 1 != 0 => {
                Some(Self::at(address, operation))
            }
            _ => None,
        }
    }
}
