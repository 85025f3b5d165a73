//! Runs `profiler top` in a pseudo-terminal, for the parts of the benchmark that measure it.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result};
use nix::pty::{Winsize, openpty};
use profiler_tests::process::Owned;

/// Starts `profiler top` on a process, and returns once its screen shows samples. A thread discards
/// all that it draws after that.
pub fn start_top(profiler: &Path, pid: u32) -> Result<Owned> {
    let terminal = openpty(&Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    let mut command = Command::new(profiler);
    command.args(["top", "-d", "60", "-p", &pid.to_string()]).env("TERM", "xterm-256color");
    command.stdin(terminal.slave.try_clone()?).stdout(terminal.slave).stderr(Stdio::null());
    let top = Owned::spawn(&mut command)?;
    drop(command);
    let (mut screen, mut drawn, mut buffer) = (File::from(terminal.master), Vec::new(), [0; 4096]);
    // The run queue is named only once there are samples to show.
    while !String::from_utf8_lossy(&drawn).contains("queue") {
        let count = screen.read(&mut buffer).context("`top` ended without drawing its samples")?;
        drawn.extend(&buffer[..count]);
    }
    // Reading fails once `top` has closed the terminal.
    thread::spawn(move || io::copy(&mut screen, &mut io::sink()));
    Ok(top)
}
