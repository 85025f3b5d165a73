//! Finds the cgroup whose CPU quota throttles a thread.
//!
//! Reading a cgroup's files can wait for a lock that any change to the machine's cgroups holds, so a thread
//! of its own reads them. The answer to a question serves the passes after the one that asked it.

use std::{
    path::Path,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use crate::{
    capture::look::{Holder, Look},
    machine::cgroups::{self, Membership},
    model::samples::{Actor, ActorKind, Object, ObjectKind, Status, Text},
};

/// How long an answer is used before it is asked for again, because a process can move to another cgroup.
const REFRESH: Duration = Duration::from_secs(5);
/// How long the first question about a process waits for its answer, unless an earlier one is still open.
const PATIENCE: Duration = Duration::from_millis(5);

/// A process's PID, and the path of the cgroup whose quota it has used up.
type Answer = (u32, Option<Text>);

struct Known {
    asked_at: Instant,
    quota: Option<(Arc<Object>, Arc<Actor>)>,
}

#[derive(Default)]
pub struct Quotas {
    /// The channels to and from the reading thread, which starts with the first question.
    reader: Option<(Sender<u32>, Receiver<Answer>)>,
    open_questions: usize,
    by_process: HashMap<u32, Known>,
}

impl Quotas {
    /// Gives the look of a throttled thread its quota as the object, and its cgroup as the holder.
    pub fn describe(&mut self, look: &mut Look) {
        let Some(pid) = look.status.actor.pid else { return };
        self.receive(Duration::ZERO);
        let (known, is_free) = (self.by_process.get(&pid), self.open_questions == 0);
        let is_new = known.is_none();
        if is_new || (is_free && known.is_some_and(|known| known.asked_at.elapsed() > REFRESH)) {
            self.ask(pid);
            self.receive(if is_new && is_free { PATIENCE } else { Duration::ZERO });
        }
        look.holders.clear();
        match self.by_process.get(&pid).and_then(|known| known.quota.clone()) {
            Some((object, cgroup)) => {
                look.status.object = Some(object);
                look.holders
                    .push(Holder::Other(Status { actor: cgroup, ..Status::default() }.into()));
            }
            None => {
                look.status.object = None;
                look.status.unknown = Some("the cgroup with the quota has not been found".into());
            }
        }
    }

    /// Forgets the processes that have not been throttled for a while.
    pub fn end_period(&mut self) {
        self.by_process.retain(|_, known| known.asked_at.elapsed() < 4 * REFRESH);
    }

    fn ask(&mut self, pid: u32) {
        let asked_at = Instant::now();
        self.by_process.entry(pid).or_insert(Known { asked_at, quota: None }).asked_at = asked_at;
        let (questions, _) = self.reader.get_or_insert_with(start_reader);
        self.open_questions += usize::from(questions.send(pid).is_ok());
    }

    fn receive(&mut self, timeout: Duration) {
        while let Some((_, answers)) = self.reader.as_ref().filter(|_| self.open_questions != 0)
            && let Ok((pid, path)) = answers.recv_timeout(timeout)
        {
            self.open_questions -= 1;
            let quota = |name: Text| {
                let object = Object::new(ObjectKind::CpuQuota, Arc::clone(&name));
                (object.into(), Actor { kind: ActorKind::Cgroup, name, ..<_>::default() }.into())
            };
            self.by_process.entry(pid).and_modify(|known| known.quota = path.map(quota));
        }
    }
}

/// Starts the reading thread. If that fails, its channels are closed, and no question gets an answer.
fn start_reader() -> (Sender<u32>, Receiver<Answer>) {
    let ((questions, asked), (answering, answers)) = (mpsc::channel(), mpsc::channel());
    let read = move || asked.iter().try_for_each(|pid| answering.send((pid, find(pid))));
    let _ = thread::Builder::new().name("waits-cgroups".to_owned()).spawn(read);
    (questions, answers)
}

/// Of a process's cgroup and its ancestors, finds the one whose quota has run out most often.
fn find(pid: u32) -> Option<Text> {
    let cgroup = Membership::new(Path::new("/"), Some(pid), None).cgroup("cpu")?;
    let levels = cgroup.levels().zip(cgroups::throttling(&cgroup));
    // A quota that has just run out for the first time has counted a period, but not yet a throttled one.
    let limited = levels.filter(|&(_, [periods, ..])| periods != 0);
    let (folder, _) = limited.max_by_key(|&(_, [_, throttled, _])| throttled)?;
    Some(folder.to_string_lossy().into())
}
