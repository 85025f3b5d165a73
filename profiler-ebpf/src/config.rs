//! The capture's constants.

use profiler_common::config::Config;

/// The loader overwrites this and freezes it.
#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads a member of [`Config`]. The compiler must not assume its value; the verifier knows it.
macro_rules! config {
    ($($member:tt)+) => {
        $crate::atomic::load(&$crate::config::CONFIG.$($member)+)
    };
}

pub(crate) use config;
