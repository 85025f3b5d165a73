//! Debian packages.

use std::{fs, path::Path, process::Command, sync::OnceLock};

use anyhow::{Context, Result, ensure};

use crate::run::{Run, as_root, cache, find, step};

/// Installs the package of each program that is missing. The pairs are (program, package).
pub fn provide(programs: &[(&str, &str)]) -> Result<()> {
    let missing = programs.iter().filter(|(program, _)| find(program).is_none());
    install(&missing.map(|(_, package)| *package).collect::<Vec<_>>())
}

pub fn provide_postgres() -> Result<()> {
    if profiler_tests::postgres::programs().is_some() {
        return Ok(());
    }
    step("Debian's postgresql package also starts a server of its own, which is not used here");
    install(&["postgresql"])
}

fn install(packages: &[&str]) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let list = packages.join(" ");
    ensure!(
        find("apt-get").is_some(),
        "there is no apt-get here; install the equivalents of: {list}"
    );
    update();
    step(&format!("Installing with apt-get: {list}"));
    apt_get().args(["install", "--yes", "--no-install-recommends"]).args(packages).read().map(drop)
}

/// Puts a package's files in the cache at `root` without installing it, once `prepare` has had them.
pub fn unpack(package: &str, root: &Path, prepare: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    update();
    step(&format!("Downloading {package} into {}; it is not installed", root.display()));
    let staging = tempfile::tempdir_in(cache()?)?;
    let mut download = Command::new("apt-get");
    download
        .args(["-qq", "-o", "APT::Sandbox::User=root", "download", package])
        .current_dir(&staging)
        .run()?;
    let archive = fs::read_dir(&staging)?.next().context("apt-get downloaded nothing")??.path();
    let files = staging.path().join("files");
    Command::new("dpkg-deb").arg("--extract").args([&archive, &files]).run()?;
    prepare(&files)?;
    Ok(fs::rename(files, root)?)
}

/// Refreshes the package lists, once per run.
pub fn update() {
    static UPDATED: OnceLock<()> = OnceLock::new();
    if UPDATED.set(()).is_ok() {
        step("Updating the package lists with apt-get");
        // One unreachable source fails the update, and rarely matters to the install that follows.
        if let Err(error) = apt_get().arg("update").run() {
            eprintln!("warning: {error:#}");
        }
    }
}

fn apt_get() -> Command {
    let mut command = as_root("env");
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command
}
