//! The `binaries` part of the benchmark: the memory of `watch` and `flame` while they profile very large
//! programs with DWARF.
//!
//! The programs are generated. One C file is compiled, and hundreds of copies of the object file, each with
//! its own names, are linked together. Each program then calls all its functions in turn, so that nearly
//! every sample needs a part of the binary that the profiler has not read lately.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use profiler_tests::process::Owned;

use super::{
    MEGABYTE, Target,
    tools::{map_bytes, status_bytes},
};
use crate::run::Run;

const FUNCTIONS_PER_UNIT: usize = 400;
/// The compilation units of the largest program, which make it about 750 MB.
const UNITS: usize = 640;
/// How many copies of the largest program run at once without their DWARF.
const COPIES: usize = 5;
/// The part of every generated name that is replaced by the number of its compilation unit.
const MARKER: &str = "UNIT";
const SECONDS: u64 = 60;

const MAIN: &str = "
extern void (*const __start_calls[])(void), (*const __stop_calls[])(void);
int main(void) {
    for (unsigned long n = 0;; n += 7919) __start_calls[n % (__stop_calls - __start_calls)]();
}";

/// Returns the C source of one compilation unit. Its names are as long as those of C++ methods.
fn unit_source() -> String {
    let mut source = format!(
        "static volatile int sink;
        static inline __attribute__((always_inline)) void inlined_{MARKER}(int n) {{ while (n--) sink++; }}\n"
    );
    let body: String = (0..20).map(|n| format!("inlined_{MARKER}({});", 500 + n)).collect();
    for index in 0..FUNCTIONS_PER_UNIT {
        let name = format!("generated_{MARKER}_{index}_{}", "long_name_".repeat(15));
        source += &format!(
            "static void {name}(void) {{ {body} }}
            static void (*const call{index})(void) __attribute__((used, section(\"calls\"))) = {name};\n"
        );
    }
    source
}

/// Builds the programs in `folder`, and returns their paths with the largest first. The second has DWARF that
/// is compressed and no `.eh_frame_hdr`, and the rest have only symbol tables.
fn build(folder: &Path) -> Result<Vec<PathBuf>> {
    let shell = |script: &str| Command::new("sh").args(["-ec", script]).current_dir(folder).run();
    fs::write(folder.join("main.c"), MAIN)?;
    fs::write(folder.join("unit.c"), unit_source())?;
    shell("cc -O1 -g -c main.c unit.c")?;
    let mut object = fs::read(folder.join("unit.o"))?;
    let places: Vec<_> =
        (0..object.len()).filter(|&at| object[at..].starts_with(MARKER.as_bytes())).collect();
    for unit in 0..UNITS {
        let number = format!("{unit:04}");
        places
            .iter()
            .for_each(|&at| object[at..][..MARKER.len()].copy_from_slice(number.as_bytes()));
        fs::write(folder.join(format!("part{number}.o")), &object)?;
    }
    shell(&format!(
        "cc -o large main.o part*.o
        cc -o compressed -gz -Wl,--no-eh-frame-hdr main.o part00*.o
        rm part*.o; strip --strip-debug -o copy1 large
        for n in $(seq 2 {COPIES}); do cp copy1 copy$n; done"
    ))?;
    let copies = (1..=COPIES).map(|n| format!("copy{n}"));
    Ok(["large", "compressed"]
        .map(String::from)
        .into_iter()
        .chain(copies)
        .map(|name| folder.join(name))
        .collect())
}

/// Returns the bytes of all memory that a process has caused: its peak resident memory, its BPF maps and its
/// in-memory files. Pages of the last two that the process has mapped count twice.
fn total_bytes(pid: u32) -> Result<u64> {
    let mut files = std::collections::BTreeMap::new();
    for link in fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().map(|entry| entry.path()) {
        if fs::read_link(&link).is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:")) {
            files.extend(fs::metadata(link).ok().map(|file| (file.ino(), file.len())));
        }
    }
    Ok(status_bytes(pid, "VmHWM:")? + map_bytes(pid)? + files.values().sum::<u64>())
}

/// Profiles the running programs with a command, checks that their frames have names, and returns the
/// profiler's peak megabytes.
fn peak_megabytes(profiler: &Path, command: &str, programs: &[Owned]) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let run = |arguments: &str| {
        let mut command = Command::new(profiler);
        command.args(arguments.split(' ')).current_dir(&folder).stdout(Stdio::null());
        command
    };
    let pids: String = programs.iter().map(|program| format!(" -p {}", program.id())).collect();
    let mut running =
        Owned::spawn(&mut run(&format!("{command} -d {SECONDS}s -o out.kprof{pids}")))?;
    let mut peak = 0;
    while running.try_wait()?.is_none() {
        peak = total_bytes(running.id()).unwrap_or(0).max(peak);
        thread::sleep(Duration::from_millis(20));
    }
    ensure!(running.wait()?.success(), "`profiler {command}` failed");
    run("report out.kprof --mode cpu -o out.folded").run()?;
    let stacks = fs::read_to_string(folder.path().join("out.folded"))?;
    let has = |program: &str, frame| {
        stacks.lines().any(|it| it.starts_with(program) && it.contains(frame))
    };
    ensure!(has("large;", ";inlined_"), "`profiler {command}` found no inlined functions");
    for program in ["large;", "compressed;", "copy"] {
        ensure!(
            has(program, ";main;generated_"),
            "`profiler {command}` named no function in {program}"
        );
    }
    Ok(peak as f64 / MEGABYTE)
}

pub fn measure(profiler: &Path) -> Result<Vec<Target>> {
    let folder = tempfile::tempdir()?;
    let paths = build(folder.path())?;
    let megabytes = paths.iter().map(|path| Ok(fs::metadata(path)?.len() / MEGABYTE as u64));
    println!(
        "\nThe programs' sizes in megabytes are {:?}.",
        megabytes.collect::<Result<Vec<_>>>()?
    );
    let start = |path| Owned::spawn(Command::new("nice").arg(path));
    let programs = paths.iter().map(start).collect::<Result<Vec<_>>>()?;
    let peak = |command| peak_megabytes(profiler, command, &programs);
    // The high budget and frequency fill the profiler's caches within the run.
    let watch = peak("watch --dir history --listen off --budget 20% -F 499")?;
    let flame = peak("flame --mode cpu -F 999 -o out.svg")?;
    Ok(vec![
        ("Megabytes of all memory for `watch` on very large programs", watch, 150.0),
        ("Megabytes of all memory for a flamegraph of very large programs", flame, 400.0),
    ])
}
