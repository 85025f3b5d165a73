//! The outputs of `profiler locks` and `profiler funcs`.

use super::{
    common::{Options, header},
    rows::{self, Layout},
};
use crate::{
    document::Block,
    model::{
        Profile, Row,
        families::{FUNCTIONS, SPINLOCKS},
        setting,
    },
    query::Query,
    words::{counted, duration},
};

pub fn locks(profile: &Profile, options: Options) -> Vec<Block> {
    let threads = Query::threads(profile).list(&SPINLOCKS);
    let [one, many] = SPINLOCKS.titles.noun;
    let mut blocks = vec![header(&counted(threads.count(), one, many), profile)];
    if threads.count() != 0 {
        let [spinning, sleeping, runnable] = [
            Row::on_cpu_ns,
            |row: &Row| row.blocked_ns + row.runqueue_ns,
            |row: &Row| row.runqueue_ns,
        ]
        .map(|figure| duration(threads.sum(figure)));
        blocks.push(Block::Line(format!(
            "{spinning} spinning; {sleeping} sleeping, of which {runnable} in the run queue"
        )));
    }
    // The bound is a hundredth of one thread's time.
    if threads.sum(Row::time_ns) < profile.covered_ns(SPINLOCKS.collector) / 100 {
        let text = "That is too little to slow much down. For the locks of a database or a program, use `profiler waits`.";
        blocks.push(Block::Prose(text.to_owned()));
    }
    let table = |query: &Query| rows::table(query, Layout::of(&SPINLOCKS), options);
    blocks.extend(rows::summary_then_each(&threads, &SPINLOCKS, options, Row::time_ns, &table));
    blocks
}

pub fn functions(profile: &Profile, options: Options) -> Vec<Block> {
    let threads = Query::threads(profile).list(&FUNCTIONS);
    let mut blocks = vec![header(&counted(threads.count(), "call", "calls"), profile)];
    blocks.extend(
        profile
            .context
            .setting(setting::FUNCTIONS)
            .map(|names| Block::Prose(format!("Traced: {names}"))),
    );
    let table = |query: &Query| rows::table(query, Layout::of(&FUNCTIONS), options);
    blocks.extend(rows::summary_then_each(&threads, &FUNCTIONS, options, Row::time_ns, &table));
    blocks
}
