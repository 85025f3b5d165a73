//! `cargo xtask ebpf`: compiles the probes in `profiler-ebpf/` into the object that the profiler
//! embeds. This module also lints the probes.
//!
//! The object is committed, so that an ordinary build needs no eBPF toolchain. The build is
//! reproducible, so that the tests can check that the committed bytes come from the sources.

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

/// The path of the compiled probes that `profiler` embeds, relative to the workspace.
pub const OBJECT: &str = "profiler/ebpf/probes.o";
/// The file descriptors under which the build opens the workspace and the source of Rust's library.
/// Cargo hashes the paths of `profiler-common` and of that library into symbol names, which also
/// decides the symbols' order. Reaching both folders as `/proc/self/fd/N` gives them the same path
/// on every machine, and so gives the same object.
const WORKSPACE_FD: i32 = 200;
const LIBRARY_FD: i32 = 201;
const TARGET: &str = "bpfel-unknown-none";
const RUSTFLAGS: &[&str] = &[
    "--cfg=bpf_target_arch=\"x86_64\"",
    "-Cdebuginfo=2",
    "-Clink-arg=--btf",
    // Without this flag, zeroing as little as two words compiles to a call to a byte-by-byte loop.
    "-Clink-arg=--disable-expand-memcpy-in-order",
    "-Ctarget-cpu=v3",
];

/// Rebuilds the committed eBPF object file, and the stamp file that records what it was built from.
pub fn update() -> Result<()> {
    let built = build(&[])?;
    let size = fs::copy(built, workspace().join(OBJECT))?;
    stamp::write(workspace())?;
    step(&format!("Wrote {OBJECT} ({} kB)", size / 1000));
    Ok(())
}

/// Fails unless the probes' sources compile to the committed eBPF object file, byte for byte.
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

/// Compiles the probes, and returns the path of the stripped object.
fn build(cargo_options: &[&str]) -> Result<PathBuf> {
    let tools = Toolchain::set_up()?;
    step("Compiling the probes");
    cargo(&tools, "build")?.args(cargo_options).run()?;
    let object = target_dir().join("probes.o");
    tools
        .objcopy()
        .args(["--strip-debug", "--discard-locals"])
        // The offsets in `.BTF.ext` are already right for each section, and only a linker needs their relocations.
        .arg("--remove-section=.rel.BTF.ext")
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
        // The compiler also records its working directory under its real path, so both that path and its
        // `/proc/self/fd/N` alias are remapped.
        flags.extend([remap(&alias(descriptor), name), remap(&folder.canonicalize()?, name)]);
    }
    for registry in fs::read_dir(cargo_home.join("registry/src"))? {
        flags.push(remap(&registry?.path(), "crates"));
    }
    cargo
        .current_dir(crate_dir())
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // This variable is the only way to give cargo a source of Rust's standard library that is outside
        // the sysroot, and this task must not modify the sysroot.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", alias(LIBRARY_FD))
        .env("CARGO_TARGET_DIR", target_dir())
        .args([verb, "--quiet", "--release", "--target", TARGET, "-Zbuild-std=core"])
        .arg("--manifest-path")
        .arg(alias(WORKSPACE_FD).join("profiler-ebpf/Cargo.toml"));
    Ok(cargo)
}

/// Returns the path under which a process can reach the folder that it has open as `descriptor`.
fn alias(descriptor: i32) -> PathBuf {
    format!("/proc/self/fd/{descriptor}").into()
}

/// Opens `folder` as `descriptor` in a command, so that the command and its children can reach the
/// folder by its [`alias`].
fn open_as(command: &mut Command, folder: &Path, descriptor: i32) -> Result<()> {
    let folder = fs::File::open(folder)?;
    // SAFETY: the closure makes one syscall, `dup2`, onto a descriptor that nothing else here uses.
    unsafe {
        command.pre_exec(move || match nix::libc::dup2(folder.as_raw_fd(), descriptor) {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        })
    };
    Ok(())
}
