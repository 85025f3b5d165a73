//! `profiler report --served`, the hidden option with which `watch --serve-history` has a child process write the page on
//! a span of the history to its standard output.

use anyhow::Result;
use nix::sys::{prctl, signal::Signal};

use super::{
    console,
    history::{History, Purpose},
    recordings,
};
use crate::{machine::priority, model::Sum, registry, render::html};

pub fn write_page(history: &History) -> Result<u8> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    priority::lower_fully();
    let (mut sum, mut slices) = (Sum::default(), html::Slices::default());
    recordings::read_each(&history.sources(Purpose::Slices), |_, profile, _| {
        slices.add(&profile);
        sum.add(profile)
    })?;
    let mut sum = sum.finish()?;
    history.complete(&mut sum, Ok);
    let analysis = registry::analyse(&sum);
    console::print(|out| html::write_served(out, analysis, &slices, &history.span)).map(|_| 0)
}
