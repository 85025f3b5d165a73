//! Compiles and lints the probes.

pub mod stamp;
mod toolchain;

use std::{
    env, fs, io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use self::toolchain::Toolchain;
use crate::run::{Run, step, workspace};

/// The object that `profiler` embeds.
pub const OBJECT: &str = "profiler/ebpf/probes.o";
/// Cargo hashes the path of `profiler-common` into its symbols, which decides their order. So every
/// checkout goes by this one name, and gives the same bytes.
const ALIAS: &str = "/proc/self/fd/200";
const ALIAS_FD: i32 = 200;
const TARGET: &str = "bpfel-unknown-none";
const RUSTFLAGS: &[&str] = &[
    "--cfg=bpf_target_arch=\"x86_64\"",
    "-Cdebuginfo=2",
    "-Clink-arg=--btf",
    // Otherwise any two zeroed words become a call to a loop over their bytes.
    "-Clink-arg=--disable-expand-memcpy-in-order",
    "-Ctarget-cpu=v3",
];

/// Rebuilds the committed object and its stamp.
pub fn update() -> Result<()> {
    let built = build(&[])?;
    let size = fs::copy(built, workspace().join(OBJECT))?;
    stamp::write(workspace())?;
    step(&format!("Wrote {OBJECT} ({} kB)", size / 1000));
    Ok(())
}

/// Builds an object from source, and returns where it is.
pub fn build(cargo_options: &[&str]) -> Result<PathBuf> {
    let tools = Toolchain::set_up()?;
    step("Compiling the probes");
    cargo(&tools, "build")?.args(cargo_options).run()?;
    let object = target_dir().join("probes.o");
    tools
        .objcopy()
        .args(["--strip-debug", "--discard-locals"])
        .arg(target_dir().join(TARGET).join("release/probes"))
        .arg(&object)
        .run()?;
    Ok(object)
}

pub fn lint() -> Result<()> {
    let tools = Toolchain::set_up()?;
    tools.cargo().current_dir(crate_dir()).args(["fmt", "--check"]).run()?;
    cargo(&tools, "clippy")?.args(["--locked", "--", "--deny", "warnings"]).run()
}

fn crate_dir() -> PathBuf {
    workspace().join("profiler-ebpf")
}

fn target_dir() -> PathBuf {
    workspace().join("target/ebpf")
}

fn cargo(tools: &Toolchain, verb: &str) -> Result<Command> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| env::home_dir().map(|home| home.join(".cargo")))
        .context("neither CARGO_HOME nor HOME is set")?;
    let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
    let mut flags: Vec<_> = RUSTFLAGS.iter().map(|flag| flag.to_string()).collect();
    flags.push(format!("-Clinker={}", tools.linker.display()));
    flags.push(remap(Path::new(ALIAS), "."));
    flags.push(remap(&tools.library, "library"));
    for registry in fs::read_dir(cargo_home.join("registry/src"))? {
        flags.push(remap(&registry?.path(), "crates"));
    }
    let (mut cargo, folder) = (tools.cargo(), fs::File::open(workspace())?);
    // SAFETY: the closure makes one syscall, onto a descriptor that nothing here uses.
    unsafe {
        cargo.pre_exec(move || match nix::libc::dup2(folder.as_raw_fd(), ALIAS_FD) {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        })
    };
    cargo
        .current_dir(crate_dir())
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_TARGET_DIR", target_dir())
        .args([verb, "--quiet", "--release", "--target", TARGET, "-Zbuild-std=core"])
        .arg(format!("--manifest-path={ALIAS}/profiler-ebpf/Cargo.toml"));
    Ok(cargo)
}
