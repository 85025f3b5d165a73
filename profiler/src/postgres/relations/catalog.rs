//! The SQL that asks a database for names, and the reading of its answer.
//!
//! A lookup is one message that holds one read-only transaction. The backend is therefore never idle in a
//! transaction, even if the profiler is stopped, and a pooler is left with no changed setting. Only numbers are
//! written into the SQL. Every table, type, function and operator is named with its schema, because the role is
//! often a superuser and a database's owner can set its `search_path`. No user's table is opened or locked.

use std::fmt::Write;

use crate::model::samples::RelationId;

/// The most databases whose names one lookup fetches. Those that samples refer to come first.
const MAX_DATABASES: usize = 1000;

/// Names are sent as the hex digits of their bytes, and `SQL_ASCII` stops the server from checking those. A name
/// need not be valid in any encoding.
const PREAMBLE: &str = "\
BEGIN ISOLATION LEVEL READ COMMITTED, READ ONLY;
SET LOCAL search_path = '';
SET LOCAL statement_timeout = '2s';
SET LOCAL lock_timeout = '500ms';
SET LOCAL jit = off;
SET LOCAL max_parallel_workers_per_gather = 0;
SET LOCAL client_encoding = 'SQL_ASCII';
SELECT 'server', oid, 0,
  pg_catalog.encode(pg_catalog.timestamptz_send(pg_catalog.pg_postmaster_start_time()), 'hex')
FROM pg_catalog.pg_database WHERE datname OPERATOR(pg_catalog.=) pg_catalog.current_database();
";

/// The name of the relation `c` with its schema, in UTF-8 if the database knows its encoding.
const NAME: &str = "pg_catalog.encode(pg_catalog.convert_to(
    pg_catalog.format('%I.%I', n.nspname, c.relname),
    CASE WHEN pg_catalog.getdatabaseencoding() OPERATOR(pg_catalog.=) 'SQL_ASCII'
      THEN pg_catalog.getdatabaseencoding() ELSE 'UTF8' END), 'hex')";
const SCHEMA: &str =
    "JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) c.relnamespace";

/// What is asked of one database.
#[derive(Default)]
pub struct Question {
    pub relations: Vec<RelationId>,
    /// The databases whose names are needed, if the names of databases are to be fetched at all.
    pub databases: Option<Vec<u32>>,
}

#[derive(Default)]
pub struct Answer {
    /// The OID of the database that answered.
    pub database: u32,
    /// The postmaster's `PgStartTime`, in microseconds.
    pub server_start: u64,
    pub databases: Vec<(u32, Vec<u8>)>,
    /// A file node comes twice if the temporary tables of two sessions share it.
    pub relations: Vec<(RelationId, Vec<u8>)>,
}

fn array(oids: impl IntoIterator<Item = u32>) -> String {
    let oids: Vec<_> = oids.into_iter().map(|oid| oid.to_string()).collect();
    format!("'{{{}}}'::pg_catalog.oid[]", oids.join(","))
}

impl Question {
    pub fn sql(&self) -> String {
        let (mut oids, mut tablespaces, mut nodes) = (Vec::new(), Vec::new(), Vec::new());
        for relation in &self.relations {
            match *relation {
                RelationId::Oid(oid) => oids.push(oid),
                RelationId::FileNode { tablespace, node } => {
                    tablespaces.push(tablespace);
                    nodes.push(node);
                }
            }
        }
        let mut sql = PREAMBLE.to_owned();
        if let Some(databases) = &self.databases {
            let _ = writeln!(
                sql,
                "SELECT 'database', oid, 0, pg_catalog.encode(pg_catalog.namesend(datname), 'hex')
FROM pg_catalog.pg_database ORDER BY oid OPERATOR(pg_catalog.=) ANY ({}) DESC LIMIT {MAX_DATABASES};",
                array(databases.iter().copied())
            );
        }
        if !oids.is_empty() {
            let _ = writeln!(
                sql,
                "SELECT 'oid', c.oid, 0, {NAME}
FROM pg_catalog.pg_class c {SCHEMA} WHERE c.oid OPERATOR(pg_catalog.=) ANY ({});",
                array(oids)
            );
        }
        if !nodes.is_empty() {
            // `pg_filenode_relation` knows the mapped catalogs, whose file nodes `pg_class` lacks. It skips
            // temporary tables, for which `pg_class` gives the database's default tablespace as zero.
            let files = format!(
                "ROWS FROM (pg_catalog.unnest({}), pg_catalog.unnest({})) f (space, node)",
                array(tablespaces),
                array(nodes)
            );
            let _ = writeln!(
                sql,
                "SELECT 'file', f.node, f.space, {NAME}
FROM {files}, LATERAL (
  SELECT pg_catalog.pg_filenode_relation(f.space, f.node)::pg_catalog.oid
  UNION SELECT t.oid FROM pg_catalog.pg_class t
  WHERE t.relpersistence OPERATOR(pg_catalog.=) 't' AND t.relfilenode OPERATOR(pg_catalog.=) f.node
    AND t.reltablespace OPERATOR(pg_catalog.=) ANY (ARRAY[0::pg_catalog.oid, f.space])
) found (oid)
JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) found.oid {SCHEMA};"
            );
        }
        sql + "COMMIT"
    }
}

impl Answer {
    /// Adds a row of the answer. Returns `None` if it is not one that the SQL yields.
    pub fn add(&mut self, [kind, id, tablespace, hex]: [&str; 4]) -> Option<()> {
        /// The most bytes in two quoted names, after their conversion to UTF-8.
        const MAX_NAME_BYTES: usize = 512;
        let (id, tablespace) = (id.parse().ok()?, tablespace.parse().ok()?);
        let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
        let length = hex.len().min(2 * MAX_NAME_BYTES);
        let bytes = (0..length).step_by(2).map(byte).collect::<Option<Vec<_>>>()?;
        match kind {
            "server" => {
                (self.database, self.server_start) =
                    (id, u64::from_be_bytes(bytes.try_into().ok()?))
            }
            "database" => self.databases.push((id, bytes)),
            "oid" => self.relations.push((RelationId::Oid(id), bytes)),
            "file" => self.relations.push((RelationId::FileNode { tablespace, node: id }, bytes)),
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_the_rows_of_an_answer() {
        crate::fuzz::run(&["server 5 0 0002fe5e2f1b3c4d", "file 16384 1663 612eff"], 1, |row| {
            let row = String::from_utf8_lossy(row);
            let columns = row.split(' ').collect::<Vec<_>>().try_into();
            columns.is_ok_and(|columns| Answer::default().add(columns).is_some())
        });
    }
}
