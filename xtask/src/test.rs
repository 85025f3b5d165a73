//! The whole test suite, and the static checks.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use profiler_tests::process::Owned;

use crate::{
    boots, dist, ebpf,
    guest::{self, quoted},
    packages,
    run::{self, Run, as_root, cargo, step, together, workspace},
    steal,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Place {
    Unit,
    Packages,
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

/// What guests leave to the host: `host_only`, and what no kernel's version bears on.
const NOT_IN_GUESTS: &str =
    "--skip host_only:: --skip commands:: --skip outputs:: --skip pictures:: --skip stress::";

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

    // Between them, the guests cover both ends of the kernel's preemption models.
    let guests = [
        (Place::Linux6_1, guest::Series::Linux6_1, "preempt=voluntary"),
        (Place::Linux6_12, guest::Series::Linux6_12, "preempt=full"),
    ];
    let guests: Vec<_> = guests.into_iter().filter(|guest| wants(guest.0)).collect();
    let has_real_time = wants(Place::Linux6_1) && "real_time".contains(&options.filter);
    let real_time = has_real_time.then_some(guest::Series::RealTime6_1);
    let rebuilt = build_from_source()?;
    let (for_host, (profiler, tests)) = together(
        || install(wants(Place::Host), guests.iter().map(|guest| guest.1).chain(real_time)),
        || Ok((dist::build_static()?, build_tests()?)),
    )?;
    let dist = wants(Place::Packages).then(|| dist::pack(&profiler)).transpose()?;
    dist.iter().try_for_each(dist::check::deb)?;

    if let Some(HostPrograms { newest, prometheus }) = for_host {
        if options.filter.is_empty() {
            let mut fuzz = cargo();
            fuzz.env(profiler_tests::postgres::NEWEST, &newest);
            fuzz.args(["test", "--quiet", "--workspace", "--locked", "--bins", "--", "--ignored"])
                .run()?;
        }
        // The guests then test the committed probes.
        let profiler = rebuilt.as_ref().unwrap_or(&profiler);
        step(&format!("Kernel tests on the host, of {}", profiler.display()));
        let variables = [
            ("PROFILER", profiler),
            (profiler_tests::postgres::NEWEST, &newest),
            (profiler_tests::watch::PROMETHEUS, &prometheus),
        ];
        steal::run_tests("the host", &options.filter, |choice, see| {
            let mut command = as_root("env");
            command.args(variables.map(|(name, path)| format!("{name}={}", path.display())));
            command.arg(&tests).args(KERNEL_TEST_OPTIONS).args(choice);
            command.args(["--skip", "guest::", "--skip", "irreversible::", "--skip", "stress::"]);
            let mut running = Owned::spawn(command.stdout(Stdio::piped()))?;
            running.read_lines(|line| {
                see(line);
                println!("{line}");
            })?;
            Ok(running.wait()?.code().unwrap_or(-1))
        })?;
    }
    let from_tarball = dist.map(|dist| dist::check::tarball_script(&dist.tarball));
    let from_tarball = from_tarball.unwrap_or_default();
    let run = |(place, series, preemption)| {
        let kernel = guest::set_up(series)?;
        steal::run_tests(&format!("Linux {}", kernel.release), &options.filter, |choice, see| {
            let script =
                format!("{from_tarball}\n{}", guest_script(&tests, choice, &options.filter));
            guest::boot(&kernel, preemption, &script, see)
        })?;
        if place != Place::Linux6_1 {
            return Ok(());
        }
        if "mitigations".contains(&options.filter) {
            boots::check_mitigations(&profiler)?;
        }
        if has_real_time {
            boots::check_real_time(&profiler)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let running: Vec<_> = guests.iter().map(|&guest| scope.spawn(move || run(guest))).collect();
        running
            .into_iter()
            .try_for_each(|guest| guest.join().map_err(|_| anyhow!("a guest's thread panicked"))?)
    })
}

/// The folders of the programs that only the host's tests run.
struct HostPrograms {
    newest: PathBuf,
    prometheus: PathBuf,
}

fn install(
    has_host: bool,
    mut guests: impl Iterator<Item = guest::Series>,
) -> Result<Option<HostPrograms>> {
    packages::provide(&[
        ("strace", "strace"),
        ("bpftool", "bpftool"),
        ("unshare", "util-linux"),
        ("ip", "iproute2"),
    ])?;
    packages::provide_postgres()?;
    guests.try_for_each(|series| guest::set_up(series).map(drop))?;
    if !has_host {
        return Ok(None);
    }
    packages::provide(&[
        ("chromium", "chromium"),
        ("go", "golang-go"),
        ("objcopy", "binutils"),
        ("xz", "xz-utils"),
    ])?;
    Ok(Some(HostPrograms {
        newest: packages::conda_postgres(18)?,
        prometheus: packages::prometheus()?,
    }))
}

pub fn stress() -> Result<()> {
    use guest::Series::*;
    packages::provide(&[("stress-ng", "stress-ng")])?;
    dist::build_static()?;
    let script = format!(
        "{} {} --nocapture stress::",
        quoted(build_tests()?),
        KERNEL_TEST_OPTIONS.join(" ")
    );
    let guests = [(Linux6_1, ""), (Linux6_12, "preempt=full"), (RealTime6_12, "")];
    guests
        .into_iter()
        .try_for_each(|(kernel, options)| guest::run(kernel, options, &script).map(drop))
}

fn build_tests() -> Result<PathBuf> {
    run::build(cargo().args([
        "build",
        "--release",
        "--workspace",
        "--exclude",
        "xtask",
        "--test",
        "kernel",
    ]))?("kernel")
}

/// Compiles the probes again. If that does not give the committed bytes, returns a profiler that
/// embeds the new ones, for the host to test.
fn build_from_source() -> Result<Option<PathBuf>> {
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

fn guest_script(tests: &Path, choice: &[String], filter: &str) -> String {
    let tests = format!("{} {}", quoted(tests), KERNEL_TEST_OPTIONS.join(" "));
    // A second try names its tests, and runs them itself.
    let is_named = choice.iter().skip(1).any(|name| name.contains("irreversible::"));
    let last = if !is_named && "irreversible::".contains(filter) {
        format!("{tests} irreversible::")
    } else {
        String::new()
    };
    format!(
        "{tests} {} {NOT_IN_GUESTS} --skip irreversible::\n{last}\n",
        choice.iter().map(quoted).collect::<Vec<_>>().join(" ")
    )
}

pub fn lint() -> Result<()> {
    packages::provide(&[("shellcheck", "shellcheck")])?;
    step("rustfmt, clippy and shellcheck");
    cargo().args(["fmt", "--all", "--check"]).run()?;
    let clippy = ["clippy", "--workspace", "--all-targets", "--locked", "--", "--deny", "warnings"];
    together(ebpf::lint, || cargo().args(clippy).run())?;
    Command::new("shellcheck")
        .current_dir(workspace())
        .args([".ci/run", "xtask/src/guest/init.sh"])
        .args(["postinst", "prerm", "postrm"].map(|name| format!("xtask/src/dist/{name}.sh")))
        .run()
}
