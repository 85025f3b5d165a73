//! The read-only globals through which the loader configures the probes.
//!
//! The loader overwrites each global and freezes it before the verifier runs. Every read is volatile,
//! so the compiler cannot assume the initial zero, while the verifier knows the real value and removes
//! the code that it switches off.

use profiler_common::config::{Config, PLACEHOLDER};

use crate::atomic;

/// The options of the core probes.
#[unsafe(no_mangle)]
// SAFETY: `Config` holds only integers, so all zeroes are a valid value.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// The 32-bit member of [`Config`] at a byte offset. The loader writes its value into the instruction itself, so
/// that reading it touches no memory.
#[inline(always)]
pub fn immediate<const OFFSET: usize>() -> u32 {
    let value: u64;
    // SAFETY: the instruction only sets a register, and the loader replaces its operand by a `u32`.
    unsafe {
        core::arch::asm!(
            "{} = {}",
            out(reg) value,
            const PLACEHOLDER as usize + OFFSET,
            options(nomem, nostack, preserves_flags),
        );
        core::hint::assert_unchecked(value <= u32::MAX.into());
    }
    value as u32
}

/// Reads a member of [`Config`], or an element of one of its arrays.
macro_rules! config {
    ($member:ident) => {{
        let _: &u32 = &$crate::config::CONFIG.$member;
        $crate::config::immediate::<
            { core::mem::offset_of!(profiler_common::config::Config, $member) },
        >()
    }};
    ($array:ident[$index:expr]) => {
        $crate::atomic::load(&$crate::config::CONFIG.$array[$index])
    };
}

pub(crate) use config;

/// A global that one probe module declares for itself, with [`constant!`] or [`stream!`].
#[repr(transparent)]
pub struct Constant<T>(T);

impl<T: Copy> Constant<T> {
    /// The value before the loader sets it.
    ///
    /// # Safety
    ///
    /// `T` must consist of plain integers.
    pub const unsafe fn zeroed() -> Self {
        // SAFETY: the caller promises that zeroes are a valid `T`.
        Self(unsafe { core::mem::zeroed() })
    }

    #[inline(always)]
    pub fn get(&self) -> T {
        atomic::load(&self.0)
    }

    /// Reads one member of a read-only global that is too large to copy onto the stack.
    #[inline(always)]
    pub fn read<M: Copy>(&self, member: impl FnOnce(&T) -> &M) -> M {
        atomic::load(member(&self.0))
    }
}

/// Declares a global of plain integers that the loader sets by its name. The collector's declaration
/// in the profiler says what the value is, such as the offset of a kernel struct's member.
macro_rules! constant {
    ($(#[$doc:meta])* $name:ident: $type:ty) => {
        $(#[$doc])*
        #[unsafe(no_mangle)]
        // SAFETY: the loader fills this global from raw bytes, so its type holds only integers, and
        // all zeroes are a valid value.
        static $name: $crate::config::Constant<$type> = unsafe { $crate::config::Constant::zeroed() };
    };
}

pub(crate) use constant;

/// Declares the global that holds the id of one stream (a kind of timed operation, such as syscalls).
/// The collector's declaration in the profiler gives the same name. The id stays off unless the capture
/// includes that collector.
macro_rules! stream {
    ($(#[$doc:meta])* $name:ident) => {
        $crate::config::constant!($(#[$doc])* $name: profiler_common::tag::StreamId);
    };
}

pub(crate) use stream;
