//! The syscall collector: its hooks, its filter, and the names of what it times.

use std::borrow::Cow;

use profiler_common::{config::Config, syscall::Call};
use syscalls::{x86, x86_64};

use super::{
    Label,
    collector::{Collector, Hook, Point::Typed},
};
use crate::model::{collector, families};

pub(super) const HOOKS: &[Hook] = &[
    Hook::new("call_died", Typed("sched_process_exit", &["task_struct"])),
    Hook::new("signal_taken", Typed("signal_deliver", &["", "kernel_siginfo", "k_sigaction"])),
    Hook::new("syscall_left", Typed("sys_exit", &["pt_regs", ""])),
    Hook::new("syscall_entered", Typed("sys_enter", &["pt_regs", ""])),
];

pub const COLLECTOR: Collector = Collector {
    name: collector::SYSCALLS,
    is_refinement: false,
    checks: &[],
    hooks: &[HOOKS],
    fields: &[],
    enable: |config| config.syscall_rows = 1,
};

fn all_calls() -> impl Iterator<Item = Call> {
    (0..Call::COUNT as u32).map(Call)
}

fn name(call: Call) -> Cow<'static, str> {
    let Some(number) = call.number() else { return "[invalid]".into() };
    let known = match call.is_compat() {
        true => x86::Sysno::new(number as usize).map(|call| call.name()),
        false => x86_64::Sysno::new(number as usize).map(|call| call.name()),
    };
    known.map_or_else(
        || format!("syscall_{number}").into(),
        |name| name.trim_start_matches("r#").into(),
    )
}

/// Every name that a row can have.
pub fn names() -> impl Iterator<Item = Cow<'static, str>> {
    all_calls().map(name)
}

pub(super) fn label(subject: u64) -> Label {
    let call = Call(subject as u32);
    Label::new(
        if call.is_compat() { &families::COMPAT_SYSCALLS } else { &families::SYSCALLS },
        name(call),
    )
}

/// Times only the named calls, in both ABIs; or all, if there are no names.
pub(super) fn configure(selected: &[String], config: &mut Config) {
    config.filter_calls = (!selected.is_empty()).into();
    for (call, is_selected) in all_calls().zip(&mut config.selected_calls) {
        *is_selected = selected.iter().any(|selected| *selected == name(call)).into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_named_from_the_table_of_its_abi() {
        assert_eq!(name(Call::new(12, false)), "brk");
        assert_eq!(name(Call::new(12, true)), "chdir");
        assert_eq!(name(Call::new(17, true)), "break");
        assert_eq!(name(Call::new(900, false)), "syscall_900");
        assert_eq!(name(Call::new(u64::MAX, false)), "[invalid]");
    }

    #[test]
    fn the_probes_know_exec_and_sigreturn_by_the_right_numbers() {
        for call in all_calls() {
            assert_eq!(call.is_exec(), name(call).starts_with("execve"), "{call:?}");
            assert_eq!(call.is_restart(), name(call) == "restart_syscall", "{call:?}");
            assert_eq!(call.is_sigreturn(), name(call).ends_with("sigreturn"), "{call:?}");
        }
    }
}
