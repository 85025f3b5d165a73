//! `profiler watch`, the continuous mode, which `docs/watch.md` describes for users.
//!
//! Stacks and the kernel's counters are sampled all the time. The other probes run only in short tracing
//! windows, so that the overhead stays within a budget. Three threads share the work: this module's loop
//! drives the [`Watcher`], [`history`] writes recordings to disk, and [`http`] serves metrics and profiles.

mod budget;
mod follow;
mod health;
pub mod history;
mod http;
mod incidents;
mod meter;
mod metrics;
mod options;
mod overhead;
mod period;
mod published;
mod readings;
mod recent;
mod recordings;
mod schedule;
pub mod trigger;
mod watcher;

use std::sync::Arc;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use self::{history::Writer, published::Published, watcher::Watcher};
pub use self::{metrics::MetricSet, options::Options};
use crate::{
    machine::priority,
    model::Profile,
    recorder::{Ending, Launch, Observer, Plan, Running, Signals},
};

/// How many stacks are sampled each second on each CPU, unless `-F` sets another rate.
pub const DEFAULT_HZ: u32 = 19;
/// The share of the busy CPUs' time that `watch` may use, unless `--budget` sets another.
pub const DEFAULT_BUDGET: f64 = 0.01;

/// Profiles until a signal arrives, the requested duration is up, or the command or the targets end.
///
/// This is the continuous counterpart of [`crate::recorder::record`]. If the plan has an interval,
/// the observer gets each finished recording as one interval's result.
pub async fn watch(
    plan: &Plan,
    options: &Options,
    signals: &mut Signals,
    observer: &mut impl Observer,
) -> Result<Ending> {
    let (history, published) = (
        Writer::start(&options.folder, options.limits)?,
        Arc::new(Published::new(options.metrics)),
    );
    let token = options.token_file.as_deref().map(http::Token::open).transpose()?;
    let served = token.map(|token| http::Served { folder: options.folder.clone(), token });
    let serve = |address| http::start(address, Arc::clone(&published), served);
    let address = options.address.map(serve).transpose()?;
    let mut watcher = Watcher::start(plan, options, &history, &published)?;
    if let Some(address) = address {
        log::info!("Serving http://{address}/metrics");
        if let Some(file) = &options.token_file {
            log::info!("Serving http://{address}/history; the password is in {}", file.display());
            if !address.ip().is_loopback() {
                log::warn!(
                    "that password and the page cross the network unencrypted; use an SSH tunnel or a proxy with TLS"
                );
            }
        }
        if !address.ip().is_loopback() {
            log::warn!(
                "anyone who can reach {address} can read the names of processes and functions"
            );
        }
    }
    log::info!(
        "Writing the history to {}, and leaving {} free there",
        options.folder.display(),
        history.reserve
    );
    observer.started(watcher.context());
    priority::lower();
    let mut command = plan.command.as_ref().map(Launch::start).transpose()?;
    watcher.follower.add_command(command.as_ref().and_then(Running::pid));

    let deadline = plan.duration.map(|duration| Instant::now() + duration);
    // The sum of the recordings that the command's outputs need and have not been given yet.
    let mut unsent = None::<Profile>;
    let keep = |unsent: &mut Option<Profile>, recording: Profile| match unsent {
        Some(sum) => sum.add(&recording),
        None if options.is_summed || plan.interval.is_some() => *unsent = Some(recording),
        None => {}
    };
    let status = loop {
        let wake = Instant::from_std(watcher.next_step());
        tokio::select! {
            biased;
            () = signals.next() => break Ok(None),
            status = Running::end_of(&mut command) => break status.map(Some),
            () = sleep_until(deadline.map_or(wake, |deadline| deadline.min(wake))) => {}
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline)
            || watcher.follower.has_ended()
        {
            break Ok(None);
        }
        let Some(recording) = watcher.step() else { continue };
        keep(&mut unsent, recording);
        let interval = unsent.take_if(|_| plan.interval.is_some() && !observer.is_busy());
        if interval.is_some_and(|interval| observer.interval_ended(interval).is_break()) {
            break Ok(None);
        }
    };
    keep(&mut unsent, watcher.finish());
    let terminated = command.filter(|_| !matches!(status, Ok(Some(_)))).inspect(Running::terminate);
    // A failure to write the history's recordings sets the exit code, but the other outputs are
    // still written.
    let has_write_failed = history.finish().inspect_err(|error| log::error!("{error:#}")).is_err();
    let profile =
        unsent.unwrap_or_else(|| Profile::new(std::time::SystemTime::now(), <_>::default()));
    Ok(Ending {
        profile,
        status: status?.filter(|&status| status != 0).unwrap_or(has_write_failed.into()),
        terminated,
    })
}
