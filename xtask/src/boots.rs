//! The tests that need boots of their own: each side of an update that turns mitigations on, and a
//! kernel that must be refused.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::{
    guest::{self, quoted},
    run::{Run, step},
};

/// A guest has no disk to write to, so a recording leaves it as text.
fn record(profiler: &Path, boot_options: &str, file: &Path) -> Result<()> {
    let [profiler, workload] = [profiler, &profiler.with_file_name("workload")].map(quoted);
    let script = format!(
        "{profiler} record -o /run/a.kprof -- {workload} calls 100000; base64 /run/a.kprof | sed 's/^/{}/'",
        guest::DATA
    );
    let text = file.with_extension("base64");
    // The ranking is steadier on this clock.
    let boot_options = format!("clocksource=hpet {boot_options}");
    fs::write(&text, guest::run(guest::Series::Linux6_1, &boot_options, &script)?)?;
    Command::new("base64").arg("--decode").arg(text).stdout(fs::File::create(file)?).run()
}

/// Entry is priced at the emulator's fastest. If that then slows down, the rest of each crossing reads as
/// user time and can rank first, so the ranking alone gets three pairs of boots.
pub fn check_mitigations(profiler: &Path) -> Result<()> {
    for _ in 0..3 {
        if entry_ranks_first(profiler)? {
            return Ok(());
        }
        step("Kernel entry was not the first difference");
    }
    bail!("kernel entry was the first difference in none of three pairs of boots")
}

/// Fails if anything but the ranking is wrong.
fn entry_ranks_first(profiler: &Path) -> Result<bool> {
    let folder = tempfile::tempdir()?;
    let files = ["old.kprof", "new.kprof"].map(|name| folder.path().join(name));
    record(profiler, "mitigations=off", &files[0])?;
    record(profiler, "pti=on", &files[1])?;
    step("Comparing the two");
    Command::new(profiler).arg("diff").args(&files).args(["--top", "3"]).run()?;
    let report: Value = serde_json::from_str(
        &Command::new(profiler).args(["diff", "--json"]).args(&files).read()?,
    )?;
    let (diff, changes) = (&report["diff"], report["changes"].as_array().context("no changes")?);
    let [bare, isolated] =
        ["old", "new"].map(|side| diff[side]["entry_price_ns"].as_u64().unwrap_or(0));
    ensure!(
        isolated > 3 * bare,
        "kernel entry costs {isolated} ns under pti=on, and {bare} ns without"
    );

    ensure!(report["findings"][0]["id"] == "entry-cost", "entry-cost is not the first finding");
    let healthy =
        Command::new(profiler).args(["report", "--show", "findings"]).arg(&files[0]).read()?;
    ensure!(!healthy.contains("entry-cost"), "entry-cost is found with no mitigations");
    for setting in ["cpu.pti", "kernel.cmdline"] {
        ensure!(
            changes.iter().any(|change| change["setting"] == setting),
            "{setting} is not named"
        );
    }
    Ok(diff["differences"][0]["kind"] == "entry")
}

/// Debian 12's real-time kernel is one that the probes can harm.
pub fn check_real_time(profiler: &Path) -> Result<()> {
    let commands =
        ["check", "syscalls -d 1", "softirqs -d 1", "watch -d 1 --dir /run/a --listen off"];
    let script = commands.map(|command| {
        format!(
            "status=0; {} {command} >/run/said 2>&1 || status=$?
            echo {}$status $(grep -m 1 -o 'real-time kernel before 6.12' /run/said),",
            quoted(profiler),
            guest::DATA
        )
    });
    let said = guest::run(guest::Series::RealTime6_1, "", &script.join("\n"))?;
    ensure!(
        said == "1 real-time kernel before 6.12,".repeat(commands.len()),
        "of {commands:?}, not all refuse a real-time 6.1: {said}"
    );
    Ok(())
}
