//! Tests of `profiler watch` as a monitored service: its metrics, the alert rules and dashboard in
//! `deploy/` against a real Prometheus, and its HTTP server under misbehaving clients.

use std::{
    env, fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use profiler_tests::{
    postgres::Postgres,
    process::Owned,
    watch::{self as client, exchange, get},
};
use serde_json::Value;

use crate::{
    graph::Folder,
    harness::*,
    interrupts::with_steering,
    postgres_sessions::sessions,
    watch::{FREQUENT_WINDOWS, history, watch},
    watch_triggers::pile_up,
};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

fn program(name: &str) -> Command {
    Command::new(Path::new(&env::var_os(client::PROMETHEUS).expect(client::PROMETHEUS)).join(name))
}

struct Prometheus {
    _server: Owned,
    address: String,
}

impl Prometheus {
    /// Starts a Prometheus that scrapes `target`. It uses the alert rules in `deploy/`, with their
    /// five-minute periods shortened to seconds.
    fn start(folder: &Folder, target: &str) -> Self {
        let rules = fs::read_to_string(format!("{DEPLOY}/alerts.yml")).unwrap();
        fs::write(
            folder.0.path().join("alerts.yml"),
            rules.replace("[5m]", "[5s]").replace("for: 5m", "for: 1s"),
        )
        .unwrap();
        let config = format!(
            "global: {{scrape_interval: 500ms, evaluation_interval: 500ms}}\nrule_files: [alerts.yml]\n\
             scrape_configs: [{{job_name: profiler, static_configs: [{{targets: ['{target}']}}]}}]"
        );
        fs::write(folder.0.path().join("config.yml"), config).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut server = program("prometheus");
        server.args([
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            &address,
        ]);
        let this = Self {
            _server: Owned::spawn(server.current_dir(&folder.0).stderr(Stdio::null())).unwrap(),
            address,
        };
        wait_until("Prometheus is ready", || {
            get(&this.address, "/-/ready").is_ok_and(|(status, _)| status == 200)
        });
        this
    }

    fn query(&self, query: &str) -> Vec<Value> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (status, answer) =
            get(&self.address, &format!("/api/v1/query?query={encoded}")).unwrap();
        assert_eq!(status, 200, "{query}: {answer}");
        Report::parse(&answer).0["data"]["result"].as_array().unwrap().clone()
    }

    fn is_firing(&self, alert: &str) -> bool {
        !self.query(&format!(r#"ALERTS{{alertname="{alert}", alertstate="firing"}}"#)).is_empty()
    }
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_flood_on_one_cpu_triggers_one_full_capture_and_the_prometheus_alert() {
    let idle = gated("calls 1");
    // Keep both CPUs busy in the kernel at idle priority. The test's flood of packets then only displaces
    // these processes, so total system time stays level, and cannot be what triggers `watch` to capture
    // an incident.
    let _fillers = [0, 1].map(|cpu| {
        let wrapper = format!("taskset --cpu-list {cpu} chrt --idle 0");
        Owned::spawn(&mut shell(&wrapper, "exec dd if=/dev/zero of=/dev/null bs=1M")).unwrap()
    });
    let folder = Folder::new();
    let mut watch = watch(&format!("--budget 100% -p {}", idle.pid()));
    let prometheus = Prometheus::start(&folder, &watch.address);
    wait_until("the daemon has a baseline", || {
        !prometheus.query("count_over_time(profiler_windows_total[1m]) > 8").is_empty()
    });
    assert!(!prometheus.is_firing("ProfilerSoftirqImbalance"));
    let _flood = Owned::spawn(&mut with_steering(1, r#""$WORKLOAD" blast 60000"#)).unwrap();
    let log = watch.wait_for("because").unwrap();
    assert!(log.contains("because softirq imbalance rose"), "{log}");
    watch.wait_for("(softirq-imbalance)").unwrap();
    wait_until("the alert fires", || prometheus.is_firing("ProfilerSoftirqImbalance"));
    let metrics = watch.after_windows(1.0).unwrap();
    assert_eq!(
        [
            metrics.sum("incidents_total", &[]),
            metrics.sum("finding_active", &["softirq-imbalance"])
        ],
        [1.0; 2]
    );
    watch.stop().unwrap();
    let saved = folder.script(
        "",
        &format!(r#""$PROFILER" report --json {}/incident-*"#, watch.history().display()),
    );
    Report::parse(&saved).leads_with("softirq-imbalance");
    assert!(history(&watch).0["caveats"].to_string().contains("incident-"));
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn a_lock_pile_up_fires_the_prometheus_alert_and_the_finding_even_with_lean_metrics() {
    let (folder, postgres) = (Folder::new(), Postgres::start(1, &["cluster_name=shop"]).unwrap());
    let watch = watch(&format!("--metrics lean --no-trigger -p {}", postgres.pid()));
    let prometheus = Prometheus::start(&folder, &watch.address);
    watch.scrape_until(|metrics| metrics.0.contains(r#"active{id="blocker"} 0"#)).unwrap();
    assert!(!prometheus.is_firing("ProfilerLockPileUp"));
    let start = Instant::now();
    let (sessions, _) = pile_up(&postgres, "holder");
    let piled_up = Instant::now();
    wait_until("the alert fires", || prometheus.is_firing("ProfilerLockPileUp"));
    assert_eq!(prometheus.query(r#"ALERTS{cluster="shop"}"#).len(), 1);
    let (least, metrics, most) = (piled_up.elapsed(), watch.metrics().unwrap(), start.elapsed());
    // A scrape can be two seconds old, and a block counts from the first whole second of it.
    let seconds = least.as_secs_f64() - 3.0..=most.as_secs_f64();
    for name in ["longest_block_seconds", "oldest_transaction_seconds"] {
        assert!(seconds.contains(&metrics.sum(name, &["shop"])), "{seconds:?}: {}", metrics.0);
    }
    let waited = metrics.sum("active_seconds_total", &["shop", r#""lock""#]);
    assert!(seconds.contains(&(waited / 8.0)), "{seconds:?}: {waited}");
    assert_eq!(metrics.sum("blocked_threads", &[]).round(), 8.0);
    assert_eq!(metrics.sum("finding_active", &[r#""blocker""#]), 1.0);
    drop(sessions);
    wait_until("the alert ends", || !prometheus.is_firing("ProfilerLockPileUp"));
}

#[test]
#[ignore = "cargo xtask test: host"]
fn no_route_names_a_user_database_client_or_file_and_query_text_is_served_only_on_request() {
    let postgres = Postgres::start(1, &["autovacuum=off", "compute_query_id=on"]).unwrap();
    for sql in ["create role acme_user superuser login", "create database acme_database"] {
        postgres.query(sql).unwrap();
    }
    let login = "\\c acme_database acme_user\n";
    let holding = format!("{login}create table acme_table (a text); begin; lock table acme_table");
    let _holder = sessions(&postgres, &[("acme_holder", &holding)]);
    let waiting =
        format!("{login}select 1; select pg_advisory_lock(1) from acme_table where a = 'hunter2'");
    let _waiter = sessions(&postgres, &[("acme_waiter", &waiting)]);
    let folder = postgres.folder().file_name().unwrap().to_string_lossy();
    let watches =
        ["", "--query-text"].map(|option| watch(&format!("{option} -p {}", postgres.pid())));
    let [plain, with_text] = watches.each_ref().map(|watch| {
        let is_complete = |metrics: &client::Metrics| {
            metrics.sum("longest_block_seconds", &[]) > 0.0 && metrics.0.contains("fingerprint=")
        };
        let metrics = watch.scrape_until(is_complete).unwrap().0;
        let request = b"GET /debug/pprof/profile?seconds=1 HTTP/1.0\r\n\r\n";
        let (_, profile) = exchange(&watch.address, request).unwrap();
        let mut served = (metrics + &get(&watch.address, "/healthz").unwrap().1).into_bytes();
        flate2::read::GzDecoder::new(&profile[..]).read_to_end(&mut served).unwrap();
        String::from_utf8_lossy(&served).into_owned()
    });
    assert!(with_text.contains(r#"from acme_table where a = ?;"} 1"#), "{with_text}");
    for served in [plain, with_text.replace("acme_table", "")] {
        for secret in ["acme", "hunter2", &folder, "\"local\""] {
            assert!(!served.contains(secret), "{secret} in {served}");
        }
    }
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn promtool_accepts_the_metrics_and_each_of_the_dashboards_queries_has_an_answer() {
    let postgres = Postgres::start(1, &["shared_buffers=1MB"]).unwrap();
    let _load = postgres.load("-S -C -c2").unwrap();
    let full = metrics_for_dashboard(&postgres, "full", None);
    assert!(
        full.sum("postgres_wait_duration_seconds_count", &["client backend", "DataFileRead"]) > 0.0
            && !full.0.contains("pid=")
    );
    let lean = metrics_for_dashboard(&postgres, "lean", Some("_bucket"));
    assert!(lean.series().count() < 500, "{}", lean.0);
}

/// Serves a set of metrics, and returns them once promtool has accepted them and Prometheus has answered each of
/// the dashboard's queries. A query that contains `exempt` needs no answer.
fn metrics_for_dashboard(postgres: &Postgres, set: &str, exempt: Option<&str>) -> client::Metrics {
    let folder = Folder::new();
    let watch = watch(&format!("{FREQUENT_WINDOWS} --metrics {set} -p {}", postgres.pid()));
    let prometheus = Prometheus::start(&folder, &watch.address);
    let dashboard =
        Report::parse(&fs::read_to_string(format!("{DEPLOY}/dashboard.json")).unwrap()).0;
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    for target in targets {
        let query = target["expr"].as_str().unwrap().replace("$instance", &watch.address);
        let query = query.replace("$cluster", ".*").replace("$__rate_interval", "1m");
        // A healthy machine has no memory stalls, so the dashboard's query for them may stay empty. It
        // may have no lost events either, so a trailing `> 0` is dropped from the queries.
        let is_answered = || !prometheus.query(query.trim_end_matches(" > 0")).is_empty();
        wait_until(&query, || {
            is_answered()
                || query.contains("stall_duration")
                || exempt.is_some_and(|it| query.contains(it))
        });
    }
    let metrics = watch.after_windows(1.0).unwrap();
    let path = folder.0.path().join("metrics");
    fs::write(&path, &metrics.0).unwrap();
    stdout(program("promtool").args(["check", "metrics"]).stdin(fs::File::open(path).unwrap()));
    metrics
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn each_alert_fires_on_its_own_problem_and_on_no_other() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/prometheus/alerts.yml");
    assert!(stdout(program("promtool").args(["test", "rules", cases])).contains("SUCCESS"));
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn slow_oversized_and_excessive_requests_are_refused_and_block_nothing() {
    let idle = gated("calls 1");
    let watch = watch(&format!("{FREQUENT_WINDOWS} -p {}", idle.pid()));
    let status = |request: &str| exchange(&watch.address, request.as_bytes()).unwrap().0;
    let sockets = || {
        let all = fs::read_dir(format!("/proc/{}/fd", watch.process.id())).unwrap().flatten();
        let targets = all.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    };
    let before = sockets();
    let slow = |_| {
        let mut stream = TcpStream::connect(&watch.address).unwrap();
        let _ = stream.write_all(b"GET /metrics HT");
        stream
    };
    let _slow: Vec<_> = (0..500).map(slow).collect();
    assert_eq!(get(&watch.address, "/healthz").unwrap(), (200, "ok\n".to_owned()));
    assert!(sockets() < before + 45, "{} after {before}", sockets());
    watch.after_windows(2.0).unwrap();

    assert_eq!(status(&format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(20_000))), 431);
    assert_eq!(status("POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n"), 405);
    assert_eq!([status("\0\x01 nonsense\r\n\r\n"), status("GET /a HTTP/1.0\r\n\r\n")], [400, 404]);
    let profile = |seconds: &str| {
        get(&watch.address, &format!("/debug/pprof/profile?seconds={seconds}")).unwrap().0
    };
    assert_eq!(["0", "301", "-1", "1e9", ""].map(profile), [400; 5]);
    let mut statuses = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| profile("2"))).map(|client| client.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 200, 429, 429, 429, 429]);
    assert!((0..300).any(|_| get(&watch.address, "/metrics").unwrap().0 == 429));
}
