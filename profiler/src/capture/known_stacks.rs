//! Learns the kernel stack of a sleep in `epoll_wait`, so that the task iterator need not unwind it again.
//!
//! Most threads of a server sleep there, and always under the same frames. Unwinding a stack costs more than all
//! the rest of a look.

use profiler_common::{
    sampler::{Details, flag},
    syscall::Call,
};

use super::syscall_names;

/// The syscalls whose stacks are learnt.
const CALLS: [&str; 2] = ["epoll_wait", "epoll_pwait"];
/// How many looks in a row must have found the same stack. A thread can also sleep elsewhere in these syscalls,
/// as in a page fault that `userfaultfd` serves, but seldom does.
const NEEDED_LOOKS: u32 = 8;

#[derive(Default)]
struct Candidate {
    call: u32,
    stack: Vec<u64>,
    looks: u32,
}

#[derive(Default)]
pub struct KnownStacks([Candidate; CALLS.len()]);

impl KnownStacks {
    /// The syscalls whose stacks are known.
    pub fn calls(&self) -> impl Iterator<Item = u32> {
        self.known().map(|known| known.call)
    }

    fn known(&self) -> impl Iterator<Item = &Candidate> {
        self.0.iter().filter(|candidate| candidate.looks >= NEEDED_LOOKS)
    }

    /// The stack of a task that sleeps in one of [`Self::calls`]. Only a target has one.
    pub fn of(&self, details: &Details) -> &[u64] {
        let is_target = details.flags & flag::TARGET != 0;
        let known = self.known().find(|known| is_target && known.call == details.call);
        known.map_or(&[], |known| &known.stack)
    }

    /// Takes note of a stack that the iterator has unwound, and returns it.
    pub fn learn<'a>(&mut self, details: &Details, stack: &'a [u64]) -> &'a [u64] {
        if details.is_in_ordinary_sleep()
            && !stack.is_empty()
            && let name = syscall_names::of(Call(details.call))
            && let Some(index) = CALLS.iter().position(|&it| it == name)
            && let candidate @ Candidate { looks: ..NEEDED_LOOKS, .. } = &mut self.0[index]
        {
            if (candidate.call, &*candidate.stack) != (details.call, stack) {
                *candidate = Candidate { call: details.call, stack: stack.to_vec(), looks: 0 };
            }
            candidate.looks += 1;
        }
        stack
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use nix::libc::{SYS_epoll_pwait, SYS_read};
    use profiler_common::sampler::TASK_INTERRUPTIBLE;

    use super::*;

    #[test]
    fn only_a_stack_of_epoll_that_recurs_is_learnt() {
        let [polling, reading] = [SYS_epoll_pwait, SYS_read].map(|number| Details {
            state: TASK_INTERRUPTIBLE,
            flags: flag::IN_SYSCALL | flag::TARGET,
            call: Call::new(number as u64, false).0,
            ..Details::zeroed()
        });
        let mut known = KnownStacks::default();
        known.learn(&polling, &[9]);
        for _ in 0..NEEDED_LOOKS {
            assert_eq!(known.calls().count(), 0);
            known.learn(&polling, &[1, 2]);
            known.learn(&reading, &[3]);
        }
        known.learn(&polling, &[9]);
        assert_eq!(Vec::from_iter(known.calls()), [polling.call]);
        assert_eq!(known.of(&polling), [1, 2]);
    }
}
