//! Tests of the stall collectors on kernels whose tracepoints differ. No such kernel can be booted, so
//! each test gives the profiler a copy of the running kernel's BTF in which tracepoints are renamed.

use crate::{harness::*, obstacles::with_renamed_types};

const COMPACTION_END: &str = "btf_trace_mm_compaction_end";

/// Runs `profiler diagnose` with some BTF types renamed. Returns the report and the debug messages.
fn diagnose(renames: &[(&str, &str)]) -> (Report, String) {
    let script = r#"exec "$PROFILER" diagnose -v --json -- true"#;
    let output = with_renamed_types(renames, script).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    (Report::parse(&String::from_utf8_lossy(&output.stdout)), stderr(&output))
}

#[test]
#[ignore = "cargo xtask test: host"]
fn the_end_of_a_compaction_is_accepted_with_the_six_arguments_of_linux_5_15() {
    // The tracepoint that takes over the name also begins with six integers, so the kernel really
    // verifies and attaches the probe for the older form.
    let (report, said) = diagnose(&[
        (COMPACTION_END, "btf_trace_mm_compaction_END"),
        ("btf_trace_mm_vmscan_lru_shrink_active", "btf_trace_mm_compaction_end\0"),
    ]);
    assert_eq!(report.0["collectors"]["stalls"]["status"], "active");
    assert!(report.0["collectors"]["compaction"].is_null(), "{}", report.0["collectors"]);
    assert!(said.contains("\"zone_compacted_of_6_arguments\""), "{said}");
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_missing_hook_costs_only_its_own_kind_of_stall() {
    let kinds = [
        ("compaction", "mm_compaction_end", "compaction_began"),
        ("direct_reclaim", "mm_vmscan_direct_reclaim_end", "global_reclaim_began"),
        ("node_reclaim", "mm_vmscan_node_reclaim_begin", "node_reclaim_began"),
    ];
    for (missing, tracepoint, _) in kinds {
        let name = format!("btf_trace_{tracepoint}");
        let (report, said) = diagnose(&[(&name, &name.to_uppercase())]);
        let reason = report.0["collectors"][missing]["reason"].to_string();
        assert!(reason.contains(&format!("no {tracepoint} tracepoint")), "{reason}");
        assert_eq!(report.0["collectors"]["stalls"]["status"], "active");
        for (kind, _, program) in kinds {
            assert_eq!(said.contains(&format!("\"{program}\"")), kind != missing, "{kind}: {said}");
        }
        for (rule, kind) in
            [("compaction-stalls", "compaction"), ("reclaim-stalls", "direct_reclaim")]
        {
            assert_eq!(report.0["not_checked"][rule].is_string(), kind == missing, "{rule}");
        }
    }
}
