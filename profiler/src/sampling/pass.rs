//! One pass of the sampler: looks at every task, describes the waits that have changed, follows their
//! holders, and charges the time since the previous pass.

use std::{io, mem, sync::Arc};

use foldhash::{HashMap, HashSet};
use profiler_common::layout::Field;

use super::{
    account::{self, Awake, Usage, Weighted},
    cgroups::Quotas,
    cpus::{CpuShares, Turn},
    decode::{self, Decoder},
    idle,
    stacks::StackNames,
    tally::Tally,
    tasks::{self, Changes, Moment, Tasks, Thread},
};
use crate::{
    capture::{application::Application, look::Holder, task_iterator::TaskIterator},
    model::samples::{Chain, ChainEnd, Period, Samples, State, Status},
};

/// How many holders deep the tasks that are not targets are described.
const MAX_HOLDER_DEPTH: usize = 32;
/// The time after which a sleep's claim on unseen sleep has halved, in nanoseconds.
const HALF_LIFE_NS: f64 = 1e9;
/// The most sleeps of its peers among which a thread's unseen sleep is divided.
const MAX_PEER_SLEEPS: usize = 8;

/// All that the sampler keeps from one pass to the next.
pub struct Passes {
    iterator: TaskIterator,
    pub application: Option<Box<dyn Application>>,
    pub tasks: Tasks,
    moment: Moment,
    decoder: Decoder,
    stacks: StackNames,
    quotas: Quotas,
    tally: Tally,
    /// The targets that have ended in this period, whose unseen sleep has yet to be divided.
    ended: Vec<Thread>,
}

impl Passes {
    pub fn new(iterator: TaskIterator, application: Option<Box<dyn Application>>) -> Self {
        Self {
            iterator,
            application,
            tasks: Tasks::default(),
            moment: Moment::default(),
            decoder: Decoder::default(),
            stacks: StackNames::new(),
            quotas: Quotas::default(),
            tally: Tally::default(),
            ended: Vec::new(),
        }
    }

    /// Makes a pass, and returns what it found to have changed. `clock` gives the time in nanoseconds. After
    /// an error, the threads that the pass did not reach are taken not to have changed.
    pub fn run(&mut self, clock: impl Fn() -> u64) -> (Changes, io::Result<()>) {
        self.application.iter_mut().for_each(|application| application.before_pass());
        let (now_ns, previous) = (clock(), self.moment);
        let elapsed_ns = if previous.pass == 0 { 0 } else { now_ns - previous.now_ns };
        self.moment = Moment { pass: previous.pass + 1, now_ns, elapsed_ns };

        let may_change = |thread: &Thread| {
            let look = &thread.look;
            // A futex wait that has lasted for a whole pass was not brief after all.
            thread.sleeps_often && !look.status.is_idle
                || thread.held_in == previous.pass
                || is_behind_holders(thread)
                || self.application.as_ref().is_some_and(|it| it.may_change(look))
        };
        let (mut changes, passed) = self.tasks.update(&self.iterator, self.moment, may_change);
        for mut thread in changes.ended.drain(..) {
            if let Some(account) = &mut thread.account {
                account.close(previous.now_ns, elapsed_ns, &mut self.tally);
                self.ended.push(thread);
            }
        }
        let mut described = mem::take(&mut changes.stale);
        self.describe(&described);
        self.describe_holders(&mut described);
        let chains = self.follow_holders(&described);
        self.charge(&described, chains, &changes.turns);
        (changes, passed)
    }

    /// The start of the latest pass, on the clock that [`Self::run`] was given.
    pub fn now_ns(&self) -> u64 {
        self.moment.now_ns
    }

    /// Makes the looks of some tasks anew, by running each stage over them.
    fn describe(&mut self, tids: &[u32]) {
        let mut threads = Vec::with_capacity(tids.len());
        for &tid in tids {
            let Some(task) = self.tasks.get_mut(tid) else { continue };
            let details = &*task.details;
            let mut thread = task.thread.take().unwrap_or_else(|| Thread::new(tid, details).into());
            let Thread { look, actor, sleeps_often, .. } = &mut *thread;
            self.decoder.fill(look, actor, details);
            look.still_ns = self.moment.now_ns - task.ran_at_ns;
            look.has_run = look.still_ns == 0;
            *sleeps_often &= look.has_run;
            look.status.is_idle = look.status.state == State::Asleep
                && idle::by_syscall(details, self.decoder.syscall(details), *sleeps_often);
            thread.described_in = self.moment.pass;
            threads.push((tid, thread));
        }

        if let Some(application) = &mut self.application {
            application
                .describe(&mut threads.iter_mut().map(|(_, it)| &mut it.look).collect::<Vec<_>>());
        }
        for (_, thread) in &mut threads {
            self.complete(thread);
            if thread.look.status.state == State::Throttled {
                self.quotas.describe(&mut thread.look);
            }
        }
        // OBJECTS: describe the looks in `threads` whose `status.object` is `None` here, and add
        // `Objects::may_change` to `may_change` in `run`.
        for (tid, mut thread) in threads {
            self.application.iter_mut().for_each(|it| it.refine_object(&mut thread.look));
            self.complete(&mut thread);
            if let Some(task) = self.tasks.get_mut(tid) {
                task.thread = Some(thread);
            }
        }
    }

    /// Decides whether a thread is idle by what is known so far, and names its stack if it is not.
    fn complete(&mut self, Thread { look, stack, .. }: &mut Thread) {
        idle::overrule(look);
        if !look.status.is_idle && look.status.stack.is_none() {
            look.status.stack = self.stacks.get(stack, &self.iterator);
        }
    }

    /// Describes everyone who holds up one of the `described` threads, directly or not, and appends them.
    fn describe_holders(&mut self, described: &mut Vec<u32>) {
        let mut start = 0;
        for _ in 0..MAX_HOLDER_DEPTH {
            let threads = described[start..].iter().filter_map(|&tid| self.thread(tid));
            let holders =
                threads.filter(|it| is_behind_holders(it)).flat_map(|it| &it.look.holders);
            let mut tids: Vec<_> = holders.filter_map(|it| self.tasks.tid_of(it)).collect();
            tids.retain(|&tid| {
                self.thread(tid).is_none_or(|it| it.described_in != self.moment.pass)
            });
            tids.sort_unstable();
            tids.dedup();
            if tids.is_empty() {
                break;
            }
            self.describe(&tids);
            start = described.len();
            described.extend(tids);
        }
    }

    fn thread(&self, tid: u32) -> Option<&Thread> {
        self.tasks.get(tid)?.thread.as_deref()
    }

    /// Finds the chains of holders of each target that waits behind any.
    fn follow_holders(&mut self, described: &[u32]) -> HashMap<u32, Vec<Chain>> {
        let mut chains = HashMap::default();
        for &tid in described {
            let Some(thread) = self.tasks.get(tid).and_then(|task| task.thread.as_deref()) else {
                continue;
            };
            if thread.account.is_none() || !is_behind_holders(thread) {
                continue;
            }
            // GRAPH: replace these chains of one link. `self.tasks.look(holder)` gives any holder's look, and
            // `self.tally.status` shares a link's status.
            let direct = thread.look.holders.iter().filter_map(|holder| {
                let status = match holder {
                    Holder::Other(actor) => {
                        Status { actor: Arc::clone(actor), ..Status::default() }
                    }
                    _ => self.tasks.look(holder)?.status.clone(),
                };
                Some(Chain { links: vec![self.tally.status(status)], end: ChainEnd::Root })
            });
            chains.insert(tid, direct.collect());
        }
        chains
    }

    /// Charges the time since the previous pass to the targets that have been described.
    fn charge(&mut self, described: &[u32], mut chains: HashMap<u32, Vec<Chain>>, turns: &[Turn]) {
        let Moment { pass, now_ns, elapsed_ns } = self.moment;
        let links = chains.values().flatten().flat_map(|chain| &chain.links);
        let holders: HashSet<_> = links.filter_map(|link| link.actor.tid).collect();
        let shares =
            CpuShares::new(turns, elapsed_ns, |turn, is_group| self.cpu_holder(turn, is_group));
        let queues_throttled = !self.iterator.reads(Field::TaskThrottled);
        for &tid in described {
            let Some(task) = self.tasks.get_mut(tid) else { continue };
            let Some(Thread { look, usage, held_in, account: Some(account), .. }) =
                task.thread.as_deref_mut()
            else {
                continue;
            };
            let mut holding = None;
            if holders.contains(&tid) {
                *held_in = pass;
                holding = Some(Status { is_idle: false, ..look.status.clone() });
            }
            let status = holding.as_ref().unwrap_or(&look.status);
            let sample = self.tally.sample(status, chains.remove(&tid).unwrap_or_default());
            let usage = usage.take().unwrap_or(Usage { elapsed_ns, ..Usage::default() });
            let awake = Awake {
                turn: tasks::turn(tid, &task.details, usage.ran_ns),
                cpu: decode::cpu(&task.details),
                cpu_object: self.decoder.cpu(&task.details),
                shares: &shares,
                queues_throttled,
            };
            account.charge((status, sample), (usage, now_ns), &awake, &mut self.tally);
        }
    }

    /// The status of a task that took a CPU from others, or with `is_group` of all that have its name.
    fn cpu_holder(&mut self, turn: &Turn, is_group: bool) -> Option<Arc<Status>> {
        let task = self.tasks.get(turn.tid)?;
        let mut seen = Status::default();
        match task.thread.as_ref().filter(|thread| thread.described_in == self.moment.pass) {
            Some(thread) if !is_group => seen.clone_from(&thread.look.status),
            _ => seen.actor = Arc::new(decode::actor(turn.tid, &task.details)),
        }
        if is_group {
            seen.actor = self.tally.peers(&seen.actor);
        }
        Some(self.tally.status(account::running(&seen, decode::cpu(&task.details))))
    }

    /// Completes a period that ends with the latest pass, and appends it to `samples`.
    pub fn end_period(&mut self, mut period: Period, samples: &mut Samples) {
        self.tasks.forget_former_holders(self.moment.pass);
        let mut ended = mem::take(&mut self.ended);
        let running = self.tasks.threads_mut().filter_map(|thread| {
            thread.account.as_mut()?.catch_up(self.moment.now_ns, &mut self.tally);
            Some(thread)
        });
        let threads: Vec<_> = running.chain(&mut ended).collect();
        let peers = sleeps_of_peers(&threads);
        let decay = 0.5_f64.powf(period.duration_ns as f64 / HALF_LIFE_NS);
        for Thread { look, account, .. } in threads {
            let Some(account) = account else { continue };
            let peers = account.needs_peers().then(|| peers.get(&kind(&look.status))).flatten();
            account.end_period(
                &look.status,
                peers.map_or(&[], Vec::as_slice),
                decay,
                &mut self.tally,
            );
        }
        self.quotas.end_period();
        period.times = self.tally.end_period();
        self.application.iter_mut().for_each(|it| it.end_period(&mut period, samples));
        samples.push(period);
    }
}

/// Whether a thread is held up by someone. An idle thread is not, even if its object has another end.
fn is_behind_holders(thread: &Thread) -> bool {
    !thread.look.holders.is_empty() && !thread.look.status.is_idle
}

/// A process's name and role. The threads that share them are each other's peers.
type Kind = (Arc<str>, Option<Arc<str>>);

fn kind(status: &Status) -> Kind {
    (Arc::clone(&status.actor.name), status.actor.role.clone())
}

/// The sleeps that stand for those of the threads which have never been seen asleep, by their kind.
fn sleeps_of_peers(threads: &[&mut Thread]) -> HashMap<Kind, Vec<Weighted>> {
    let accounts = threads.iter().filter_map(|it| Some((&it.look.status, it.account.as_ref()?)));
    let needy = accounts.clone().filter(|(_, account)| account.needs_peers());
    let mut peers: HashMap<_, Vec<Weighted>> =
        needy.map(|(own, _)| (kind(own), Vec::new())).collect();
    for (status, account) in accounts.filter(|(_, account)| !account.sleeps.is_empty()) {
        let Some(sums) = peers.get_mut(&kind(status)) else { continue };
        for (sample, weight) in &account.sleeps {
            let Status { state, is_idle, syscall, event, .. } = &*sample.status;
            let is_alike = |it: &Status| {
                (&it.state, &it.is_idle, &it.syscall, &it.event) == (state, is_idle, syscall, event)
            };
            match sums.iter_mut().find(|(known, _)| is_alike(&known.status)) {
                Some((_, sum)) => *sum += weight,
                None => sums.push((Arc::clone(sample), *weight)),
            }
        }
    }
    for sums in peers.values_mut() {
        sums.sort_by(|a, b| b.1.total_cmp(&a.1));
        sums.truncate(MAX_PEER_SLEEPS);
    }
    peers
}
