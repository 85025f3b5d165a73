//! The read-only globals through which the loader configures the probes.
//!
//! The loader overwrites each global and freezes it before the verifier runs. Every read is volatile,
//! so the compiler cannot assume the initial zero, while the verifier knows the real value and removes
//! the code that it switches off.

use profiler_common::config::Config;

use crate::atomic;

/// The options of the core probes.
#[unsafe(no_mangle)]
// SAFETY: `Config` holds only integers, so all zeroes are a valid value.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads a member of [`Config`].
macro_rules! config {
    ($($member:tt)+) => {
        $crate::atomic::load(&$crate::config::CONFIG.$($member)+)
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
