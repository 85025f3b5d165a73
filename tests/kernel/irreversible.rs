//! Tests that change the kernel in a way that only a reboot undoes, such as turning on lockdown. xtask
//! runs this module last in each QEMU guest, and finds it by its name.

use crate::{
    guest::{POSTGRES_VERSION_COMMAND, Setting},
    harness::*,
};

#[test]
#[ignore = "cargo xtask test: guests"]
fn lockdown_allows_a_capture_or_is_named_as_the_cause() {
    for mode in ["integrity", "confidentiality"] {
        let _lockdown = Setting::change("/sys/kernel/security/lockdown", mode);
        assert_eq!(trace("", "calls 100").exact().marks(), 100, "{mode}");
    }
    // With kernel lockdown in confidentiality mode, only the collectors that need kprobes or that copy
    // memory may be missing. That must hold even when the target is PostgreSQL, and when the profiler
    // cannot read the lockdown mode, as in a container.
    let script = format!(
        r#"umount /sys/kernel/security; exec "$PROFILER" record --json -o /run/locked.kprof -- {POSTGRES_VERSION_COMMAND}"#
    );
    let output = stdout(&mut shell("unshare --mount", &script));
    let report = Report::parse(&output[output.find('{').unwrap()..]);
    assert_eq!(report.sum("execve", "count"), 1);
    assert!(number(&report.processes()[0]["time"]["lines"]["user"]) > 0);
    let collectors = report.0["collectors"].as_object().unwrap();
    let missing: Vec<_> = collectors.iter().filter(|(_, it)| it["status"] != "active").collect();
    assert_eq!(
        missing.iter().map(|it| it.0).collect::<Vec<_>>(),
        [
            "compaction_span",
            "fault_kinds",
            "locks",
            "mappings",
            "net",
            "postgres",
            "sync_waits",
            "user_stacks",
            "waits"
        ]
    );
    assert!(
        missing.iter().all(|it| it.1.to_string().contains("confidentiality mode")),
        "{missing:?}"
    );
    // Inside a PID namespace, translating PIDs needs a BPF helper that lockdown's confidentiality mode
    // forbids, so the capture must fail and say why.
    let message = failure(&mut shell(
        "unshare --pid --fork --mount-proc",
        r#"exec "$PROFILER" syscalls -- true"#,
    ));
    assert!(message.contains("lockdown is in confidentiality mode"), "{message}");
}
