//! Checks the chains of made-up passes, and of random ones against a search by brute force.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::{cycles::LASTING_NS, routes::MAX_ROOTS, *};
use crate::capture::look::Holder;
use crate::model::samples::{
    Actor,
    ChainEnd::*,
    Object,
    ObjectKind::{self, *},
    State,
};

/// The looks of every thread, by PID.
#[derive(Default)]
struct Machine(BTreeMap<u32, Vec<Look>>);

impl Threads for Machine {
    fn share(&mut self, status: Status) -> Arc<Status> {
        Arc::new(status)
    }

    fn look_at(&mut self, holders: &[Holder]) -> Vec<Look> {
        let threads = |holder: &Holder| match holder {
            Holder::Process(pid) => self.0.get(pid),
            _ => None,
        };
        holders.iter().filter_map(threads).flatten().cloned().collect()
    }

    fn has_unseen_threads(&self, pid: u32) -> bool {
        pid == LARGE_PROCESS
    }

    fn client_of(&mut self, _: &Look) -> Option<Arc<Actor>> {
        Some(thread(99, Other, &[]).status.actor)
    }
}

/// The PID of a process of which only some threads are looked at.
const LARGE_PROCESS: u32 = 777;

fn pid(status: &Status) -> u32 {
    status.actor.pid.unwrap()
}

/// The only thread of a process, which waits for an object of some kind behind other processes.
fn thread(pid: u32, kind: ObjectKind, holders: &[u32]) -> Look {
    let status = Status {
        actor: Arc::new(Actor { pid: Some(pid), tid: Some(pid), ..Actor::default() }),
        state: State::Asleep,
        object: Some(Arc::new(Object::new(kind, "object"))),
        ..Status::default()
    };
    Look {
        status,
        holders: holders.iter().map(|&it| Holder::Process(it)).collect(),
        ..<_>::default()
    }
}

fn with(mut look: Look, change: impl FnOnce(&mut Look)) -> Look {
    change(&mut look);
    look
}

fn idle(look: Look) -> Look {
    with(look, |look| look.status.is_idle = true)
}

/// Runs each pass at its time, and returns the samples of the last one by thread id.
fn run(passes: &[(u64, &[Look])], others: &[Look]) -> HashMap<u32, Sample> {
    let (mut graph, mut samples) = (Graph::default(), HashMap::default());
    for &(now_ns, looks) in passes {
        let mut machine = Machine::default();
        for look in looks.iter().chain(others) {
            machine.0.entry(pid(&look.status)).or_default().push(look.clone());
        }
        let waiters = looks.iter().filter(|look| !look.holders.is_empty()).cloned();
        samples = graph.follow(waiters.collect(), now_ns, &mut machine);
    }
    samples
}

fn lasting(looks: &[Look]) -> HashMap<u32, Sample> {
    run(&[(0, looks), (LASTING_NS, looks)], &[])
}

fn chains(sample: &Sample) -> Vec<(Vec<u32>, ChainEnd)> {
    let pids = |chain: &Chain| chain.links.iter().map(|link| pid(link)).collect();
    sample.chains.iter().map(|chain| (pids(chain), chain.end)).collect()
}

#[test]
fn a_chain_crosses_kinds_and_ends_at_a_stopped_process_that_is_no_target() {
    let stopped = with(thread(3, Pipe, &[4]), |look| look.status.state = State::Stopped);
    let others = [thread(2, Pipe, &[3]), stopped, thread(4, Other, &[])];
    let samples = run(&[(0, &[thread(1, DatabaseLock, &[2])])], &others);
    assert_eq!(chains(&samples[&1]), [(vec![2, 3], Root)]);
}

#[test]
fn a_session_that_awaits_its_client_is_named_with_it_and_is_not_idle() {
    let session = with(idle(thread(2, Socket, &[1])), |look| {
        (look.awaits_client, look.status.session) = (true, Some(Arc::default()));
    });
    let samples = lasting(&[thread(1, DatabaseLock, &[2]), session]);
    assert_eq!(chains(&samples[&1]), [(vec![2], AwaitsClient)]);
    let root = &samples[&2].status;
    let client = root.session.as_ref().unwrap().client_process.as_ref().unwrap();
    assert_eq!((root.is_idle, client.pid), (false, Some(99)));
}

#[test]
fn only_a_cycle_of_locks_that_lasts_without_a_break_is_a_deadlock() {
    let cycle = |kind| [thread(3, Futex, &[2]), thread(2, kind, &[1]), thread(1, FileLock, &[2])];
    let end = |passes: &[(u64, &[Look])]| chains(&run(passes, &[])[&3]);
    let (locks, mixed) = (cycle(DatabaseLock), cycle(Pipe));
    assert_eq!(end(&[(0, &locks), (LASTING_NS, &locks)]), [(vec![2, 1], Deadlock)]);
    assert_eq!(end(&[(0, &locks), (LASTING_NS - 1, &locks)]), [(vec![2, 1], Cut)]);
    assert_eq!(end(&[(0, &locks), (1, &[]), (LASTING_NS, &locks)]), [(vec![2, 1], Cut)]);
    assert_eq!(end(&[(0, &mixed), (LASTING_NS, &mixed)]), [(vec![2, 1], Cut)]);
}

#[test]
fn a_process_with_several_threads_is_followed_but_never_called_deadlocked() {
    let second = with(idle(thread(2, Other, &[])), |look| {
        Arc::make_mut(&mut look.status.actor).tid = Some(3);
    });
    let samples = lasting(&[thread(1, FileLock, &[2]), second, thread(2, FileLock, &[1])]);
    assert_eq!(chains(&samples[&1]), [(vec![2, 1], Cut)]);
}

#[test]
fn a_chain_ends_at_a_process_whose_busy_threads_may_not_all_have_been_seen() {
    let second = with(idle(thread(LARGE_PROCESS, Other, &[])), |look| {
        Arc::make_mut(&mut look.status.actor).tid = Some(3);
    });
    let others = [second, thread(LARGE_PROCESS, FileLock, &[4]), thread(4, Other, &[])];
    let samples = run(&[(0, &[thread(1, Pipe, &[LARGE_PROCESS])])], &others);
    assert_eq!(chains(&samples[&1]), [(vec![LARGE_PROCESS], Root)]);
}

#[test]
fn a_parent_is_idle_for_as_long_as_its_child_is() {
    let family = |child| [idle(thread(1, Child, &[2])), idle(thread(2, Child, &[3])), child];
    let samples = lasting(&family(idle(thread(3, Other, &[]))));
    assert!(samples.values().all(|sample| sample.status.is_idle && sample.chains.is_empty()));
    let parent = &lasting(&family(thread(3, Other, &[])))[&1];
    assert_eq!((parent.status.is_idle, chains(parent)), (false, vec![(vec![2, 3], Root)]));
}

#[test]
fn a_process_that_reused_a_holders_pid_is_not_named() {
    let waiter = with(thread(1, Pipe, &[2]), |look| look.holders_read_ns = Some(10));
    let later =
        with(thread(2, Other, &[]), |it| Arc::make_mut(&mut it.status.actor).started_ns = 11);
    let sample = &lasting(&[waiter, later])[&1];
    assert!(sample.chains.is_empty() && sample.status.unknown.is_some());
}

#[test]
fn long_queues_and_many_roots_are_bounded() {
    let queue: Vec<_> = (0..2000).map(|pid| thread(pid + 1, DatabaseLock, &[pid])).collect();
    let samples = run(&[(0, &queue)], &[thread(0, Other, &[])]);
    assert_eq!(chains(&samples[&16]), [((0..16).rev().collect(), Root)]);
    assert_eq!(chains(&samples[&2000]), [((1984..2000).rev().collect(), Cut)]);

    let readers: Vec<_> = (1..100).map(|pid| thread(pid, Other, &[])).collect();
    let writer = thread(0, DatabaseLock, &Vec::from_iter(1..100));
    assert_eq!(run(&[(0, &[writer])], &readers)[&0].chains.len(), MAX_ROOTS);
}

const NODES: usize = 9;
const FAR: usize = 1000;

/// The fewest edges, and at least one, from each node to each other, by the Floyd-Warshall algorithm.
fn distances(has_edge: impl Fn(usize, usize) -> bool) -> [[usize; NODES]; NODES] {
    use std::array::from_fn;
    let mut all: [[_; NODES]; NODES] =
        from_fn(|a| from_fn(|b| if has_edge(a, b) { 1 } else { FAR }));
    for via in 0..NODES {
        all = from_fn(|a| from_fn(|b| all[a][b].min(all[a][via] + all[via][b])));
    }
    all
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn every_waiter_gets_the_shortest_chain_to_each_root_that_it_can_reach(
        nodes in vec((prop::bool::weighted(0.7), vec(0..NODES as u32, 0..3)), NODES),
    ) {
        let has_edge = |from: usize, to: usize| nodes[from].1.contains(&(to as u32));
        let (any, locks) = (distances(has_edge), distances(|a, b| nodes[a].0 && has_edge(a, b)));
        let leads = |far: &[[usize; NODES]; NODES], node: usize| {
            (0..NODES).find(|&other| far[node][other] < FAR && far[other][node] < FAR) == Some(node)
        };
        let is_closed = |node: usize| {
            (0..NODES).all(|to| any[node][to] == FAR || (any[to][node] < FAR && !leads(&locks, to)))
        };
        let end = |node: usize| match () {
            () if nodes[node].1.is_empty() => Some(Root),
            () if leads(&locks, node) => Some(Deadlock),
            () => (leads(&any, node) && is_closed(node)).then_some(Cut),
        };

        let look = |pid: usize| thread(pid as u32, if nodes[pid].0 { Futex } else { Pipe }, &nodes[pid].1);
        let samples = lasting(&Vec::from_iter((0..NODES).rev().map(look)));
        for node in (0..NODES).filter(|&node| !nodes[node].1.is_empty()) {
            let roots = (0..NODES).filter(|&root| any[node][root] < FAR);
            let expected: BTreeSet<_> = roots.filter_map(|it| Some((it, any[node][it], end(it)?))).collect();
            let mut found = BTreeSet::new();
            for (pids, end) in chains(&samples[&(node as u32)]) {
                let step = |from, &to| has_edge(from, to as usize).then_some(to as usize);
                prop_assert!(found.insert((pids.iter().try_fold(node, step).unwrap(), pids.len(), end)));
            }
            prop_assert!(!found.is_empty());
            prop_assert_eq!(found, expected);
        }
    }
}
