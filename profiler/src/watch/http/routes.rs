//! Answers each HTTP request: `/metrics`, `/debug/pprof/profile`, `/healthz` and `/history`.
//!
//! [`super::page`] makes the last. Every other answer comes from the state that the capture thread has published.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::{Duration, Instant},
};

use http_body_util::Full;
use hyper::{
    Method, Request, StatusCode as Status,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
};
use tokio::sync::{Semaphore, broadcast::error::RecvError};

use super::{
    page::{Pages, Served},
    rate_limit::{Rate, RateLimit},
};
use crate::{
    model::{Mode, Profile},
    query::flame::Flame,
    render::pprof,
    watch::published::Published,
};

/// How often `/metrics` may be requested, by all clients together.
const METRICS_RATE: Rate = Rate { per_second: 5.0, burst: 100.0 };
/// How often a pprof profile may be requested, by all clients together.
const PROFILE_RATE: Rate = Rate { per_second: 1.0, burst: 10.0 };
/// How long the encoded metrics are reused for further scrapes.
const METRICS_CACHE_TIME: Duration = Duration::from_secs(1);
/// The most pprof profiles that can be collected at once.
const MAX_PROFILES: usize = 4;
/// The longest pprof profile that a client may ask for, in seconds.
const MAX_SECONDS: u64 = 300;
/// The length of a profile, in seconds, if the request gives none. It matches Go's
/// `net/http/pprof`.
const DEFAULT_SECONDS: u64 = 30;
const TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";

type Response = hyper::Response<Full<Bytes>>;
/// The status and the message of an error response.
pub(super) type Refusal = (Status, String);

pub struct Routes {
    published: Arc<Published>,
    metrics: RefCell<Option<(Instant, Bytes)>>,
    metrics_rate: RateLimit,
    profile_rate: RateLimit,
    profiles: Semaphore,
    /// `None` without `--serve-history`.
    pages: Option<Pages>,
}

pub(super) fn too_many(limit: &str) -> Refusal {
    (Status::TOO_MANY_REQUESTS, format!("too many requests; the limit is {limit}"))
}

pub(super) fn failed(error: impl ToString) -> Refusal {
    (Status::INTERNAL_SERVER_ERROR, error.to_string())
}

impl Routes {
    pub fn new(published: Arc<Published>, served: Option<Served>) -> Self {
        Self {
            pages: served.map(Pages::new),
            published,
            metrics: RefCell::default(),
            metrics_rate: RateLimit::new(METRICS_RATE),
            profile_rate: RateLimit::new(PROFILE_RATE),
            profiles: Semaphore::new(MAX_PROFILES),
        }
    }

    /// Answers a request without reading its body. A request for a profile or a page sets `extra_time` to
    /// what that may take, which extends the connection's timeout.
    pub async fn answer(
        &self,
        request: Request<Incoming>,
        extra_time: &Cell<Duration>,
    ) -> Response {
        let answer = match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                Err((Status::METHOD_NOT_ALLOWED, "only GET and HEAD are allowed".to_owned()))
            }
            "/" => {
                let page = if self.pages.is_some() { "/history?since=1h\n" } else { "" };
                Ok((
                    TEXT,
                    format!("/metrics\n/debug/pprof/profile?seconds=30\n/healthz\n{page}").into(),
                ))
            }
            "/history" | "/history/" => match &self.pages {
                Some(pages) => pages.answer(&request, extra_time).await.map(|page| (HTML, page)),
                None => Err((
                    Status::NOT_FOUND,
                    "not found; `watch` serves its history only under --serve-history".to_owned(),
                )),
            },
            "/metrics" => {
                self.metrics().map(|text| ("text/plain; version=0.0.4; charset=utf-8", text))
            }
            "/debug/pprof/profile" => self
                .profile(request.uri().query(), extra_time)
                .await
                .map(|bytes| ("application/octet-stream", bytes)),
            "/healthz" => self.published.problem().map_or(Ok((TEXT, "ok\n".into())), |problem| {
                Err((Status::SERVICE_UNAVAILABLE, problem))
            }),
            _ => Err((
                Status::NOT_FOUND,
                "not found; the paths are /metrics, /debug/pprof/profile and /healthz".to_owned(),
            )),
        };
        let (status, (kind, body)) = match answer {
            Ok(content) => (Status::OK, content),
            Err((status, reason)) => (status, (TEXT, (reason + "\n").into())),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        let mut set =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(header::CONTENT_TYPE, kind);
        set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        if kind == HTML {
            set(header::CACHE_CONTROL, "no-store");
            set(header::X_FRAME_OPTIONS, "DENY");
            set(header::REFERRER_POLICY, "no-referrer");
        }
        match status {
            Status::UNAUTHORIZED => set(header::WWW_AUTHENTICATE, "Basic realm=\"profiler\""),
            Status::METHOD_NOT_ALLOWED => set(header::ALLOW, "GET, HEAD"),
            Status::TOO_MANY_REQUESTS => set(header::RETRY_AFTER, "1"),
            _ => None,
        };
        response
    }

    fn metrics(&self) -> Result<Bytes, Refusal> {
        if !self.metrics_rate.allows() {
            return Err(too_many(&format!("{} scrapes a second", METRICS_RATE.per_second)));
        }
        let mut cached = self.metrics.borrow_mut();
        if let Some((_, text)) =
            cached.as_ref().filter(|(made, _)| made.elapsed() < METRICS_CACHE_TIME)
        {
            return Ok(text.clone());
        }
        let text = Bytes::from(self.published.state().metrics.registry.text().map_err(failed)?);
        Ok(cached.insert((Instant::now(), text)).1.clone())
    }

    /// Builds a pprof profile from the stacks that `watch` samples anyway, so a request adds no
    /// sampling.
    async fn profile(
        &self,
        query: Option<&str>,
        extra_time: &Cell<Duration>,
    ) -> Result<Bytes, Refusal> {
        let seconds = query
            .into_iter()
            .flat_map(|query| query.split('&'))
            .find_map(|pair| pair.strip_prefix("seconds="));
        let seconds = seconds
            .map_or(Some(DEFAULT_SECONDS), |seconds| seconds.parse().ok())
            .filter(|seconds| (1..=MAX_SECONDS).contains(seconds));
        let seconds = seconds.ok_or_else(|| {
            (Status::BAD_REQUEST, format!("seconds must be a whole number from 1 to {MAX_SECONDS}"))
        })?;
        let _permit = self
            .profiles
            .try_acquire()
            .map_err(|_| too_many(&format!("{MAX_PROFILES} profiles at once")))?;
        if !self.profile_rate.allows() {
            return Err(too_many(&format!("{} profile a second", PROFILE_RATE.per_second)));
        }
        extra_time.set(Duration::from_secs(seconds));
        let (mut batches, mut sum) = (self.published.stack_batches.subscribe(), None::<Profile>);
        // A batch of sampled stacks covers about a second, so stop once the batches add up to
        // within half a second of the requested duration.
        while sum.as_ref().map_or(0, Profile::span_ns) + 500_000_000 < seconds * 1_000_000_000 {
            match batches.recv().await {
                Ok(batch) => sum.get_or_insert_with(|| batch.emptied()).add(&batch),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => break,
            }
        }
        let unsampled = || {
            (
                Status::SERVICE_UNAVAILABLE,
                "stacks cannot be sampled here; see `profiler check`".to_owned(),
            )
        };
        let (sum, mut bytes) =
            (sum.filter(|sum| sum.context.sampling.is_some()).ok_or_else(unsampled)?, Vec::new());
        pprof::write(&mut bytes, &sum, &Flame::new(&sum, Mode::Cpu)).map_err(failed)?;
        Ok(bytes.into())
    }
}
