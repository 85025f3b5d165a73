//! The long-running mode: stacks and counters all the time, the collectors in short windows within a
//! budget, a history on disk, and HTTP. `docs/watch.md` describes it.

mod budget;
mod cost;
mod follow;
pub mod history;
mod http;
mod metrics;
mod period;
mod published;
mod recent;
mod trigger;
mod watcher;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use self::{history::Writer, published::Published, watcher::Watcher};
use crate::{
    model::Profile,
    recorder::{Ending, Launch, Observer, Plan, Running, Signals},
};

pub const DEFAULT_HZ: u32 = 19;
const DEFAULT_PERIOD: Duration = Duration::from_secs(60);

pub struct Options {
    /// A share of the machine.
    pub budget: f64,
    pub folder: PathBuf,
    pub limits: history::Limits,
    pub address: Option<SocketAddr>,
    /// The least time between full captures; `None` if there are to be none.
    pub cooldown: Option<Duration>,
    /// The PID in the target that stands for `--postgres`.
    pub postmaster: Option<u32>,
    /// Whether to end with the sum of everything, which grows.
    pub is_summed: bool,
}

/// As [`crate::recorder::record`]. Each recording is an interval, if the plan has those.
pub async fn watch(
    plan: &Plan,
    options: &Options,
    signals: &mut Signals,
    observer: &mut impl Observer,
) -> Result<Ending> {
    let (history, published) =
        (Writer::start(&options.folder, options.limits)?, Arc::new(Published::new()));
    let address =
        options.address.map(|address| http::start(address, Arc::clone(&published))).transpose()?;
    let mut watcher = Watcher::start(plan, options, &history, published)?;
    if let Some(address) = address {
        log::info!("Serving http://{address}/metrics");
        if !address.ip().is_loopback() {
            log::warn!("whoever can reach {address} can read the names of processes and functions");
        }
    }
    log::info!("Writing the history to {}", options.folder.display());
    observer.started(watcher.context());
    let mut command = plan.command.as_ref().map(Launch::start).transpose()?;
    watcher.follower.adopt(command.as_ref().and_then(Running::pid));

    let (deadline, mut unsent) =
        (plan.duration.map(|duration| Instant::now() + duration), None::<Profile>);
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
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) || watcher.is_over {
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
    // What has been asked for besides the history is still delivered.
    let is_lost = history.finish().inspect_err(|error| log::error!("{error:#}")).is_err();
    let profile =
        unsent.unwrap_or_else(|| Profile::new(std::time::SystemTime::now(), <_>::default()));
    Ok(Ending {
        profile,
        status: status?.filter(|&status| status != 0).unwrap_or(is_lost.into()),
        terminated,
    })
}
