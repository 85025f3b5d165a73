//! The whole test suite, and the static checks.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::{
    ebpf, guest, packages,
    run::{self, Run, as_root, cargo, step, workspace},
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Place {
    Unit,
    Host,
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

#[derive(Args)]
pub struct Options {
    /// Run only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Place>,
    /// Run only the kernel tests whose name holds this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
}

/// One at a time: the tests compare clocks, and those in guests see the whole machine.
const KERNEL_TEST_OPTIONS: [&str; 3] = ["--ignored", "--color=never", "--test-threads=1"];

pub fn run(options: &Options) -> Result<()> {
    let wants = |place| options.only.is_empty() || options.only.contains(&place);
    ebpf::stamp::check(workspace())?;
    if wants(Place::Unit) {
        step("Unit tests");
        cargo().args(["test", "--workspace", "--locked"]).run()?;
    }
    if options.only == [Place::Unit] {
        return Ok(());
    }

    packages::provide(&[
        ("strace", "strace"),
        ("bpftool", "bpftool"),
        ("unshare", "util-linux"),
        ("ip", "iproute2"),
    ])?;
    let rebuilt = build_from_source()?;
    let profiler = run::build_release()?;
    let mut build = cargo();
    let tests = run::build(build.args([
        "build",
        "--release",
        "--workspace",
        "--exclude",
        "xtask",
        "--test",
        "kernel",
    ]))?("kernel")?;
    let profilers: Vec<_> = [Some(profiler), rebuilt].into_iter().flatten().collect();

    if wants(Place::Host) {
        packages::provide_postgres()?;
        packages::provide(&[
            ("chromium", "chromium"),
            ("go", "golang-go"),
            ("objcopy", "binutils"),
            ("xz", "xz-utils"),
        ])?;
        let newest = packages::conda_postgres(18)?;
        for profiler in &profilers {
            step(&format!("Kernel tests on the host, of {}", profiler.display()));
            let mut command = as_root("env");
            command
                .arg(format!("PROFILER={}", profiler.display()))
                .arg(format!("{}={}", profiler_tests::postgres::NEWEST, newest.display()))
                .arg(&tests)
                .args(KERNEL_TEST_OPTIONS);
            command
                .args([&options.filter, "--skip", "guest::", "--skip", "irreversible::"])
                .run()?;
        }
    }
    // Between them, the guests cover both ends of the kernel's preemption models.
    for (place, kernel, preemption) in [
        (Place::Linux6_1, guest::Series::Linux6_1, "preempt=voluntary"),
        (Place::Linux6_12, guest::Series::Linux6_12, "preempt=full"),
    ] {
        if wants(place) {
            guest::run(kernel, preemption, &guest_script(&tests, &options.filter))?;
        }
    }
    if wants(Place::Linux6_1) && "entry_price".contains(&options.filter) {
        check_entry_price(&profilers[0])?;
    }
    Ok(())
}

/// This test needs two boots.
fn check_entry_price(profiler: &Path) -> Result<()> {
    let script = format!(
        "{} time --json -- true | grep '\"entry_ns\"'",
        quoted(&profiler.to_string_lossy())
    );
    let price = |boot_options| -> Result<u64> {
        let printed = guest::run(guest::Series::Linux6_1, boot_options, &script)?;
        let number = printed.lines().find_map(|line| {
            line.split_once("\"entry_ns\": ")?.1.trim_end_matches(',').parse().ok()
        });
        number.context("the report has no entry price")
    };
    let (bare, isolated) = (price("mitigations=off")?, price("pti=on")?);
    ensure!(
        isolated > 3 * bare,
        "kernel entry costs {isolated} ns under pti=on, and {bare} ns with no mitigations"
    );
    Ok(())
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Compiles the probes again. If that does not give the committed bytes, returns a profiler that
/// embeds the new ones, so that both get tested.
fn build_from_source() -> Result<Option<std::path::PathBuf>> {
    let object = ebpf::build(&["--locked"])?;
    if fs::read(&object)? == fs::read(workspace().join(ebpf::OBJECT))? {
        step("The probes compile to exactly the committed object");
        return Ok(None);
    }
    step("Building a profiler with the probes just compiled");
    let mut build = cargo();
    build.env("PROFILER_PROBES", &object).args([
        "build",
        "--release",
        "--workspace",
        "--exclude",
        "xtask",
    ]);
    let copy = object.with_file_name("profiler");
    fs::copy(run::build(&mut build)?("profiler")?, &copy)?;
    Ok(Some(copy))
}

fn guest_script(tests: &Path, filter: &str) -> String {
    let tests = format!("{} {}", quoted(&tests.to_string_lossy()), KERNEL_TEST_OPTIONS.join(" "));
    let last = if "irreversible::".contains(filter) {
        format!("{tests} irreversible::")
    } else {
        String::new()
    };
    format!("{tests} {} --skip host_only:: --skip irreversible::\n{last}\n", quoted(filter))
}

pub fn lint() -> Result<()> {
    packages::provide(&[("shellcheck", "shellcheck")])?;
    step("rustfmt, clippy and shellcheck");
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo()
        .args(["clippy", "--workspace", "--all-targets", "--locked", "--", "--deny", "warnings"])
        .run()?;
    ebpf::lint()?;
    Command::new("shellcheck")
        .current_dir(workspace())
        .args([".ci/run", "xtask/src/guest/init.sh"])
        .run()
}
