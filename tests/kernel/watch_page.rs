//! Tests of `watch --serve-history`: who gets the page over the history, and what nobody gets without that option.

use std::{fs, os::unix::fs::PermissionsExt};

use profiler_tests::watch::{Watch, exchange};

use crate::{harness::*, watch::watch};

fn request(watch: &Watch, path: &str, host: &str, token: &str) -> (u16, String) {
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n\r\n");
    let (status, body) = exchange(&watch.address, request.as_bytes()).unwrap();
    (status, String::from_utf8(body).unwrap())
}

#[test]
#[ignore = "cargo xtask test: host"]
fn the_page_over_the_history_needs_the_option_the_token_and_a_host_of_this_machine() {
    let idle = gated("calls 1");
    let mut served = watch(&format!("--serve-history -i 1 -p {}", idle.pid()));
    let token_file = served.history().join("token");
    let token = fs::read_to_string(&token_file).unwrap();
    let get = |path: &str| request(&served, path, &served.address, token.trim());
    served.scrape_until(|metrics| metrics.sum("history_bytes", &[]) > 0.0).unwrap();

    let modes =
        fs::read_dir(served.history()).unwrap().flatten().filter_map(|it| it.metadata().ok());
    assert!(
        modes.chain(served.history().metadata()).all(|it| it.permissions().mode() & 0o007 == 0)
    );

    let (status, page) = get("/history");
    assert!(
        status == 200 && page.starts_with("<!DOCTYPE html>") && page.contains("name=\"since\""),
        "{page}"
    );
    assert!(page.contains(&format!("PID {}", idle.pid())) && !page.contains(token.trim()));
    assert_eq!(request(&served, "/history", &served.address, "0123456789abcdef").0, 401);
    assert_eq!(request(&served, "/history", "example.com", token.trim()).0, 403);
    let (status, reason) = get("/history?since=teatime");
    assert!(status == 400 && reason.contains("teatime"), "{reason}");
    let (status, reason) = get("/history?since=2020-01-01&until=2020-01-02");
    assert!(status == 404 && reason.contains("the history runs from"), "{reason}");
    assert_eq!(get("/history?dir=.").0, 400);
    assert!(!served.wait_for("/history; the password is in").unwrap().contains(token.trim()));

    let plain = watch(&format!("-p {}", idle.pid()));
    assert_eq!(request(&plain, "/history", &plain.address, token.trim()).0, 404);
    assert!(!plain.history().join("token").exists());

    served.stop().unwrap();
    fs::set_permissions(&token_file, fs::Permissions::from_mode(0o644)).unwrap();
    let refusal = failure(
        profiler(&format!("watch --serve-history --listen 0 -p {} --dir", idle.pid()))
            .arg(served.history()),
    );
    assert!(refusal.contains("chmod 600"), "{refusal}");
}
