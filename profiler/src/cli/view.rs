//! The options that shape every command's tables.

use clap::Args;

use crate::{capture::Grouping, render::table::View};

#[derive(Args)]
#[group(id = "view")]
pub struct Options {
    /// What to sum by
    #[arg(long, value_enum, default_value_t)]
    pub by: Grouping,
    #[command(flatten)]
    top: Top,
}

#[derive(Args)]
pub struct Top {
    /// Show this many processes, and this many rows of each; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 12)]
    top: usize,
}

impl Top {
    pub fn count(&self) -> usize {
        if self.top == 0 { usize::MAX } else { self.top }
    }
}

impl Options {
    pub fn view(&self, histograms: bool) -> View {
        View { top: self.top.count(), errors: false, histograms, split: false }
    }
}
