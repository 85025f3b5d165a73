//! Stops the build with a clear message on a target that the profiler does not support.
//!
//! The profiler needs Linux, and an architecture that has a folder in `src/arch/`.

use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let target = |part| env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default();
    let (os, arch) = (target("OS"), target("ARCH"));
    let folders = fs::read_dir("src/arch")?.flatten().filter(|entry| entry.path().is_dir());
    let supported: Vec<_> =
        folders.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    if os != "linux" || !supported.contains(&arch) {
        let supported = supported.join(" or ");
        println!("cargo::error=profiler supports only Linux on {supported}, not {os} on {arch}");
        // Run this check again when a folder is added for the architecture.
        println!("cargo::rerun-if-changed=src/arch");
    }
    Ok(())
}
