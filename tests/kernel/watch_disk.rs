//! Tests of `profiler watch` on a small file system that runs out of space or of inodes. Each mounts
//! its own tmpfs in a private mount namespace.

use crate::graph::Folder;

/// Shell functions for the scripts. `old N` writes the history's Nth old recording, of one page, and
/// `watch` records once. `state` prints the free pages and inodes, and the old and new recordings.
const FUNCTIONS: &str = r#"mkdir h
    old() { head -c 4096 /dev/zero 2>/dev/null >h/watch-2020$(date -ud "2020-01-01 +$1 hours" +%m%dT%H)0000.000Z-60s.kprof; }
    watch() { "$PROFILER" watch --dir h --listen off --max-age 30 "$@" -- true 2>&1 || echo "status $?"; }
    state() { echo $(stat -fc '%a %d' h) $(ls h | grep -c watch-2020) $(ls h | grep watch- | grep -vc watch-2020); }
"#;

/// Runs a script on a tmpfs with these mount options. Returns what it printed, which ends with the names
/// of the files, and then the numbers that `state` prints.
fn on_tmpfs(options: &str, script: &str) -> (String, [u64; 4]) {
    let script =
        format!("{FUNCTIONS} mount -t tmpfs -o {options} none h; {script}; ls -A h; state");
    let output = Folder::new().script("unshare --mount", &script);
    let numbers = output.lines().last().unwrap().split(' ').map(|word| word.parse().unwrap());
    let numbers = numbers.collect::<Vec<_>>().try_into().unwrap();
    (output, numbers)
}

#[test]
#[ignore = "cargo xtask test: host"]
fn on_a_disk_that_the_history_has_filled_the_oldest_recordings_make_way_for_the_reserve() {
    let (output, [pages, _, old, new]) =
        on_tmpfs("size=400k", "for n in $(seq 0 99); do old $n; done; watch --min-free 20%");
    assert!(pages >= 20 && (50..80).contains(&old) && new >= 1, "{output}");
    assert!(!output.contains("status") && output.contains("deleting the oldest"), "{output}");
    // The recordings that are left are the latest, without a gap.
    let first = 100 - old;
    let oldest = format!("\nwatch-202001{:02}T{:02}", 1 + first / 24, first % 24);
    assert_eq!(output.find("\nwatch-"), output.find(&oldest), "{output}");
}

#[test]
#[ignore = "cargo xtask test: host"]
fn when_inodes_run_out_the_oldest_recordings_make_way_too() {
    // The root folder takes one of the 40 inodes, and 5% of them are the reserve.
    let (output, [_, inodes, old, new]) =
        on_tmpfs("size=10m,nr_inodes=40", "for n in $(seq 39); do old $n; done; watch");
    assert!(inodes >= 2 && old >= 34 && new >= 1 && !output.contains("status"), "{output}");
}

#[test]
#[ignore = "cargo xtask test: host"]
fn a_history_too_small_to_restore_the_reserve_is_kept_and_the_reserve_is_not_used() {
    let script = "old 1; old 2; old 3; head -c 3900k /dev/zero >h/wal; watch";
    let (output, [pages, _, old, new]) = on_tmpfs("size=4000k", script);
    assert_eq!([pages, old, new], [22, 3, 0], "{output}");
    assert!(output.contains("reserve of 204.8 kB") && output.contains("status 1"), "{output}");
}

#[test]
#[ignore = "cargo xtask test: host"]
fn deleting_stops_when_it_frees_nothing() {
    let script =
        "for n in $(seq 100); do old $n; done; mkdir h/backup; ln h/watch-* h/backup; watch";
    let (output, [_, _, old, new]) = on_tmpfs("size=400k", script);
    assert!(old >= 98 && new == 0 && output.contains("status 1"), "{output}");
}
