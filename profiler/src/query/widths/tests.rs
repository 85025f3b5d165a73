use std::{sync::Arc, time::UNIX_EPOCH};

use super::*;
use crate::{
    model::{
        Context, Gaps, Mode, TaskId, Weight,
        samples::{ActorKind, Period, Sample},
        setting,
    },
    query::flame::Flame,
};

const MS: u64 = 1_000_000;

/// Ten seconds of one process, of which half a second was traced.
struct Capture(Profile);

impl Capture {
    const ID: GroupId = GroupId::Process(TaskId { id: Some(7), started_ns: 1 });

    fn new(traced_ms: &[(Activity, u64)], sampled_ms: &[(State, Option<&str>, u64)]) -> Self {
        let mut profile = Profile::new(UNIX_EPOCH, Context::default());
        profile.context.settings.insert(setting::BUDGET.to_owned(), "2%".into());
        (profile.duration_ns, profile.gaps) =
            (500 * MS, Some(Gaps { windows: 3, total_ns: 9500 * MS }));
        let mut ledger = Ledger::default();
        traced_ms.iter().for_each(|&(line, ms)| ledger[line] = ms * MS);
        let names = Names { process: "app".into(), ..Names::default() };
        profile.groups.introduce(&Self::ID, &names);
        profile.groups.add_ledger(&Self::ID, &names, &ledger);
        let actor = Arc::new(Actor {
            kind: ActorKind::Thread,
            pid: Some(7),
            name: "app".into(),
            ..<_>::default()
        });
        let sample = |&(state, syscall, ms): &(State, Option<&str>, u64)| {
            let status = Status {
                actor: actor.clone(),
                state,
                syscall: syscall.map(Into::into),
                ..<_>::default()
            };
            (Arc::new(Sample { status: status.into(), chains: <_>::default() }), ms * MS)
        };
        let times = sampled_ms.iter().map(sample).collect();
        profile.samples.push(Period {
            duration_ns: 10_000 * MS,
            passes: 100,
            times,
            ..<_>::default()
        });
        Self(profile)
    }

    /// Adds a sampled stack, whose kernel frames come after a `|`.
    fn with(mut self, line: Activity, stack: &str, ms: u64) -> Self {
        let (user, kernel) = stack.split_once('|').unwrap_or((stack, ""));
        let frames = |names: &str, origin| {
            Vec::from_iter(names.split_whitespace().map(|name| Frame::new(name, origin)))
        };
        let frames = [frames(user, Origin::User), frames(kernel, Origin::Kernel)].concat();
        self.0.stacks.add_stack(&Self::ID, line, &frames, Weight { ns: ms * MS, samples: 1 });
        self
    }

    /// The milliseconds of each stack in the flamegraph, without the process's name.
    fn drawn(&self, mode: Mode) -> Vec<(String, u64)> {
        let flame = Flame::new(&self.0, mode);
        let line = |(&node, ns): (&Node, &u64)| {
            let names =
                Vec::from_iter(flame.tree.path(node).into_iter().skip(1).map(|it| &*it.name));
            (names.join(" "), (ns + MS / 2) / MS)
        };
        Vec::from_iter(flame.stacks.iter().map(line).collect::<BTreeMap<_, _>>())
    }
}

fn stacks(expected: &[(&str, u64)]) -> Vec<(String, u64)> {
    expected.iter().map(|&(stack, ms)| (stack.to_owned(), ms)).collect()
}

#[test]
fn kernel_entry_is_scaled_up_from_the_windows_and_taken_from_where_the_timer_put_it() {
    let traced = [(Activity::User, 300), (Activity::Syscall, 100), (Activity::Entry, 100)];
    let capture = Capture::new(&traced, &[(State::Running, None, 10_000)])
        .with(Activity::User, "main compute", 5500)
        .with(Activity::User, "main read", 1500)
        .with(Activity::Syscall, "main read | do_syscall_64", 1000)
        .with(Activity::Syscall, "main read | do_syscall_64 __x64_sys_read", 2000)
        .with(Activity::Entry, "main read", 100);
    let expected = [
        ("main compute", 5500),
        ("main read", 500),
        ("main read [kernel entry]", 2000),
        ("main read do_syscall_64 __x64_sys_read", 2000),
    ];
    assert_eq!(capture.drawn(Mode::Cpu), stacks(&expected));
}

#[test]
fn kernel_entry_is_no_more_than_the_timer_saw_once_the_syscalls_have_stopped() {
    let traced = [(Activity::User, 100), (Activity::Syscall, 100), (Activity::Entry, 300)];
    let capture = Capture::new(&traced, &[(State::Running, None, 10_000)])
        .with(Activity::User, "main compute", 9000)
        .with(Activity::User, "main read", 400)
        .with(Activity::Syscall, "main read | do_syscall_64", 200)
        .with(Activity::Entry, "main read", 300);
    assert_eq!(capture.drawn(Mode::System), stacks(&[("main read [kernel entry]", 600)]));
}

#[test]
fn sleep_is_divided_as_in_the_windows_unless_the_sampler_clearly_disagrees() {
    let drawn = |read_ms, poll_ms, futex_ms| {
        let waits = [("read", read_ms), ("poll", poll_ms), ("futex", futex_ms)];
        let sampled = waits.map(|(name, ms)| (State::Asleep, Some(name), ms));
        Capture::new(&[(Activity::Blocked, 500)], &sampled)
            .with(Activity::Blocked, "load | __x64_sys_read", 100)
            .with(Activity::Blocked, "serve | __x64_sys_poll", 400)
            .drawn(Mode::Offcpu)
    };
    let (read, poll) = ("load __x64_sys_read [blocked]", "serve __x64_sys_poll [blocked]");
    assert_eq!(drawn(2500, 7500, 0), stacks(&[(read, 2000), (poll, 8000)]));
    assert_eq!(drawn(7000, 3000, 0), stacks(&[(read, 7000), (poll, 3000)]));
    // No window saw this wait, so no stack is made up for it.
    let missed = ("[unsampled] [futex] [blocked]", 500);
    assert_eq!(drawn(1900, 7600, 500), stacks(&[missed, (read, 1900), (poll, 7600)]));
}

#[test]
fn a_stack_that_does_not_show_its_syscall_keeps_its_time() {
    let capture =
        Capture::new(&[(Activity::Blocked, 500)], &[(State::Asleep, Some("pselect6"), 10_000)]);
    let capture = capture.with(Activity::Blocked, "serve | [kernel]", 500);
    assert_eq!(capture.drawn(Mode::Wall), stacks(&[("serve [kernel] [blocked]", 10_000)]));
}
