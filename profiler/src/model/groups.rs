//! Rows, gathered by process, thread or name, in bounded memory.

use std::collections::BTreeMap;

use profiler_common::ledger::Totals;

use super::{Activity, Ledger, OTHER, Operation, Prices, Row, Section};

/// Past this many rows and groups together, new groups are summed as [`GroupId::Other`].
pub const MAX_ROWS: usize = 100_000;

/// Past this many rows in one group, new futexes or queries are summed in one.
pub const MAX_GROUP_ROWS: usize = 2_000;

/// An id and a start time, which together outlast the reuse of the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId {
    /// `None` outside the profiler's PID namespace.
    pub id: Option<u32>,
    /// Since boot.
    pub started_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum GroupId {
    Process(TaskId),
    Thread { process: TaskId, thread: TaskId },
    Name(String),
    Other,
}

/// The latest names of a group's process and, where it is one thread, of that.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Names {
    pub process: String,
    pub thread: Option<String>,
    /// What it does for its server, where that is known.
    pub role: Option<String>,
}

impl Names {
    pub fn label(&self) -> String {
        self.role
            .as_ref()
            .map_or_else(|| self.process.clone(), |role| format!("{}: {role}", self.process))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub names: Names,
    pub rows: Rows,
    /// The ledgers of its threads, summed.
    pub time: Ledger,
}

/// In order. Most groups have few rows, and a tree's first node would hold room for eleven.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows(Vec<(Operation, Row)>);

impl Rows {
    pub fn iter(&self) -> impl Iterator<Item = (&Operation, &Row)> {
        self.0.iter().map(|(operation, row)| (operation, row))
    }

    pub fn values(&self) -> impl Iterator<Item = &Row> {
        self.0.iter().map(|(_, row)| row)
    }

    fn find(&self, operation: &Operation) -> Result<usize, usize> {
        self.0.binary_search_by(|(known, _)| known.cmp(operation))
    }

    /// The row, which is made if need be.
    pub fn entry(&mut self, operation: Operation) -> &mut Row {
        let place = self.find(&operation).unwrap_or_else(|place| {
            if self.0.len() == self.0.capacity() {
                self.0.reserve_exact(1 + self.0.len() / 8);
            }
            self.0.insert(place, (operation, Row::default()));
            place
        });
        &mut self.0[place].1
    }
}

impl Group {
    pub fn is_empty(&self) -> bool {
        self.rows.0.is_empty() && self.time == Ledger::default()
    }

    /// Takes in another's time and rows, but not its futexes, whose addresses are its own.
    pub fn add(&mut self, other: &Self) {
        self.time.add(&other.time);
        for (operation, row) in
            other.rows.iter().filter(|(operation, _)| operation.section != Section::Futexes)
        {
            self.rows.entry(operation.clone()).add(row);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Groups {
    groups: BTreeMap<GroupId, Group>,
    row_count: usize,
    /// Operations that [`MAX_ROWS`] sent to [`GroupId::Other`].
    pub past_limit: u64,
}

impl Groups {
    pub fn iter(&self) -> impl Iterator<Item = (&GroupId, &Group)> {
        self.groups.iter()
    }

    /// Takes note of a group's latest names, if it has any rows.
    pub fn rename(&mut self, id: &GroupId, names: &Names) {
        if let Some(group) = self.groups.get_mut(id) {
            // A process that has let go of its memory no longer shows its role.
            let role = names.role.clone().or(group
                .names
                .role
                .take()
                .filter(|_| group.names.process == names.process));
            group.names = Names { role, ..names.clone() };
        }
    }

    fn is_full(&self) -> bool {
        self.row_count + self.groups.len() >= MAX_ROWS
    }

    /// The group, which is made if need be; and whether the limit has put another in its place.
    fn group(&mut self, id: &GroupId, names: &Names) -> (&mut Group, bool) {
        let is_refused = self.is_full() && !self.groups.contains_key(id);
        let id = if is_refused { &GroupId::Other } else { id };
        let group = self.groups.entry(id.clone()).or_insert_with(|| Group {
            names: match id {
                GroupId::Other => Names { process: OTHER.to_owned(), ..Names::default() },
                _ => names.clone(),
            },
            ..Group::default()
        });
        (group, is_refused)
    }

    /// Changes a row, which is made if need be.
    pub fn update(
        &mut self,
        id: &GroupId,
        names: &Names,
        mut operation: Operation,
        change: impl FnOnce(&mut Row),
    ) {
        let is_full = self.is_full();
        let (group, mut is_refused) = self.group(id, names);
        // Only futexes and queries can give one group rows without end.
        if (is_full || group.rows.0.len() >= MAX_GROUP_ROWS)
            && matches!(operation.section, Section::Futexes | Section::Queries)
            && group.rows.find(&operation).is_err()
        {
            (operation.name, is_refused) = (OTHER.into(), true);
        }
        let is_new = group.rows.find(&operation).is_err();
        let row = group.rows.entry(operation);
        let operations =
            |row: &Row| if is_refused { row.latency.count() + row.unfinished.count } else { 0 };
        let before = operations(row);
        change(row);
        self.past_limit += operations(row) - before;
        self.row_count += usize::from(is_new);
    }

    /// Keeps the names of a group that may have nothing but stacks.
    pub fn introduce(&mut self, id: &GroupId, names: &Names) {
        self.group(id, names);
    }

    /// Takes what the probes report.
    pub fn add_time(&mut self, id: &GroupId, names: &Names, time: &Totals) {
        self.add_ledger(id, names, &time.into());
    }

    pub fn add_ledger(&mut self, id: &GroupId, names: &Names, time: &Ledger) {
        if *time != Ledger::default() {
            self.group(id, names).0.time.add(time);
        }
    }

    /// Call this once, when all of an interval's time is in.
    pub fn estimate_entry(&mut self, prices: Prices) {
        self.groups.values_mut().for_each(|group| group.time.estimate_entry(prices));
    }

    /// From `user` to `kernel_other`, as far as there is any.
    pub(super) fn move_user_time(&mut self, id: &GroupId, ns: u64) {
        if let Some(group) = self.groups.get_mut(id) {
            group.time.move_user_time(Activity::KernelOther, ns);
        }
    }

    /// Adds groups from a later time.
    pub fn add(&mut self, later: &Self) {
        later.iter().for_each(|(id, group)| self.add_group(id, &group.names, group));
        self.past_limit += later.past_limit;
    }

    pub(super) fn add_group(&mut self, id: &GroupId, names: &Names, group: &Group) {
        for (operation, row) in group.rows.iter().filter(|(_, row)| row.has_ended_operations()) {
            self.update(id, names, operation.clone(), |sum| sum.add(row));
        }
        self.add_ledger(id, names, &group.time);
        if group.is_empty() {
            self.introduce(id, names);
        }
        self.rename(id, names);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Abi, Histogram, Section};

    fn process(pid: u32) -> GroupId {
        GroupId::Process(TaskId { id: Some(pid), started_ns: 0 })
    }

    fn add_read(groups: &mut Groups, pid: u32, change: impl FnOnce(&mut Row)) {
        let read = Operation { section: Section::Syscalls(Abi::Native), name: "read".into() };
        groups.update(&process(pid), &Names::default(), read, change);
    }

    fn count(groups: &Groups, id: &GroupId) -> u64 {
        groups.groups[id].rows.values().map(|row| row.latency.count()).sum()
    }

    #[test]
    fn past_the_limit_new_processes_are_summed_and_counted_and_old_ones_go_on() {
        let mut groups = Groups::default();
        for pid in (0..MAX_ROWS as u32 / 2 + 50).chain([7]) {
            add_read(&mut groups, pid, |row| row.latency.add(&Histogram::of(&[100])));
        }
        assert_eq!(groups.iter().count(), MAX_ROWS / 2 + 1);
        assert_eq!((count(&groups, &GroupId::Other), groups.past_limit), (50, 50));
        assert_eq!(count(&groups, &process(7)), 2);
    }

    #[test]
    fn a_call_in_progress_is_left_to_the_interval_in_which_it_ends() {
        let (mut interval, mut sum) = (Groups::default(), Groups::default());
        add_read(&mut interval, 1, |row| row.in_progress.add(1, 500));
        sum.add(&interval);
        assert_eq!(sum, Groups::default());
    }
}
