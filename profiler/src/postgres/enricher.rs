//! Adds PostgreSQL's own state to a capture. Probe code reads each process's role (backend type),
//! wait event and query id as numbers, and an [`Enricher`] turns those numbers into names.

use profiler_common::{
    layout::Field::*,
    postgres::{Status, is_idle, part, part_of},
    scan::{Snapshot, slot},
    table::Identity,
};

use super::{families, servers::Servers};
use crate::{
    capture::{
        Collector, Enricher, Globals, RowId, Rows, Stream, Subject, checks,
        enricher::{IntervalEnd, Progress, StackFrames},
    },
    model::{Context, Family, Label, Role, Settings},
};

/// Reads each PostgreSQL process's role, wait event and query id. This eBPF code is not attached to
/// any kernel hook, because the probes of syscalls, faults and stacks call it.
pub const COLLECTOR: Collector = Collector {
    provides: Some("PostgreSQL's roles and wait events"),
    is_refinement: true,
    checks: &[checks::user_memory],
    fields: &[TaskMemory, MmProgram, MmCodeStart, MmCodeEnd, FileInode, InodeNumber],
    streams: &[
        Stream {
            global: "POSTGRES_WAIT_STREAM",
            family: &families::WAITS,
            rows: Rows::FromEnricher,
        },
        Stream {
            global: "POSTGRES_QUERY_STREAM",
            family: &families::QUERIES,
            rows: Rows::Computed(|subject| query_row(subject.value, subject.part)),
        },
    ],
    ..Collector::new(families::COLLECTOR)
};

impl Enricher for Servers {
    fn collector(&self) -> Option<&'static str> {
        self.has_programs().then_some(families::COLLECTOR)
    }

    fn configure(&self, globals: &mut Globals) {
        globals.config.enricher = 1;
        globals.set("POSTGRES_SERVERS", &self.layouts());
    }

    fn complete(&self, identity: &mut Identity) {
        if let Some(role) = self.read_missing_role(identity.pid, identity.process) {
            identity.process.role = role;
        }
    }

    fn role(&self, identity: &Identity) -> Option<Role> {
        self.role_name(identity.process).map(families::role)
    }

    fn row(&self, family: &'static Family, subject: Subject) -> RowId {
        RowId::new(family, self.wait_name(subject.value))
    }

    /// Reports the PostgreSQL wait event of the syscall that a thread is still in. At the capture's
    /// end, the running query is also charged with that syscall and with the user time since the
    /// previous one, which no probe will record.
    fn open_operations(&self, snapshot: &Snapshot, end: IntervalEnd) -> Vec<(RowId, Progress)> {
        let (identity, call) = (&snapshot.identity, snapshot.open[slot::SYSCALL]);
        let Status { wait, query_id } =
            self.read_status(identity.pid, identity.process).unwrap_or_default();
        let mut operations = Vec::new();
        if end.is_last
            && query_id != 0
            && let Some(call_part) = part_of(wait, call.subject as u32)
        {
            let call_ns = if call.since_ns == 0 { 0 } else { end.elapsed_ns(call.since_ns) };
            let parts = [(call_part, call_ns), (part::USER, snapshot.enricher.uncharged_user_ns)];
            for (part, elapsed_ns) in parts.into_iter().filter(|&(_, elapsed_ns)| elapsed_ns != 0) {
                operations.push((query_row(query_id, part), Progress::Finished { elapsed_ns }));
            }
        }
        if wait != 0 {
            let row = RowId::new(&families::WAITS, self.wait_name(wait));
            operations.push((row, Progress::Running { since_ns: call.since_ns }));
        }
        operations
    }

    fn stack_frames(&self, identity: &Identity, status: Option<Status>) -> StackFrames {
        let Status { wait, query_id } =
            status.or_else(|| self.read_status(identity.pid, identity.process)).unwrap_or_default();
        StackFrames {
            work: (query_id != 0 && !is_idle(wait)).then(|| format!("[query {}]", query_id as i64)),
            wait: (wait != 0).then(|| format!("[{}]", self.wait_name(wait))),
        }
    }

    fn settings(&self) -> Settings {
        self.read_settings()
    }

    fn annotate(&self, context: &mut Context) {
        context.notes.extend(self.notes.iter().cloned());
        if let Some(obstacle) = &self.obstacle {
            let reason = format!("{obstacle}; its processes are shown like any others");
            if context.has(families::COLLECTOR) {
                context.notes.push(reason);
            } else {
                context.collectors.insert(families::COLLECTOR.to_owned(), Some(reason));
            }
        }
    }
}

fn query_row(id: u64, part: u32) -> RowId {
    let part = match part {
        part::USER => "user",
        part::READ => "read",
        part::OTHER_IO => "other_io",
        part::LOCK => "lock",
        _ => "other",
    };
    RowId::new(&families::QUERIES, Label::Id(id as i64)).with_part(part)
}
