//! `cargo xtask demo`: starts a throwaway PostgreSQL with too few buffers, loads it with pgbench,
//! and runs `syscalls`, `flame` and `diagnose` on it.

use anyhow::Result;
use profiler_tests::postgres::Postgres;

use crate::{
    packages,
    run::{self, Run, as_root, step},
};

pub fn run() -> Result<()> {
    packages::provide_postgres()?;
    let profiler = run::build_release()?;

    step("Starting a throwaway PostgreSQL with far too few shared buffers");
    let postgres = Postgres::start(10, &["shared_buffers=1MB"])?;
    step("Starting pgbench with two clients");
    let load = postgres.load("--select-only --client=2")?;
    let backend = postgres.busy_backend()?;

    step(&format!("sudo profiler syscalls -p {backend} -d 5s"));
    as_root(&profiler).args(["syscalls", "-p", &backend, "-d", "5s"]).run()?;
    let picture = run::workspace().join("target/demo.svg");
    step(&format!("sudo profiler flame -p {backend} -d 10s -o {}", picture.display()));
    as_root(&profiler).args(["flame", "-p", &backend, "-d", "10s", "-o"]).arg(&picture).run()?;

    step(&format!("sudo profiler diagnose -p {}", postgres.pid()));
    as_root(&profiler).args(["diagnose", "-p", &postgres.pid().to_string()]).run()?;

    drop((load, postgres));
    step(&format!("Stopped PostgreSQL and removed its files; open {}", picture.display()));
    Ok(())
}
