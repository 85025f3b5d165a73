//! The syscall collector: its hooks, its filter, and the names of what it times.

use std::{borrow::Cow, hint::black_box, time::Instant};

use profiler_common::{config::Config, syscall::Call};
use syscalls::{x86, x86_64};

use super::{Collector, kernel::Hook};
use crate::profile::{Abi, OTHER, Operation, Section};

pub const COLLECTOR: Collector = Collector {
    name: "syscalls",
    // Exits first: an entry whose exit went unseen would look like a call that never ended.
    hooks: &[
        Hook {
            program: "call_died",
            tracepoint: "sched_process_exit",
            arguments: &["task_struct"],
        },
        Hook {
            program: "signal_taken",
            tracepoint: "signal_deliver",
            arguments: &["", "kernel_siginfo", "k_sigaction"],
        },
        Hook { program: "syscall_left", tracepoint: "sys_exit", arguments: &["pt_regs", ""] },
        Hook { program: "syscall_entered", tracepoint: "sys_enter", arguments: &["pt_regs", ""] },
    ],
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

pub fn operation(subject: Option<u64>) -> Operation {
    let call = subject.map(|subject| Call(subject as u32));
    let abi = if call.is_some_and(Call::is_compat) { Abi::Compat } else { Abi::Native };
    Operation { section: Section::Syscalls(abi), name: call.map_or(OTHER.into(), name) }
}

/// Times only the named calls, in both ABIs; or all, if there are no names.
pub fn configure(selected: &[String], config: &mut Config) {
    config.filter_calls = (!selected.is_empty()).into();
    for (call, is_selected) in all_calls().zip(&mut config.selected_calls) {
        *is_selected = selected.iter().any(|selected| *selected == name(call)).into();
    }
}

/// What the cheapest syscall costs this thread now: the best of a few batches.
pub fn null_call_ns() -> u64 {
    const BATCH: u32 = 50;
    let batch = |_| {
        let start = Instant::now();
        (0..BATCH).for_each(|_| _ = black_box(nix::unistd::getppid()));
        (start.elapsed() / BATCH).as_nanos() as u64
    };
    (0..20).map(batch).min().unwrap_or(0)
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
            assert_eq!(call.is_sigreturn(), name(call).ends_with("sigreturn"), "{call:?}");
        }
    }
}
