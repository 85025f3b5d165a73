//! `profiler manuals`, with which the packages are made.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Args, CommandFactory};
use clap_complete::Shell;

/// Write the man pages and the shells' completions into a folder
#[derive(Args)]
#[command(hide = true)]
pub struct Arguments {
    folder: PathBuf,
}

pub fn run(Arguments { folder }: &Arguments) -> Result<u8> {
    let write = || {
        fs::create_dir_all(folder)?;
        let all = super::Arguments::command();
        let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
        let mut command = clap::Command::new("profiler")
            .about(all.get_about().cloned().unwrap_or_default())
            .version(env!("CARGO_PKG_VERSION"))
            .args(all.get_arguments().cloned())
            .subcommands(shown)
            .disable_help_subcommand(true);
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "profiler", &mut script);
            fs::write(folder.join(format!("profiler.{shell}")), script)?;
        }
        clap_mangen::generate_to(command, folder)
    };
    write().map(|()| 0).with_context(|| format!("cannot write into {}", folder.display()))
}
