//! Picks the probes to embed, and refuses a target that they were not built for.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // `cargo xtask test` names a fresh build here.
    println!("cargo::rerun-if-env-changed=PROFILER_PROBES");
    let probes = env::var("PROFILER_PROBES").unwrap_or_else(|_| "../../ebpf/probes.o".to_owned());
    println!("cargo::rustc-env=PROBES={probes}");

    let target = |part| env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default();
    let (os, arch) = (target("OS"), target("ARCH"));
    if (os.as_str(), arch.as_str()) != ("linux", "x86_64") {
        println!("cargo::error=profiler supports only Linux on x86_64, not {os} on {arch}");
    }
}
