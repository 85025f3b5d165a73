//! Catches SIGINT, SIGTERM and SIGHUP, so that they end the capture cleanly instead of killing the profiler.

use std::{future::poll_fn, task::Poll};

use anyhow::{Context, Result};
use nix::sys::signal::{
    self, SigHandler,
    Signal::{SIGHUP, SIGINT, SIGTERM},
};
use tokio::signal::unix::{Signal, signal as listen};

/// The handlers of the signals that end a capture. Dropping this restores the default actions, so that the user
/// can interrupt a write to a stalled reader.
pub struct Signals(Vec<(signal::Signal, Signal)>);

impl Signals {
    pub fn catch() -> Result<Self> {
        // Setting an action returns the previous one, which shows whether `nohup` has ignored SIGHUP.
        // SAFETY: ignoring a signal, or restoring its default action, installs no handler function.
        let is_nohup =
            matches!(unsafe { signal::signal(SIGHUP, SigHandler::SigIgn) }, Ok(SigHandler::SigIgn));
        let wanted = [SIGINT, SIGTERM].into_iter().chain((!is_nohup).then_some(SIGHUP));
        let caught = wanted.map(|number| Ok((number, listen((number as i32).into())?)));
        caught.collect::<Result<_>>().map(Self).context("cannot handle signals")
    }

    pub async fn next(&mut self) {
        poll_fn(|context| {
            match self.0.iter_mut().any(|(_, signal)| signal.poll_recv(context).is_ready()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for &(number, _) in &self.0 {
            // SAFETY: ignoring a signal, or restoring its default action, installs no handler
            // function.
            let _ = unsafe { signal::signal(number, SigHandler::SigDfl) };
        }
    }
}
