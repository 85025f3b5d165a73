//! Some kernel versions can hang when a BPF program reads a process's memory. This tests that the
//! profiler loads no such read on those versions, and says which collectors are missing as a
//! result.

use std::collections::BTreeSet;

use profiler_tests::postgres::Postgres;

use crate::{graph::Folder, harness::*};

/// Records a PostgreSQL server while the kernel appears to have the given version. Returns the
/// report, and the number of calls that read user memory in the programs as the kernel loaded them.
fn record_on(version: &str, postgres: &Postgres) -> (Report, usize) {
    // The profiler prefers Ubuntu's `/proc/version_signature` to `uname`. To fake that file, the
    // script replaces `/proc`, in a private mount namespace, with a folder of links to the real
    // one.
    let script = format!(
        r#"mkdir proc; mount --rbind /proc proc; mount -t tmpfs none /proc; ln -s "$PWD"/proc/* /proc
        rm -f /proc/version_signature; echo "Ubuntu 0 {version}" >/proc/version_signature
        exec "$PROFILER" record --json -d 600 -p {}"#,
        postgres.pid()
    );
    let folder = Folder::new();
    let tracing = Tracing::of(shell("unshare --mount", &script).current_dir(&folder.0));
    // A program has a descriptor of its own, and one for each of its links.
    let programs = BTreeSet::from_iter(descriptor_values(tracing.process.id(), "prog_id:"));
    let dump = |id| stdout(&mut shell("", &format!("bpftool prog dump xlated id {id}")));
    let reads =
        programs.iter().map(|id| dump(id).matches("call bpf_probe_read_user").count()).sum();
    (tracing.stop(), reads)
}

#[test]
#[ignore = "cargo xtask test: host"]
fn no_loaded_program_reads_user_memory_on_a_kernel_that_it_can_hang() {
    let postgres = Postgres::start(1, &[]).unwrap();
    let status = |report: &Report, collector: &str| report.0["collectors"][collector].to_string();

    let (report, reads) = record_on("6.1.36", &postgres);
    assert!(reads > 0);
    assert!(
        ["postgres", "user_stacks"].iter().all(|name| status(&report, name).contains("active"))
    );

    let (report, reads) = record_on("6.1.35", &postgres);
    assert_eq!(reads, 0);
    for name in ["postgres", "user_stacks"] {
        assert!(
            status(&report, name).contains("can hang this kernel"),
            "{}",
            status(&report, name)
        );
    }
    assert!(["time", "stacks"].iter().all(|name| status(&report, name).contains("active")));
}
