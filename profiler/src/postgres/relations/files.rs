//! Tells from a file's path which relation and fork it stores.
//!
//! The kernel gives a path with its links resolved, so a file in a tablespace shows the tablespace's location but
//! not its OID. The links in `pg_tblspc` give that. They are read on another thread, because the disk may be the
//! very thing that hangs.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use super::owner::{Folders, path_of};
use crate::model::samples::{Object, ObjectKind, Relation, RelationId};

/// The OIDs of the tablespaces `pg_default` and `pg_global`.
const DEFAULT_TABLESPACE: u32 = 1663;
const GLOBAL_TABLESPACE: u32 = 1664;
/// For how long a server's list of tablespaces is used before it is read again.
const MAX_AGE: Duration = Duration::from_secs(5);
/// How long the sampler waits for a server's first list of tablespaces.
const PATIENCE: Duration = Duration::from_millis(20);
const MAX_TABLESPACES: usize = 1000;

/// A relation's file, as far as its path tells.
#[derive(Debug, PartialEq)]
struct File<'a> {
    tablespace: Tablespace<'a>,
    database: u32,
    node: u32,
    fork: &'a str,
}

#[derive(Debug, PartialEq)]
enum Tablespace<'a> {
    Oid(u32),
    Location(&'a str),
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// Parses a path that ends in `global/NAME`, `base/DATABASE/NAME` or `PG_VERSION/DATABASE/NAME`, where the name is
/// `[tBACKEND_]NODE[_FORK][.SEGMENT]`.
fn parse(path: &str) -> Option<File<'_>> {
    let (folder, name) = path.trim_end_matches(" (deleted)").rsplit_once('/')?;
    let (name, segment) = name.split_once('.').unwrap_or((name, "0"));
    let temporary = name.strip_prefix('t').and_then(|name| name.split_once('_'));
    let (backend, name) = temporary.unwrap_or(("0", name));
    let (node, fork) = name.split_once('_').unwrap_or((name, "main"));
    let node = number(segment).and(number(backend)).and(number(node))?;
    let fork = ["main", "fsm", "vm", "init"].into_iter().find(|&known| known == fork)?;

    let (parent, database) = folder.rsplit_once('/')?;
    if database == "global" {
        let tablespace = Tablespace::Oid(GLOBAL_TABLESPACE);
        return Some(File { tablespace, database: 0, node, fork });
    }
    let tablespace = match parent.rsplit_once('/')? {
        (_, "base") => Tablespace::Oid(DEFAULT_TABLESPACE),
        (location, version) if version.starts_with("PG_") => {
            let oid = location.rsplit_once("/pg_tblspc/").and_then(|(_, oid)| number(oid));
            oid.map_or(Tablespace::Location(location), Tablespace::Oid)
        }
        _ => return None,
    };
    Some(File { tablespace, database: number(database)?, node, fork })
}

/// The OID of each tablespace, by its location.
type Locations = BTreeMap<String, u32>;

fn read_locations(postmaster: u32) -> Option<Locations> {
    let folders = Folders::of(postmaster).ok()?;
    let links = folders.find(Path::new("pg_tblspc")).ok()?;
    let location = |link: fs::DirEntry| {
        let target = Path::new("pg_tblspc").join(fs::read_link(link.path()).ok()?);
        let resolved = fs::read_link(path_of(&folders.find(&target).ok()?)).ok()?;
        Some((resolved.to_string_lossy().into_owned(), number(link.file_name().to_str()?)?))
    };
    let links = fs::read_dir(path_of(&links)).ok()?;
    Some(links.flatten().take(MAX_TABLESPACES).filter_map(location).collect())
}

#[derive(Default)]
struct Tablespaces {
    locations: Locations,
    asked_at: Option<Instant>,
    reading: Option<Receiver<Locations>>,
}

impl Tablespaces {
    fn find(&mut self, postmaster: u32, location: &str) -> Option<u32> {
        let mut patience = Duration::ZERO;
        if self.reading.is_none() && self.asked_at.is_none_or(|at| at.elapsed() > MAX_AGE) {
            let (sender, receiver) = mpsc::channel();
            let read = move || sender.send(read_locations(postmaster).unwrap_or_default());
            let thread = thread::Builder::new().name("waits-folders".to_owned());
            self.reading = thread.spawn(read).ok().map(|_| receiver);
            if self.asked_at.replace(Instant::now()).is_none() {
                patience = PATIENCE;
            }
        }
        match self.reading.as_ref().map(|reading| reading.recv_timeout(patience)) {
            Some(Ok(locations)) => (self.locations, self.reading) = (locations, None),
            Some(Err(RecvTimeoutError::Disconnected)) => self.reading = None,
            Some(Err(RecvTimeoutError::Timeout)) | None => {}
        }
        self.locations.get(location).copied()
    }
}

/// Recognises the files of relations, for any number of servers.
#[derive(Default)]
pub struct Files(BTreeMap<u32, Tablespaces>);

impl Files {
    /// The object with its relation and fork, if it is the file of one. A process of `server` must have it open.
    pub fn refine(&mut self, server: u32, object: &Object) -> Option<Object> {
        let file = (object.kind == ObjectKind::File).then(|| parse(&object.name))??;
        let tablespace = match file.tablespace {
            Tablespace::Oid(oid) => oid,
            Tablespace::Location(location) => {
                self.0.entry(server).or_default().find(server, location)?
            }
        };
        let id = RelationId::FileNode { tablespace, node: file.node };
        let relation = Some(Relation { server, database: file.database, id });
        Some(Object { relation, fork: Some(file.fork.into()), ..object.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::{Tablespace::*, *};

    #[test]
    fn the_files_of_relations_are_recognised() {
        for (path, tablespace, database, node, fork) in [
            ("/data/base/5/16384", Oid(1663), 5, 16384, "main"),
            ("/data/base/5/16384_fsm.12", Oid(1663), 5, 16384, "fsm"),
            ("/data/base/5/t3_16384_vm (deleted)", Oid(1663), 5, 16384, "vm"),
            ("/data/global/1262", Oid(1664), 0, 1262, "main"),
            ("/data/pg_tblspc/7/PG_18_202506291/5/8.1", Oid(7), 5, 8, "main"),
            ("/a.b/base/PG_15_202209061/5/8_init", Location("/a.b/base"), 5, 8, "init"),
        ] {
            assert_eq!(parse(path), Some(File { tablespace, database, node, fork }));
        }
    }

    #[test]
    fn the_other_files_of_a_server_are_not() {
        for path in [
            "/data/global/pg_control",
            "/data/base/5/pg_filenode.map",
            "/data/base/5/16384.bak",
            "/data/base/5/16384_old",
            "/data/base/pgsql_tmp/pgsql_tmp12.0",
            "/data/base/pgsql_tmp/pgsql_tmp12.0.fileset/0.0",
            "/data/pg_wal/000000010000000000000001",
            "/data/pg_xact/0000",
            "/data/pg_multixact/members/0000",
        ] {
            assert_eq!(parse(path), None, "{path}");
        }
    }

    #[test]
    fn fuzz_paths() {
        let seeds = ["/data/base/5/t3_16384_vm.1", "/data/pg_tblspc/7/PG_18_202506291/5/8"];
        crate::fuzz::run(&seeds, 1, |path| parse(&String::from_utf8_lossy(path)).is_some());
    }
}
