//! Compiles and lints the probes.

pub mod stamp;
mod toolchain;

use std::{
    env, fs, io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use self::toolchain::Toolchain;
use crate::run::{Run, step, workspace};

/// The object that `profiler` embeds.
pub const OBJECT: &str = "profiler/ebpf/probes.o";
/// Cargo hashes the paths of `profiler-common` and of Rust's library into the symbols, which also decides
/// their order. So both folders are opened under fixed descriptors, and go by the same names everywhere.
const WORKSPACE_FD: i32 = 200;
const LIBRARY_FD: i32 = 201;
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

/// Fails unless the sources compile to the committed object, byte for byte.
pub fn check_object() -> Result<()> {
    let built = build(&["--locked"])?;
    ensure!(
        fs::read(&built)? == fs::read(workspace().join(OBJECT))?,
        "the probes compile to {}, which differs from {OBJECT}; run `cargo xtask ebpf` and commit the result",
        built.display()
    );
    step("The probes compile to exactly the committed object");
    Ok(())
}

/// Builds an object from source, and returns where it is.
fn build(cargo_options: &[&str]) -> Result<PathBuf> {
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
    let folders = [(workspace(), WORKSPACE_FD, "."), (&tools.library, LIBRARY_FD, "library")];
    let mut cargo = tools.cargo();
    for (folder, descriptor, name) in folders {
        open_as(&mut cargo, folder, descriptor)?;
        // The compiler also records the folder that it runs in, by its real name.
        flags.extend([remap(&alias(descriptor), name), remap(&folder.canonicalize()?, name)]);
    }
    for registry in fs::read_dir(cargo_home.join("registry/src"))? {
        flags.push(remap(&registry?.path(), "crates"));
    }
    cargo
        .current_dir(crate_dir())
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // The only way to name a library source outside the sysroot, which is not ours to change.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", alias(LIBRARY_FD))
        .env("CARGO_TARGET_DIR", target_dir())
        .args([verb, "--quiet", "--release", "--target", TARGET, "-Zbuild-std=core"])
        .arg("--manifest-path")
        .arg(alias(WORKSPACE_FD).join("profiler-ebpf/Cargo.toml"));
    Ok(cargo)
}

fn alias(descriptor: i32) -> PathBuf {
    format!("/proc/self/fd/{descriptor}").into()
}

/// Lets a command and its children reach a folder by the [`alias`] of this descriptor.
fn open_as(command: &mut Command, folder: &Path, descriptor: i32) -> Result<()> {
    let folder = fs::File::open(folder)?;
    // SAFETY: the closure makes one syscall, onto a descriptor that nothing here uses.
    unsafe {
        command.pre_exec(move || match nix::libc::dup2(folder.as_raw_fd(), descriptor) {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        })
    };
    Ok(())
}
