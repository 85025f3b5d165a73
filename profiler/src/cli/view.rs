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
    pub top: Top,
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
    pub fn view(&self) -> View {
        View { top: self.top.count(), errors: false, histograms: false, split: false }
    }
}

/// For a command whose tables are rows.
#[derive(Args)]
pub struct Rows {
    #[command(flatten)]
    pub options: Options,
    /// Draw each row's latency histogram
    #[arg(long)]
    histograms: bool,
}

impl Rows {
    pub fn view(&self) -> View {
        View { histograms: self.histograms, ..self.options.view() }
    }
}

/// What the table of syscalls can add.
#[derive(Args)]
pub struct Details {
    /// List each syscall's errors by errno
    #[arg(long)]
    errors: bool,
    /// Draw each row's latency histogram
    #[arg(long)]
    histograms: bool,
    /// Split each syscall's time into on a CPU, blocked and waiting for a CPU
    #[arg(long)]
    split: bool,
}

impl Details {
    pub fn view(&self, top: &Top) -> View {
        View {
            top: top.count(),
            errors: self.errors,
            histograms: self.histograms,
            split: self.split,
        }
    }
}
