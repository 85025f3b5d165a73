//! The names of the functions through which an x86-64 kernel is entered and left.
//!
//! Kernel stacks are classified and trimmed by these names. Functions that every architecture has
//! are listed where they are used instead.

/// Name prefixes of the kernel's entry and exit code, which says nothing about the work being done.
pub const ENTRY_PREFIXES: [&str; 4] = ["entry_", "do_syscall_", "x64_sys_call", "asm_"];

/// Whether a kernel function only enters or leaves the kernel.
pub fn is_entry_code(name: &str) -> bool {
    ENTRY_PREFIXES.iter().chain(&["syscall_exit_", "syscall_enter_"]).any(|it| name.starts_with(it))
}

/// What the name of the first function of an interrupt or an exception starts with.
pub const INTERRUPT_ENTRY_PREFIX: &str = "asm_";

/// What stands before a syscall's name in that of its function.
pub const SYSCALL_PREFIX: &str = "__x64_sys_";

/// A kernel stack is inside a syscall if the name of one of its functions contains one of these strings.
pub const SYSCALL_MARKERS: [&str; 2] = ["_syscall_", "entry_SYS"];

/// A kernel stack is inside a page fault if the name of one of its functions contains this string.
pub const PAGE_FAULT_MARKER: &str = "exc_page_fault";

/// The kernel function that handles the breakpoint of a kprobe.
pub const KPROBE_BREAKPOINT_HANDLER: &str = "kprobe_int3_handler";

/// Returns the right name for a syscall's function if `name` is an alias from the wrong ABI.
///
/// A syscall with no arguments has one function, with a name for each ABI, and a look-up by address
/// can return the 32-bit name. The functions that called it show which ABI was really used.
pub fn correct_syscall_alias<'a>(
    name: &str,
    mut callers: impl Iterator<Item = &'a str>,
) -> Option<String> {
    let syscall = name.strip_prefix("__ia32_sys_")?;
    callers.any(|caller| caller == "do_syscall_64").then(|| format!("__x64_sys_{syscall}"))
}
