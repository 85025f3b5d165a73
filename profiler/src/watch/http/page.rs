//! Answers `/history` with the HTML page over a span of the history, under `--serve-history`.
//!
//! A child process makes each page, as `profiler report` would. The daemon's memory therefore stays flat, and a query that
//! takes too long or whose client has left is simply killed.

use std::{cell::Cell, ffi::OsString, path::PathBuf, process::Stdio, time::Duration};

use hyper::{
    Request, StatusCode as Status,
    body::{Bytes, Incoming},
};
use percent_encoding::percent_decode_str;
use tokio::{process::Command, sync::Semaphore, time::timeout};

use super::{
    access::{self, Token},
    rate_limit::{Rate, RateLimit},
    routes::{Refusal, failed, too_many},
};

/// How often a page may be requested, by all clients together.
const RATE: Rate = Rate { per_second: 0.5, burst: 20.0 };
/// How long making one page may take.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The start of the span, unless the request gives a start or an end.
const DEFAULT_SINCE: &str = "1h";
/// The longest time in a request, in bytes.
const MAX_TIME_BYTES: usize = 100;

/// The history's folder, and the token that a request for its page needs.
pub struct Served {
    pub folder: PathBuf,
    pub token: Token,
}

pub struct Pages {
    served: Served,
    machine: String,
    rate: RateLimit,
    turn: Semaphore,
}

impl Pages {
    pub fn new(served: Served) -> Self {
        Self {
            served,
            machine: crate::machine::host().name,
            rate: RateLimit::new(RATE),
            turn: Semaphore::new(1),
        }
    }

    pub async fn answer(
        &self,
        request: &Request<Incoming>,
        extra_time: &Cell<Duration>,
    ) -> Result<Bytes, Refusal> {
        if !access::is_own_host(request.headers(), &self.machine) {
            let reason = "the Host header must be an IP address, localhost or this machine's name";
            return Err((Status::FORBIDDEN, reason.to_owned()));
        }
        if !self.served.token.admits(request.headers()) {
            let reason = "give the token from the file that `watch` logs at its start, as the password of any user or as a bearer token";
            return Err((Status::UNAUTHORIZED, reason.to_owned()));
        }
        let span = span_options(request.uri().query().unwrap_or_default())
            .map_err(|reason| (Status::BAD_REQUEST, reason))?;
        let _turn = self.turn.try_acquire().map_err(|_| too_many("one page at a time"))?;
        if !self.rate.allows() {
            return Err(too_many(&format!("{} pages a minute", RATE.per_second * 60.0)));
        }
        extra_time.set(TIMEOUT);
        let mut folder = OsString::from("--dir=");
        folder.push(&self.served.folder);
        // This path still names the running program after an upgrade has replaced its file.
        let mut report = Command::new("/proc/self/exe");
        report.arg0("profiler").args(["report", "--served"]).arg(folder).args(span);
        let output =
            timeout(TIMEOUT, report.stdin(Stdio::null()).kill_on_drop(true).output()).await;
        let too_slow =
            format!("the page took over {} s; ask for a shorter span", TIMEOUT.as_secs());
        let output =
            output.map_err(|_| (Status::SERVICE_UNAVAILABLE, too_slow))?.map_err(failed)?;
        let log = String::from_utf8_lossy(&output.stderr);
        let error = log
            .lines()
            .find_map(|line| line.strip_prefix("error: "))
            .unwrap_or("the page could not be made");
        match output.status.code() {
            Some(0) => Ok(output.stdout.into()),
            Some(1) => Err((Status::NOT_FOUND, error.to_owned())),
            Some(2) => Err((Status::BAD_REQUEST, error.to_owned())),
            _ => Err(failed(error)),
        }
    }
}

/// The options of `report` for the query string of a request. An empty value, as a form sends it, counts as none.
fn span_options(query: &str) -> Result<Vec<String>, String> {
    let mut options = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value = percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned();
        if !["since", "until"].contains(&name) {
            return Err(
                "the only parameters are since and until, as in /history?since=03:00&until=03:10"
                    .to_owned(),
            );
        }
        if value.len() > MAX_TIME_BYTES || value.contains(char::is_control) {
            return Err(format!(
                "{name} is no time; write one such as 03:00, 2h or 2026-01-31T03:00:00Z"
            ));
        }
        options.extend((!value.trim().is_empty()).then(|| format!("--{name}={value}")));
    }
    Ok(if options.is_empty() { vec![format!("--since={DEFAULT_SINCE}")] } else { options })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_gives_only_a_span() {
        assert_eq!(span_options("since=&until=").unwrap(), ["--since=1h"]);
        assert_eq!(
            span_options("since=yesterday+3%3A00&until=--redact").unwrap(),
            ["--since=yesterday 3:00", "--until=--redact"]
        );
        for wrong in ["dir=/etc", "since=%00", &format!("since={}", "1".repeat(101))] {
            assert!(span_options(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn fuzz_queries() {
        crate::fuzz::run(&[b"since=03%3A00&until=2h+ago"], 1, |bytes| {
            let options = span_options(&String::from_utf8_lossy(bytes));
            for option in options.iter().flatten() {
                assert!(
                    option.starts_with("--since=") || option.starts_with("--until="),
                    "{option}"
                );
            }
            options.is_ok()
        });
    }
}
