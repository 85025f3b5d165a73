//! `profiler manuals`: a hidden command that generates the man pages and shell completions for the packages.

use std::{fs, io, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, roman},
};

const EXIT_STATUS: &str = "0 on success, 1 on a failure, 2 for wrong usage, and 3 if diff --max-regression finds a regression. \
    If a command that the profiler started fails, the profiler exits with the status of that command.";

/// Write the man pages and the shells' completions into a folder
#[derive(Args)]
#[command(hide = true)]
pub struct Arguments {
    folder: PathBuf,
}

/// Renders one command's man page. Its synopsis and examples are copied from `--help`, line for line.
fn page(command: &mut Command) -> io::Result<Vec<u8>> {
    let section = |title: &str, text: &str, filling: &str| {
        let mut roff = Roff::new();
        roff.control("SH", [title]).control(filling, []);
        text.lines().for_each(|line| _ = roff.text([roman(line.trim())]));
        roff.control("fi", []).to_roff()
    };
    let (usage, after) = (
        command.render_usage().to_string(),
        command.get_after_help().cloned().unwrap_or_default().to_string(),
    );
    let (remarks, examples) = after.split_once("Examples:\n").unwrap_or_default();
    let (man, mut out) = (
        Man::new(command.clone()).source(concat!("profiler ", env!("CARGO_PKG_VERSION"))),
        Vec::new(),
    );
    man.render_title(&mut out)?;
    man.render_name_section(&mut out)?;
    out.extend(section("SYNOPSIS", usage.trim_start_matches("Usage: "), "fi").bytes());
    let about = command.get_about().cloned().unwrap_or_default();
    out.extend(section("DESCRIPTION", format!("{about}.\n{remarks}").trim(), "fi").bytes());
    man.render_options_section(&mut out)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut out)?;
    }
    out.extend(
        [section("EXAMPLES", examples, "nf"), section("EXIT STATUS", EXIT_STATUS, "fi")]
            .concat()
            .bytes(),
    );
    Ok(out)
}

/// Writes the man pages and shell completions for `all`, which is the definition of the whole command line.
pub fn run(Arguments { folder }: &Arguments, all: &Command) -> Result<u8> {
    let write = || {
        fs::create_dir_all(folder)?;
        let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
        let mut command = Command::new("profiler")
            .about(all.get_about().cloned().unwrap_or_default())
            .after_help(all.get_after_help().cloned().unwrap_or_default())
            .version(env!("CARGO_PKG_VERSION"))
            .args(all.get_arguments().cloned())
            .subcommands(shown)
            .disable_help_subcommand(true);
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "profiler", &mut script);
            fs::write(folder.join(format!("profiler.{shell}")), script)?;
        }
        fs::write(folder.join("profiler.1"), page(&mut command)?)?;
        command.get_subcommands_mut().try_for_each(|command| {
            fs::write(folder.join(format!("profiler-{}.1", command.get_name())), page(command)?)
        })
    };
    write().map(|()| 0).with_context(|| format!("cannot write into {}", folder.display()))
}
