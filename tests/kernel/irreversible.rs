//! Changes that only a reboot undoes. These run last in a guest.

use crate::{
    guest::{BRIEF_SERVER, Setting},
    harness::*,
};

#[test]
#[ignore = "cargo xtask test: guests"]
fn lockdown_allows_a_capture_or_is_named_as_the_cause() {
    for mode in ["integrity", "confidentiality"] {
        let _lockdown = Setting::change("/sys/kernel/security/lockdown", mode);
        assert_eq!(trace("", "calls 100").exact().marks(), 100, "{mode}");
    }
    // Kprobes and what copies memory are left out, and take nothing else with them, even if a server
    // is the target and the mode is hidden, as it is in a container.
    let script = format!(
        r#"umount /sys/kernel/security; exec "$PROFILER" record --json -o /run/locked.kprof -- {BRIEF_SERVER}"#
    );
    let output = stdout(&mut shell("unshare --mount", &script));
    let report = Report::parse(&output[output.find('{').unwrap()..]);
    assert_eq!(report.sum("execve", "count"), 1);
    assert!(number(&report.processes()[0]["time"]["lines"]["user"]) > 0);
    let collectors = report.0["collectors"].as_object().unwrap();
    let missing: Vec<_> = collectors.iter().filter(|(_, it)| it["status"] != "active").collect();
    assert_eq!(
        missing.iter().map(|it| it.0).collect::<Vec<_>>(),
        ["compaction_span", "fault_kinds", "mappings", "postgres", "user_stacks"]
    );
    assert!(
        missing.iter().all(|it| it.1.to_string().contains("confidentiality mode")),
        "{missing:?}"
    );
    // Translating PIDs needs the helper that confidentiality mode withdraws.
    let message = failure(&mut shell(
        "unshare --pid --fork --mount-proc",
        r#"exec "$PROFILER" syscalls -- true"#,
    ));
    assert!(message.contains("lockdown is in confidentiality mode"), "{message}");
}
