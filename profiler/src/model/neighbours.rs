//! Keeps the neighbours of a profile few. A neighbour is a process that is no target, but that uses something
//! which the targets share, such as a disk.

use std::cmp::Reverse;

use super::{
    groups::{GroupId, Groups, Names},
    row::Row,
};

/// The most neighbours that are kept apart. As many again are kept as sums by name, and the rest as `[other]`.
const MAX_NEIGHBOURS: usize = 50;

impl Groups {
    /// Sums the least busy of a profile's neighbours, once there are many. This changes no total.
    pub(super) fn fold_neighbours(&mut self) {
        if self.iter().count() <= 3 * MAX_NEIGHBOURS {
            return;
        }
        self.keep_busiest(|id| id.process().is_some(), Names::shared_group);
        self.keep_busiest(
            |id| matches!(id, GroupId::Name(_)),
            |_| (GroupId::Other, Names::other()),
        );
    }

    fn keep_busiest(
        &mut self,
        is_selected: fn(&GroupId) -> bool,
        place: fn(&Names) -> (GroupId, Names),
    ) {
        // Some operations are only counted, so each counts for a microsecond as well.
        let weight =
            |row: &Row| row.time_ns().saturating_add(row.latency.count().saturating_mul(1000));
        let mut ranked: Vec<_> = self.iter().filter(|(id, _)| is_selected(id)).collect();
        ranked.sort_by_cached_key(|(_, group)| {
            Reverse(group.rows.values().map(weight).fold(0, u64::saturating_add))
        });
        let rest: Vec<_> =
            ranked.into_iter().skip(MAX_NEIGHBOURS).map(|(id, _)| id.clone()).collect();
        for group in rest.iter().filter_map(|id| self.remove(id)).collect::<Vec<_>>() {
            let (id, names) = place(&group.names);
            self.absorb(&id, &names, &group);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use crate::{
        model::{GroupId, Names, Profile, TaskId, families::DISK_READS},
        query::Query,
    };

    #[test]
    fn endless_neighbours_level_off_and_keep_their_total_and_the_busiest() {
        let mut profile = Profile::new(UNIX_EPOCH, <_>::default());
        let id = |pid| GroupId::Process(TaskId { id: Some(pid), started_ns: 0 });
        for pid in 0..5000 {
            let names = Names { process: format!("job{}", pid / 3), ..Names::default() };
            let ns = if pid == 700 { 1_000_000_000 } else { 100 };
            profile
                .neighbours
                .update(&id(pid), &names, DISK_READS.key("sda"), |row| row.add_one(None, ns));
            profile.make_room();
        }
        assert!(
            profile.neighbours.iter().count() <= 150 && profile.neighbours.get(&id(700)).is_some()
        );
        assert_eq!(Query::neighbours(&profile).count(), 5000);
    }
}
