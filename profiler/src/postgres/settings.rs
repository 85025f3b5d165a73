//! Reads a PostgreSQL cluster's current performance settings from the variables in its postmaster's memory.
//!
//! Only the settings that are listed here are read. None of them is free text, so none can hold a
//! secret.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{process::Process, program::Program};
use crate::model::{Settings, Value};

/// How a PostgreSQL setting is stored in the server's memory.
#[derive(Clone, Copy)]
enum Form {
    Flag,
    Number,
    Real,
    /// A size, stored in units of this many kilobytes.
    Size(u64),
    /// A time, stored in units of this many milliseconds.
    Time(u64),
    /// An enum, stored as an index into this list of its values' names.
    Choice(&'static [&'static str]),
}

use Form::*;

/// A size that is stored as a number of 8 kB blocks.
const BLOCKS: Form = Size(8);
const SYNC_METHODS: Form =
    Choice(&["fsync", "fdatasync", "open_sync", "fsync_writethrough", "open_datasync"]);

/// Each PostgreSQL setting's name, the name of its C variable (empty if it is the same), and how it
/// is stored. Any one version of PostgreSQL has only some of these variables.
const SETTINGS: &[(&str, &str, Form)] = &[
    ("autovacuum", "autovacuum_start_daemon", Flag),
    ("autovacuum_analyze_scale_factor", "autovacuum_anl_scale", Real),
    ("autovacuum_analyze_threshold", "autovacuum_anl_thresh", Number),
    ("autovacuum_max_workers", "", Number),
    ("autovacuum_naptime", "", Time(1000)),
    ("autovacuum_vacuum_cost_limit", "autovacuum_vac_cost_limit", Number),
    ("autovacuum_vacuum_scale_factor", "autovacuum_vac_scale", Real),
    ("autovacuum_vacuum_threshold", "autovacuum_vac_thresh", Number),
    ("backend_flush_after", "", BLOCKS),
    ("bgwriter_delay", "BgWriterDelay", Time(1)),
    ("bgwriter_lru_maxpages", "", Number),
    ("checkpoint_completion_target", "CheckPointCompletionTarget", Real),
    ("checkpoint_flush_after", "", BLOCKS),
    ("checkpoint_timeout", "CheckPointTimeout", Time(1000)),
    ("commit_delay", "CommitDelay", Number),
    ("compute_query_id", "", Choice(&["off", "on", "auto", "regress"])),
    ("cpu_index_tuple_cost", "", Real),
    ("cpu_tuple_cost", "", Real),
    ("effective_cache_size", "", BLOCKS),
    ("effective_io_concurrency", "", Number),
    ("enable_bitmapscan", "", Flag),
    ("enable_hashjoin", "", Flag),
    ("enable_indexonlyscan", "", Flag),
    ("enable_indexscan", "", Flag),
    ("enable_nestloop", "", Flag),
    ("enable_seqscan", "", Flag),
    ("fsync", "enableFsync", Flag),
    ("full_page_writes", "fullPageWrites", Flag),
    ("hash_mem_multiplier", "", Real),
    ("huge_pages", "", Choice(&["off", "on", "try"])),
    // PostgreSQL 18 has two variables for `io_combine_limit`. The one listed second holds the
    // setting, and overrides the first here.
    ("io_combine_limit", "", BLOCKS),
    ("io_combine_limit", "io_combine_limit_guc", BLOCKS),
    ("io_method", "", Choice(&["sync", "worker", "io_uring"])),
    ("io_workers", "", Number),
    ("jit", "jit_enabled", Flag),
    ("maintenance_work_mem", "", Size(1)),
    ("max_connections", "MaxConnections", Number),
    ("max_parallel_workers", "", Number),
    ("max_parallel_workers_per_gather", "", Number),
    ("max_wal_size", "max_wal_size_mb", Size(1024)),
    ("min_wal_size", "min_wal_size_mb", Size(1024)),
    ("random_page_cost", "", Real),
    ("seq_page_cost", "", Real),
    ("shared_buffers", "NBuffers", BLOCKS),
    ("synchronous_commit", "", Choice(&["off", "local", "remote_write", "on", "remote_apply"])),
    ("temp_buffers", "num_temp_buffers", BLOCKS),
    ("track_io_timing", "", Flag),
    ("wal_buffers", "XLOGbuffers", BLOCKS),
    ("wal_compression", "", Choice(&["off", "pglz", "lz4", "zstd"])),
    ("wal_level", "", Choice(&["minimal", "replica", "logical"])),
    ("wal_log_hints", "", Flag),
    ("wal_sync_method", "", SYNC_METHODS),
    ("wal_sync_method", "sync_method", SYNC_METHODS),
    ("wal_writer_delay", "WalWriterDelay", Time(1)),
    ("wal_writer_flush_after", "WalWriterFlushAfter", BLOCKS),
    ("work_mem", "", Size(1)),
];

fn symbol(&(name, symbol, _): &(&'static str, &'static str, Form)) -> &'static str {
    if symbol.is_empty() { name } else { symbol }
}

/// The name of each PostgreSQL setting's variable, and the size in bytes that its symbol must have.
pub fn symbols() -> impl Iterator<Item = (&'static str, u64)> {
    SETTINGS.iter().map(|setting| {
        let size = match setting.2 {
            Flag => 1,
            Real => 8,
            _ => 4,
        };
        (symbol(setting), size)
    })
}

/// Reads the settings of some servers, each given by its postmaster's PID, its data directory and its executable.
pub fn of_all(servers: &[(u32, PathBuf, Arc<Program>)]) -> Settings {
    let mut all = Settings::new();
    for (postmaster, folder, program) in servers {
        let Some(process) = Process::open(*postmaster) else { continue };
        // The diagnosis uses the first PostgreSQL server's settings. The names of any other
        // server's settings are prefixed with its data directory.
        let prefix = if all.is_empty() { String::new() } else { format!("{}.", folder.display()) };
        let settings = read(program, &process).into_iter();
        all.extend(settings.map(|(name, value)| (format!("postgres.{prefix}{name}"), value)));
    }
    all
}

/// Reads the PostgreSQL settings whose variables this executable has, and adds the server's version.
fn read(program: &Program, postmaster: &Process) -> Vec<(&'static str, Value)> {
    let read = |setting: &(&'static str, &'static str, Form)| {
        let place = *program.variables.get(symbol(setting))?;
        let number = || postmaster.variable::<i32>(place);
        // In a PostgreSQL size or time setting, zero and -1 mean "off" or "automatic", and have no unit.
        let amount = |unit: u64, typed: fn(u64) -> Value| match number()? {
            amount @ 1.. => Some(typed(amount as u64 * unit)),
            special => Some(Value::Number(special.into())),
        };
        let value = match setting.2 {
            Flag => {
                Value::Switch(*[false, true].get(usize::from(postmaster.variable::<u8>(place)?))?)
            }
            Number => Value::Number(number()?.into()),
            Real => Value::Real(postmaster.variable(place)?, None),
            Size(kilobytes) => amount(kilobytes << 10, Value::Bytes)?,
            Time(millis) => amount(millis, |millis| Value::Time(Duration::from_millis(millis)))?,
            Choice(names) => Value::decode(names.get(usize::try_from(number()?).ok()?)?),
        };
        Some((setting.0, value))
    };
    SETTINGS
        .iter()
        .filter_map(read)
        .chain([("server_version", program.version.as_str().into())])
        .collect()
}
