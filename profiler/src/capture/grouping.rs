//! Which threads are summed together.

use profiler_common::table::Identity;

use crate::{
    model::{GroupId, Names, TaskId, name_from_bytes},
    postgres::Servers,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    #[default]
    Process,
    Thread,
    Name,
    /// By name, and a server's processes by what they do for it
    Role,
}

impl Grouping {
    pub fn of(self, identity: &Identity, servers: &Servers) -> (GroupId, Names) {
        let task = |id, started_ns| TaskId { id: Some(id).filter(|&id| id != 0), started_ns };
        let process = task(identity.pid, identity.process_started_ns);
        let mut names = Names {
            process: name(identity.process_name),
            thread: None,
            role: servers.role(identity.member),
        };
        let id = match self {
            Self::Process => GroupId::Process(process),
            Self::Name | Self::Role => {
                names.role = names.role.filter(|_| self == Self::Role);
                GroupId::Name(names.label())
            }
            Self::Thread => {
                names.thread = Some(name(identity.thread_name));
                GroupId::Thread { process, thread: task(identity.tid, identity.thread_started_ns) }
            }
        };
        (id, names)
    }
}

pub(super) fn name(words: [u64; 2]) -> String {
    name_from_bytes(bytemuck::bytes_of(&words).split(|&byte| byte == 0).next().unwrap_or_default())
}
