//! Each sick recipe leads with its cause, and its healthy twin lacks that finding.

use std::collections::BTreeMap;

use crate::harness::*;

/// What the machine adds by itself.
const AMBIENT: [&str; 2] = ["entry-cost", "steal-time"];

impl Report {
    pub fn findings(&self) -> Vec<&str> {
        let ids = self.0["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| finding["id"].as_str().unwrap());
        ids.filter(|id| !AMBIENT.contains(id)).collect()
    }

    /// The findings, and in brief the figures that they were drawn from.
    fn grounds(&self) -> String {
        let mut sums = BTreeMap::<String, u64>::new();
        for process in self.processes() {
            for (name, ns) in process["time"]["lines"].as_object().into_iter().flatten() {
                *sums.entry(name.clone()).or_default() += number(ns);
            }
            let lists = ["syscalls", "waits"].map(|list| process[list].as_array());
            for row in lists.into_iter().flatten().flatten() {
                *sums.entry(row["name"].as_str().unwrap().to_owned()).or_default() +=
                    number(&row["total_ns"]) + row["unfinished_ns"].as_u64().unwrap_or(0);
            }
        }
        sums.retain(|_, ns| *ns > self.duration_ns() / 200);
        format!("{:#}\nnanoseconds: {sums:?}\nlost: {}", self.0["findings"], self.0["lost"])
    }

    #[track_caller]
    pub fn leads_with(&self, id: &str) -> &Self {
        assert_eq!(self.findings().first(), Some(&id), "{}", self.grounds());
        self
    }

    #[track_caller]
    pub fn has(&self, id: &str) -> &Self {
        assert!(self.findings().contains(&id), "no {id} in {}", self.grounds());
        self
    }

    #[track_caller]
    pub fn lacks(&self, id: &str) -> &Self {
        assert!(!self.findings().contains(&id), "{}", self.grounds());
        self
    }
}

fn diagnose(workload: &str) -> Report {
    observe("diagnose", workload)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_held_lock_and_a_late_cpu_are_told_apart() {
    diagnose("held-lock 150").leads_with("lock-contention").lacks("runqueue-delay");
    diagnose("late-cpu 150").leads_with("runqueue-delay").lacks("lock-contention");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn packets_on_one_cpu_are_an_imbalance_and_packets_on_two_are_not() {
    crate::interrupts::steered("diagnose", 1).leads_with("softirq-imbalance");
    crate::interrupts::steered("diagnose", 3).lacks("softirq-imbalance");
}

mod host_only {
    use super::*;

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn a_healthy_process_gets_its_ledger_and_what_was_not_checked() {
        let table = stdout(profiler("diagnose --").args([WORKLOAD, "sleeps", "1000"]));
        for expected in
            ["Nothing stands out.", "of thread time\nblocked", "Not checked:", "pg-wal-sync"]
        {
            assert!(table.contains(expected), "{expected} in {table}");
        }
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn faults_and_a_shared_cpu_are_named_and_plain_computing_is_not() {
        diagnose("fresh-pages 300000").leads_with("fault-storm");
        diagnose("share 3 10").leads_with("runqueue-delay");
        diagnose("split 0 1000").lacks("fault-storm").lacks("lock-contention");
    }
}

mod guest {
    use std::fs;

    use profiler_tests::process::Gated;

    use super::*;
    use crate::{
        compaction::{HUGE_PAGES, calm_compaction, over_fragmented_memory},
        guest::{move_to_cgroup, require_guest},
    };

    fn in_cgroup(arguments: &str, limit: &str, value: &str) -> Report {
        require_guest();
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory +cpu").unwrap();
        let mut command = workload(&format!("--gated {arguments}"));
        let mut workload =
            Gated::start(command.env("FILE", "/usr/bin/qemu-system-x86_64")).unwrap();
        move_to_cgroup(&workload, limit.replace('.', "-").as_str());
        fs::write(format!("/sys/fs/cgroup/{}/{limit}", limit.replace('.', "-")), value).unwrap();
        let tracing = Tracing::with(&format!("diagnose -d 100 -p {}", workload.pid()));
        workload.run().unwrap();
        tracing.report()
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn a_cpu_quota_is_named_and_not_its_run_queue() {
        in_cgroup("split 0 2000", "cpu.max", "20000 100000")
            .leads_with("cpu-throttled")
            .lacks("runqueue-delay");
        in_cgroup("split 0 1000", "cpu.max", "max").lacks("cpu-throttled");
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn a_memory_limit_is_named() {
        let sick = in_cgroup("reread", "memory.max", "6M");
        assert_eq!(sick.leads_with("reclaim-stalls").0["settings"]["cgroup.memory.max"], "6291456");
        in_cgroup("reread", "memory.max", "max").lacks("reclaim-stalls");
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn compaction_ranks_above_the_faults_that_it_lies_in() {
        let _calm = calm_compaction();
        diagnose("huge 10").lacks("compaction-stalls");
        over_fragmented_memory(|| diagnose(HUGE_PAGES)).leads_with("compaction-stalls");
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn a_slow_disk_ranks_above_the_lock_waits_behind_it() {
        require_guest();
        let on = |disk, command: &str| {
            Report::parse(&stdout(
                shell("", &format!(r#"exec "$PROFILER" diagnose --json -- {command}"#))
                    .env("FILE", disk),
            ))
        };
        on("/dev/vdb", r#""$WORKLOAD" commits 3 50"#)
            .leads_with("slow-sync")
            .has("lock-contention");
        on("/dev/vdb", "dd if=/dev/zero of=$FILE bs=4k count=100 oflag=dsync")
            .leads_with("slow-sync");
        on("/dev/vda", r#""$WORKLOAD" commits 1 100"#).lacks("slow-sync");
    }
}
