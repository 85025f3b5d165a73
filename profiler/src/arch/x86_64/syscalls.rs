//! The names in the two syscall tables of Linux on x86-64.

use syscalls::{x86, x86_64};

/// The name of a syscall in the native table or, with `is_compat`, in the 32-bit one.
pub fn name(number: u32, is_compat: bool) -> Option<&'static str> {
    let name = match is_compat {
        true => x86::Sysno::new(number as usize)?.name(),
        false => x86_64::Sysno::new(number as usize)?.name(),
    };
    // The crate that lists the syscalls spells a name that is a Rust keyword, such as `break`, as a
    // raw identifier.
    Some(name.trim_start_matches("r#"))
}

#[cfg(test)]
mod tests {
    use profiler_common::arch::{compat, native};

    use super::*;

    #[test]
    fn a_number_is_named_from_the_table_of_its_abi() {
        assert_eq!(name(12, false), Some("brk"));
        assert_eq!(name(12, true), Some("chdir"));
        assert_eq!(name(17, true), Some("break"));
    }

    #[test]
    fn the_numbers_that_the_probes_use_have_the_right_names() {
        macro_rules! check {
            ($table:ident, $is_compat:literal: $($call:ident)*) => {$(
                assert_eq!(name($table::$call, $is_compat), Some(&*stringify!($call).to_lowercase()));
            )*};
        }
        check!(native, false: MMAP PREAD64 SENDTO RECVFROM FUTEX EPOLL_WAIT EPOLL_PWAIT);
        check!(native, false: FUTEX_WAITV FUTEX_WAIT);
        check!(compat, true: FUTEX FUTEX_TIME64 FUTEX_WAITV FUTEX_WAIT);
    }
}
