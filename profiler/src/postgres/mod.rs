//! What a PostgreSQL process is and what it waits for, with no help from the server.
//!
//! No table here says what a number means. The server's own program is asked: see [`image`].

pub mod clusters;
pub mod families;
mod image;
mod process;
mod program;
mod settings;

use std::path::Path;

use profiler_common::postgres::{self, MAX_SERVERS, Member, Status, WORKER_TYPE_OFFSET, role};

use self::{clusters::Cluster, process::Process, program::Program};
use crate::model::{Role, Settings, Target};

/// The servers that a capture concerns.
#[derive(Default)]
pub struct Servers {
    programs: Vec<Program>,
    /// Why there are processes of a server that cannot be read.
    pub obstacle: Option<String>,
    /// Those that can be read, with the index of each one's program.
    clusters: Vec<(Cluster, usize)>,
    /// What a reader should know of the capture.
    pub notes: Vec<String>,
}

impl Servers {
    /// Those that are running now, or that the command is.
    pub fn find(target: &Target) -> Self {
        let (mut this, clusters) = (Self::default(), clusters::among(target));
        if let Some(Cluster { postmaster, .. }) = clusters.iter().find(|cluster| !cluster.is_whole)
        {
            this.notes.push(format!(
                "only a part of the server is traced: a backend's parallel workers and I/O workers are outside the capture; -p {postmaster} traces all"
            ));
        }
        for cluster in clusters {
            let index = this.load(Path::new(&format!("/proc/{}/exe", cluster.postmaster)));
            this.clusters.extend(index.map(|index| (cluster, index)));
        }
        if let Some(command) = target.command.as_ref().filter(|path| path.ends_with("postgres")) {
            this.load(command);
        }
        this
    }

    /// As they are now.
    pub fn settings(&self) -> Settings {
        let mut all = Settings::new();
        for (Cluster { postmaster, folder, .. }, index) in &self.clusters {
            let Some(process) = Process::open(*postmaster) else { continue };
            // The rules go by the first cluster. Any other is told apart by its folder.
            let prefix =
                if all.is_empty() { String::new() } else { format!("{}.", folder.display()) };
            let settings = settings::read(&self.programs[*index], &process).into_iter();
            all.extend(settings.map(|(name, value)| (format!("postgres.{prefix}{name}"), value)));
        }
        all
    }

    fn load(&mut self, path: &Path) -> Option<usize> {
        let known = |program: &Program| {
            self.programs.iter().position(|known| known.layout.inode == program.layout.inode)
        };
        match Program::read(path, settings::symbols()) {
            Ok(program) if known(&program).is_some() => return known(&program),
            Ok(program) if self.programs.len() < MAX_SERVERS => {
                self.programs.push(program);
                return Some(self.programs.len() - 1);
            }
            Ok(_) => {
                self.obstacle =
                    Some(format!("there are over {MAX_SERVERS} different server programs"))
            }
            Err(error) => self.obstacle = Some(format!("{error:#}")),
        }
        None
    }

    pub fn layouts(&self) -> impl ExactSizeIterator<Item = postgres::Server> {
        self.programs.iter().map(|program| program.layout)
    }

    fn program(&self, server: u16) -> Option<&Program> {
        self.programs.get(usize::from(server).checked_sub(1)?)
    }

    /// As in `pg_stat_activity.backend_type`.
    pub fn role(&self, member: Member) -> Option<Role> {
        let program = self.program(member.server)?;
        let name = match member.role {
            role::POSTMASTER => "postmaster",
            role::STARTING => "starting",
            role::PARALLEL_WORKER => "parallel worker",
            role::REPLICATION_LAUNCHER => "logical replication launcher",
            kind => program.roles.get(&kind)?,
        };
        Some(families::role(name))
    }

    /// `wait_event_type:wait_event`, with a number where the program has no name.
    pub fn wait(&self, wait: u64) -> String {
        let (program, event) = (self.program((wait >> 32) as u16), wait as u32);
        let name = program.and_then(|program| program.waits.get(&event)).cloned();
        let class = program.and_then(|program| program.classes.get(&(event >> 24)));
        name.unwrap_or_else(|| {
            format!("{}:{:#x}", class.map_or("Unknown", String::as_str), event & 0xff_ffff)
        })
    }

    /// Reads the role of a process that no probe has met, because it has not run.
    pub fn complete(&self, pid: u32, member: &mut Member) -> Option<()> {
        let layout = self
            .program(member.server)
            .filter(|_| member.is_read == 0 && member.role == role::POSTMASTER)?
            .layout;
        let process = Process::open(pid)?;
        let worker = process
            .variable(layout.worker_entry)
            .and_then(|entry: u64| process.read(entry.checked_add(WORKER_TYPE_OFFSET)?));
        member.role =
            worker.and_then(postgres::worker_role).or(process.variable(layout.backend_type))?;
        Some(())
    }

    /// Reads what a sleeping process waits for.
    pub fn status(&self, pid: u32, member: Member) -> Option<Status> {
        let (layout, process) = (self.program(member.server)?.layout, Process::open(pid)?);
        let wait: u32 = process.read(process.variable(layout.wait_pointer)?)?;
        let entry = process.variable(layout.status_pointer).filter(|&entry: &u64| entry != 0);
        Some(Status {
            wait: if wait == 0 { 0 } else { u64::from(member.server) << 32 | u64::from(wait) },
            query_id: entry
                .and_then(|entry| process.read(entry.checked_add(layout.query_id_offset)?))
                .unwrap_or(0),
        })
    }
}
