//! Tests of `profiler watch --postgres` with several clusters. The option finds every cluster that it can see, so the
//! profiler runs in a PID namespace that holds only the test's own.

use crate::{graph::Folder, harness::*};

#[test]
#[ignore = "cargo xtask test --full: host"]
fn clusters_that_start_later_are_followed_each_under_a_label_that_outlasts_a_restart() {
    let script = format!(
        r#"chown {NOBODY} .; mount -t tmpfs none /dev/shm; ip link set lo up
        bin={}; as="setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups $bin"
        ctl() {{ $as/pg_ctl -sw -D $2 -l $2.log -o "-k $PWD/$2 $3" $1; }}
        served() {{ for _ in $(seq 240); do
            curl -s --noproxy '*' 127.0.0.1:9477/metrics >metrics && grep -q "^profiler_$1" metrics && return; sleep 0.25
        done; cat log metrics >&2; false; }}
        # One session holds a lock while another waits for it for three seconds.
        block() {{ psql="psql -h $PWD/$1 -p $2 -d postgres"; lock="select pg_advisory_lock(1)"
            $as/$psql -c "$lock" -c "\! $bin/$psql -c 'set lock_timeout = 3000' -c '$lock' || true" >/dev/null 2>&1; }}
        "$PROFILER" watch --dir h --no-trigger --postgres 2>log >/dev/null &
        served 'target_up 0'
        $as/initdb -N secret_a >/dev/null; cp -a secret_a secret_b; cp -a secret_a secret_c
        ctl start secret_a "-h '' -c cluster_name=sales"; served 'target_up 1'
        ctl start secret_b "-h 127.0.0.1 -p 6000"; ctl start secret_c "-h '' -p 6001"
        served 'cluster_up{{cluster="6000"}} 1'; served 'cluster_up{{cluster="6001-.*"}} 1'; block secret_b 6000; block secret_c 6001
        ctl stop secret_c; served 'cluster_up{{cluster="6001-.*"}} 0'; served 'target_up 1'
        ctl start secret_c "-h '' -p 6001"; served 'cluster_up{{cluster="6001-.*"}} 1'; block secret_c 6001
        kill $!; wait $!
        "$PROFILER" report --dir h --by cluster,wait --json >plain.json
        "$PROFILER" report --dir h --by cluster --json --redact >redacted.json
        "$PROFILER" report --dir h --by cluster"#,
        profiler_tests::postgres::programs().unwrap().display()
    );
    let folder = Folder::new();
    let table = folder.script("unshare --pid --fork --mount-proc --ipc --mount --net", &script);
    let (metrics, report) = (folder.read("metrics"), Report::parse(&folder.read("plain.json")));
    let labels = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("profiler_cluster_up")?.split('"').nth(1));
    let labels: Vec<_> = labels.collect();
    let ["6000", tagged, "sales"] = labels[..] else { panic!("{labels:?}") };
    assert!(
        !metrics.contains("secret") && table.contains("CLUSTER") && table.contains(tagged),
        "{table}"
    );

    let waits = report.0["waits"].as_array().unwrap();
    for (cluster, blocks) in [("sales", 0), ("6000", 1), (tagged, 2)] {
        let is_block = |wait: &&serde_json::Value| {
            wait["labels"]["cluster"] == cluster && wait["labels"]["wait"] == "Lock:advisory"
        };
        let waited_ns = waits.iter().filter(is_block).map(|wait| number(&wait["total_ns"])).sum();
        assert_near(cluster, waited_ns, blocks * 3_000_000_000, 0.15);
    }
    let blockers = report.0["blockers"].as_array().unwrap();
    for label in ["6000", tagged] {
        assert!(blockers.iter().any(|root| root["session"]["cluster"] == label), "{blockers:?}");
    }
    let redacted = folder.read("redacted.json");
    let is_telling = |line: &&str| line.contains("sales") || line.contains("secret_");
    assert_eq!(redacted.split(',').find(is_telling), None);
    assert!(redacted.contains("cluster_"), "{redacted}");
}
