//! Tests that the profiler survives when another process overwrites a program, a debug file or a perf map
//! that it is reading. If the profiler had mapped such a file, truncating the file would kill it with
//! SIGBUS. At worst, it may lose the function names from that file.

use std::{fs, os::unix::fs::FileExt, path::Path, process::Stdio, thread, time::Duration};

use profiler_tests::process::Owned;

use crate::{
    graph::{Folder, Graph},
    harness::*,
    symbols::{SPLIT, build},
};

/// The profiler commands that read symbols. Each writes its stacks to `out.kprof`.
const COMMANDS: [&str; 2] = [
    "flame --mode cpu -F 999 -o out.kprof",
    "watch --dir h --listen off --budget 100% -F 999 -i 1 -o out.kprof",
];

/// The stacks of all CPU time in `out.kprof`. A flamegraph that `watch` writes itself shows only system
/// time, in which a program that spins in user mode appears only by chance.
fn cpu_graph(folder: &Folder) -> Graph {
    folder.script("", r#""$PROFILER" report out.kprof --mode cpu -o out.folded"#);
    folder.graph()
}

/// Builds the C test program `spin` with megabytes of DWARF in the compilation unit of its own code, so
/// that the profiler takes a while to read it.
fn large_program() -> Folder {
    let folder = Folder::new();
    let members: String = (0..1000).map(|n| format!("int m{n};")).collect();
    let types: String = (0..500).map(|n| format!("struct s{n} {{ {members} }};\n")).collect();
    fs::write(folder.0.path().join("spin.c"), types + include_str!("../programs/spin.c")).unwrap();
    folder.script("", "cc -g -O1 -fno-eliminate-unused-debug-types -o spin spin.c");
    folder
}

/// Truncates a file and writes its contents back, in place and repeatedly, for as long as `work`
/// runs.
fn while_overwriting(path: &Path, work: impl FnOnce() + Send) {
    let bytes = fs::read(path).unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    // If `work` panics, `thread::scope` propagates the panic, so the test still fails.
    thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            file.set_len(0).unwrap();
            file.write_all_at(&bytes, 0).unwrap();
            thread::sleep(Duration::from_millis(20));
        }
    });
}

/// The other tests in this module catch the profiler mapping a file only if the file is truncated just as
/// it is read. This test does not depend on timing: it looks in the profiler's `/proc/PID/maps`, where a
/// mapping would remain until the capture ends.
#[test]
#[ignore = "cargo xtask test: host"]
fn names_are_read_without_mapping_a_program_or_its_debug_file() {
    for (command, preparation) in COMMANDS.into_iter().zip(["", SPLIT]) {
        let folder = build("-g");
        folder.script("", preparation);
        let mut command = profiler(&format!("{command} -- sh -c"));
        command
            .arg("./spin; ./spin")
            .current_dir(&folder.0)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut capture = Owned::spawn(&mut command).unwrap();
        let maps = format!("/proc/{}/maps", capture.id());
        wait_until("the capture ends", || {
            let maps = fs::read_to_string(&maps).unwrap();
            assert!(!maps.contains(folder.0.path().to_str().unwrap()), "{maps}");
            capture.try_wait().unwrap().is_some()
        });
        assert!(cpu_graph(&folder).us(&[";hidden;inlined"]) > 0);
    }
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_program_that_is_overwritten_after_its_run_loses_at_most_its_symbols() {
    let folder = large_program();
    // The script retries `cp`, because the kernel refuses to overwrite a program for as long as
    // anything still holds the memory of a process that ran it.
    let runs = "for time in 0.02 0.04 0.06 0.08 0.1 0.12 0.14 0.16 0.18 0.2 60; do
        cp spin copy$time; timeout $time ./copy$time || true
        until cp /bin/true copy$time; do sleep 0.01; done; done";
    for command in COMMANDS {
        folder.script("", &format!(r#""$PROFILER" {command} -- sh -ec '{runs}'"#));
        assert!(cpu_graph(&folder).us(&["copy60;"]) > 0, "{command}");
    }
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_debug_file_that_is_overwritten_loses_at_most_its_symbols() {
    let folder = large_program();
    folder.script("", SPLIT);
    for command in COMMANDS {
        let script = format!(r#""$PROFILER" {command} -- sh -ec './spin; ./spin'"#);
        while_overwriting(&folder.0.path().join("spin.debug"), || drop(folder.script("", &script)));
        assert!(cpu_graph(&folder).us(&["spin;"]) > 0, "{command}");
    }
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_perf_map_that_is_overwritten_loses_at_most_its_symbols() {
    for command in COMMANDS {
        let (folder, mut jit) = (Folder::new(), gated("jit"));
        let map =
            tempfile::TempPath::try_from_path(format!("/tmp/perf-{}.map", jit.pid())).unwrap();
        let lines: String =
            (1..200_000).map(|n| format!("{:x} 10 function_{n}\n", 16 * n)).collect();
        fs::write(&map, lines).unwrap();
        while_overwriting(&map, || {
            let mut capture = profiler(&format!("{command} -p {}", jit.pid()));
            let tracing = Tracing::of(capture.current_dir(&folder.0));
            jit.run().unwrap();
            tracing.output();
        });
        assert!(cpu_graph(&folder).us(&[]) > 0, "{command}");
    }
}
