//! The names of syscalls, and the filter that limits a capture to some of them.

use std::borrow::Cow;

use profiler_common::{config::Config, syscall::Call};

use crate::arch;

fn all_calls() -> impl Iterator<Item = Call> {
    (0..Call::COUNT as u32).map(Call)
}

/// The name under which a syscall is reported. A number that this build does not know gets a placeholder.
pub fn of(call: Call) -> Cow<'static, str> {
    let Some(number) = call.number() else { return "[invalid]".into() };
    arch::syscalls::name(number, call.is_compat())
        .map_or_else(|| format!("syscall_{number}").into(), Cow::Borrowed)
}

/// Every name under which a syscall can be reported.
pub fn all() -> impl Iterator<Item = Cow<'static, str>> {
    all_calls().map(of)
}

/// Makes the probes time only the named syscalls, in both ABIs. With no names, they time all.
pub(super) fn configure(selected: &[String], config: &mut Config) {
    config.filter_calls = (!selected.is_empty()).into();
    for (call, is_selected) in all_calls().zip(&mut config.selected_calls) {
        *is_selected = selected.iter().any(|selected| *selected == of(call)).into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_number_gets_a_placeholder() {
        assert_eq!(of(Call::new(900, false)), "syscall_900");
        assert_eq!(of(Call::new(u64::MAX, false)), "[invalid]");
    }

    #[test]
    fn the_probes_know_exec_and_sigreturn_by_the_right_numbers() {
        for call in all_calls() {
            assert_eq!(call.is_exec(), of(call).starts_with("execve"), "{call:?}");
            assert_eq!(call.is_restart(), of(call) == "restart_syscall", "{call:?}");
            assert_eq!(call.is_sigreturn(), of(call).ends_with("sigreturn"), "{call:?}");
        }
    }
}
