//! Tests of the calibration that prices kernel entry, against a workload that times the same syscall itself.

use profiler_tests::postgres::Postgres;

use crate::{harness::*, ledger::line};

/// The nanoseconds that an untraced `getppid` takes at best, by the workload's own clock.
fn untraced_ns() -> u64 {
    let output = stdout(&mut shell("", r#"printf xxx | "$WORKLOAD" syscall-cost 1 0"#));
    let times = output.lines().filter_map(|line| line.parse::<f64>().ok());
    times.map(|ns| ns.round() as u64).min().expect("a time")
}

/// Calibrates ten times, and checks that the highest price is within 10% of the lowest.
#[track_caller]
fn assert_the_price_repeats() {
    let mut prices_ns = [(); 10].map(|()| price_ns(&observe("time", "calls 1")));
    prices_ns.sort_unstable();
    println!("prices: {prices_ns:?}");
    assert_near("the highest price", prices_ns[9], prices_ns[0], 0.1);
}

/// The price of kernel entry, which must lie in its interval.
fn price_ns(report: &Report) -> u64 {
    let [low_ns, price_ns, high_ns] =
        ["entry_low_ns", "entry_ns", "entry_high_ns"].map(|name| number(&report.0["prices"][name]));
    assert_between("the price", price_ns, low_ns, high_ns);
    price_ns
}

#[test]
#[ignore = "cargo xtask test: host, guests"]
fn the_price_has_an_interval_and_the_command_may_still_use_every_cpu() {
    let script = r#"grep Cpus_allowed: /proc/self/status"#;
    let traced = stdout(&mut shell("", &format!(r#""$PROFILER" time -- {script}"#)));
    assert!(traced.contains(&stdout(&mut shell("", script))), "{traced}");
    assert!(price_ns(&observe("time", "calls 1")) > 0);
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn the_price_repeats_on_an_idle_machine() {
    assert_the_price_repeats();
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn the_price_repeats_on_a_saturated_machine() {
    let postgres = Postgres::start(1, &[]).unwrap();
    let cpus = std::thread::available_parallelism().unwrap().get();
    let _load = postgres.load(&format!("-S -Mprepared -c{} -j{cpus}", 2 * cpus)).unwrap();
    postgres.busy_backend().unwrap();
    assert_the_price_repeats();
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn kernel_entry_accounts_for_the_untraced_cost_of_a_loop_of_empty_syscalls() {
    let (untraced_ns, report) = (untraced_ns(), observe("time", "calls 3000000"));
    let (process, prices) = (&report.processes()[0], &report.0["prices"]);
    let entry_ns = line(process, "entry") / number(&process["time"]["crossings"]);
    println!("{entry_ns} ns of {untraced_ns} ns: {prices} {}", process["time"]);
    assert_near("entry", entry_ns, untraced_ns, 0.1);

    // Shares are compared, because the machine's speed may have changed since the calibration.
    let [price_ns, probes_ns, outside_ns] =
        ["entry_ns", "probes_ns", "probes_outside_ns"].map(|name| number(&prices[name]));
    let loop_ns: u64 =
        ["user", "entry", "syscall", "kernel_other"].map(|name| line(process, name)).iter().sum();
    let expected_ns = loop_ns * (probes_ns - outside_ns) / (price_ns + probes_ns);
    assert_near("the probes' time inside syscalls", line(process, "syscall"), expected_ns, 0.15);
}
