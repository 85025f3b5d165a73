//! What `diff` compares for PostgreSQL beside the costs: file I/O by wait event, and time by query.
//!
//! The other wait events that are not idle, such as those for locks, are costs in their own right.

use super::{
    families::{QUERIES, WAITS},
    queries::{self, NO_ID},
};
use crate::{
    model::{Names, family::Idleness},
    query::{
        Query,
        cost::{Breakdown, Item, Items, Kind},
        idle::{Cost, Judge},
    },
};

pub const ALL: &[Breakdown] = &[
    Breakdown {
        family: &WAITS,
        title: "I/O wait event",
        needs_ledger: true,
        items: |sides| sides.each_ref().map(file_io),
    },
    Breakdown { family: &QUERIES, title: "query", needs_ledger: true, items: by_query },
];

fn file_io(threads: &Query) -> Items {
    let mut items = Items::new();
    for (names, processes) in threads.by_name() {
        let judge = Judge::new(&names, &processes, |name| threads.context().has(name));
        let events = processes.list(&WAITS).by_key();
        for (key, row) in
            events.iter().filter(|(key, _)| judge.idleness(key) == Idleness::LikeItsSyscall)
        {
            items.insert(Item::of_row(&names, key), judge.cost(key, row));
        }
    }
    items
}

/// Itemises by query id over all roles, so that a parallel worker's time counts for its query. There are no
/// items if neither profile has a query id, if ids were switched on or off between the two, or if their
/// queries were charged in different ways.
fn by_query(sides: &[Query; 2]) -> [Items; 2] {
    let [old, new] =
        sides.each_ref().map(|side| side.context().setting("postgres.compute_query_id"));
    let charged = sides.each_ref().map(queries::charged_with);
    let is_mixed = (0..2).all(|kind| charged.iter().any(|side| side[kind]));
    let sides = sides.each_ref().map(queries::ranked);
    let has_ids = old == new && !is_mixed && sides.iter().flatten().any(|(id, _)| *id != NO_ID);
    let names = Names { process: "postgres".to_owned(), ..Names::default() };
    sides.map(|queries| {
        let items = queries.into_iter().filter(|_| has_ids).map(|(id, times)| {
            let item =
                Item { names: names.clone(), kind: Kind::of(&QUERIES), title: queries::title(&id) };
            (item, Cost { ns: times.total_ns(), ..Cost::default() })
        });
        items.collect()
    })
}
