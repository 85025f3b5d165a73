//! Tests the tarball and the `.deb` as a user would use them: unpacked, away from the checkout.
//! `cargo xtask test --full` runs these checks.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use profiler_tests::postgres::Postgres;

use super::Packages;
use crate::{
    guest::quoted,
    run::{Run, as_root, step},
};

/// Unpacks the `.deb`, checks its files, and diagnoses a PostgreSQL with the binary in it.
pub fn deb(packages: &Packages) -> Result<()> {
    step("Diagnosing a PostgreSQL with the binary from the .deb");
    let root = tempfile::tempdir()?;
    Command::new("dpkg-deb").arg("--extract").arg(&packages.deb).arg(root.path()).run()?;
    for (file, piece) in [
        ("lib/systemd/system/profiler.service", "profiler watch"),
        ("share/bash-completion/completions/profiler", "--max-regression"),
        ("share/doc/profiler/copyright", "COMMON DEVELOPMENT AND DISTRIBUTION LICENSE"),
        ("share/man/man1/profiler-watch.1.gz", "budget"),
    ] {
        let text =
            Command::new("zcat").arg("--force").arg(root.path().join("usr").join(file)).read()?;
        ensure!(text.contains(piece), "{file} lacks `{piece}`");
    }
    let postgres = Postgres::start(5, &["shared_buffers=1MB"])?;
    let _load = postgres.load("--select-only")?;
    postgres.busy_backend()?;
    let mut diagnose = as_root(root.path().join("usr/bin/profiler"));
    diagnose.current_dir(&root).args([
        "diagnose",
        "-d",
        "2s",
        "-o",
        "out.folded",
        "-p",
        &postgres.pid().to_string(),
    ]);
    let (findings, stacks) =
        (diagnose.read()?, fs::read_to_string(root.path().join("out.folded"))?);
    ensure!(
        findings.contains("pg-buffers-too-small"),
        "`diagnose` did not report pg-buffers-too-small: {findings}"
    );
    ensure!(stacks.contains(";PostgresMain;"), "the stacks are not unwound: {stacks}");
    Ok(())
}

/// Returns a script for a QEMU guest that runs the tarball's binary in a chroot with no shared library,
/// which shows that the binary is static.
pub fn tarball_script(tarball: &Path) -> String {
    format!(
        r#"mkdir /run/bare; cd /run/bare; tar -xzf {} --strip-components=1; cp /run/busybox .; mkdir proc sys dev
        unshare --mount sh -ec 'for folder in proc sys dev; do mount --rbind /$folder $folder; done
            chroot . bin/profiler record --user 1 -o a.kprof -- /busybox dd if=/dev/zero of=/dev/null count=1234'
        bin/profiler report a.kprof --show syscalls | grep -E '^read +1,234 '; cd /; rm -r /run/bare"#,
        quoted(tarball)
    )
}
