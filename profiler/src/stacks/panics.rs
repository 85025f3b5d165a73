//! Catches panics in the libraries that parse ELF and DWARF.
//!
//! A traced process can map any file, including a corrupt one. A parser that panics on such a file
//! must cost only that file's frames, and not the capture.

use std::{cell::Cell, panic, sync::Once};

/// Runs a parser, and returns `None` if it panics. The panic is logged at debug level instead of
/// being printed. Panics elsewhere in the program are reported as usual.
pub fn catch<T>(parse: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_CATCHING: Cell<bool> = const { Cell::new(false) });
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| match IS_CATCHING.get() {
            true => log::debug!("a file could not be parsed: {info}"),
            false => report(info),
        }));
    });
    let was_catching = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(panic::AssertUnwindSafe(parse));
    IS_CATCHING.set(was_catching);
    result.ok()
}
