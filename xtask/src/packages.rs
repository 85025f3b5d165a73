//! Programs from Debian and from conda-forge.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result, ensure};

use crate::run::{Run, as_root, cache, cargo, find, step};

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

/// The folder of conda-forge's build of a major version. The server's user must reach it, so it is
/// not in the cache.
pub fn conda_postgres(version: u32) -> Result<PathBuf> {
    let user = nix::unistd::geteuid().as_raw();
    let home = PathBuf::from(format!("/var/tmp/profiler-xtask-{user}"));
    fs::create_dir_all(&home)?;
    ensure!(
        fs::symlink_metadata(&home)?.uid() == user,
        "{} belongs to another user",
        home.display()
    );
    let prefix = home.join(format!("postgresql-{version}"));
    if !prefix.join("bin/pgbench").exists() {
        ensure!(
            find("micromamba").is_some(),
            "PostgreSQL {version} comes from conda-forge; install micromamba"
        );
        step(&format!(
            "Installing PostgreSQL {version} from conda-forge into {}",
            prefix.display()
        ));
        let mut install = Command::new("micromamba");
        install.args([
            "create",
            "--quiet",
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        install.arg(&prefix).arg(format!("postgresql={version}")).read()?;
    }
    Ok(prefix.join("bin"))
}

/// The folder of Debian's Prometheus. Installing the package would start a server.
pub fn prometheus() -> Result<PathBuf> {
    let root = cache()?.join("prometheus");
    if !root.exists() {
        unpack("prometheus", &root, |_| Ok(()))?;
    }
    Ok(root.join("usr/bin"))
}

/// The folder of inferno's programs.
pub fn inferno() -> Result<PathBuf> {
    const VERSION: &str = "0.12.8";
    let root = cache()?.join(format!("inferno-{VERSION}"));
    if !root.join("bin/inferno-flamegraph").exists() {
        step(&format!("Building inferno {VERSION} into {}", root.display()));
        let mut install = cargo();
        install.args(["install", "--quiet", "--locked", "inferno", "--version", VERSION]);
        install.args(["--bin", "inferno-collapse-perf", "--bin", "inferno-flamegraph"]);
        install.arg("--root").arg(&root).run()?;
    }
    Ok(root.join("bin"))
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
