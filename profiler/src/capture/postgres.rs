//! The collector of PostgreSQL's roles, wait events and query ids. It has no hook of its own.

use profiler_common::{
    config::Config,
    layout::Field::*,
    postgres::{Status, part, part_of},
};

use super::{Label, collector::Collector, user_memory};
use crate::{model::collector, postgres::Servers};

pub const COLLECTOR: Collector = Collector {
    name: collector::POSTGRES,
    is_refinement: true,
    checks: &[user_memory::check],
    hooks: &[],
    fields: &[TaskMemory, MmProgram, MmCodeStart, MmCodeEnd, FileInode, InodeNumber],
    enable: |config| config.server_count = config.wanted_servers,
};

pub(super) fn configure(servers: &Servers, config: &mut Config) {
    config.wanted_servers = servers.layouts().len() as u32;
    config.servers.iter_mut().zip(servers.layouts()).for_each(|(place, layout)| *place = layout);
}

/// What the query that runs at the capture's end has still to be given: its open call, and its user time.
pub(super) fn open_query(
    status: Status,
    call: u64,
    call_ns: u64,
    user_ns: u64,
) -> impl Iterator<Item = (Label, u64)> {
    let part = part_of(status.wait, call as u32).filter(|_| status.query_id != 0);
    let parts = part.into_iter().flat_map(move |part| [(part, call_ns), (part::USER, user_ns)]);
    parts.filter(|part| part.1 != 0).map(move |(part, ns)| (query_label(status.query_id, part), ns))
}

pub(super) fn query_label(id: u64, part: u32) -> Label {
    let part = match part {
        part::USER => "user",
        part::READ => "read",
        part::OTHER_IO => "other_io",
        part::LOCK => "lock",
        _ => "other",
    };
    Label::new(&crate::postgres::families::QUERIES, crate::model::Label::Id(id as i64))
        .with_part(part)
}
