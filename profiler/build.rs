//! Refuses a target that the probes were not built for.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = |part| env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default();
    let (os, arch) = (target("OS"), target("ARCH"));
    if (os.as_str(), arch.as_str()) != ("linux", "x86_64") {
        println!("cargo::error=profiler supports only Linux on x86_64, not {os} on {arch}");
    }
}
