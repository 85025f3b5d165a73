//! Starts the program that the user gives after `--`, waits for it, and terminates it if the capture ends first.

use std::{
    ffi::OsString,
    io,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use nix::{
    sys::{
        resource::{Resource::RLIMIT_NOFILE, setrlimit},
        signal::{Signal, kill},
    },
    unistd::{self, Pid},
};
use tokio::process::{Child, Command};

use crate::machine::{descriptors, user::User};

/// How long the launched command gets to obey SIGTERM before the profiler leaves without it.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(5);

/// The user's command, which has been checked and is ready to start.
pub struct Launch {
    /// The program's path. It is looked up before the capture, so that the search through `PATH` is not traced
    /// as a series of failed syscalls.
    path: PathBuf,
    name: OsString,
    arguments: Vec<OsString>,
    user: Option<User>,
    stdout_to_stderr: bool,
}

impl Launch {
    pub fn new(
        name: &OsString,
        arguments: &[OsString],
        user: Option<User>,
        stdout_to_stderr: bool,
    ) -> Result<Self> {
        let path = match which::which(name) {
            Ok(path) => path,
            Err(_) if name.as_encoded_bytes().contains(&b'/') && Path::new(name).exists() => {
                bail!("cannot run {}: not an executable file", name.display())
            }
            Err(_) => bail!("cannot run {}: command not found", name.display()),
        };
        Ok(Self { path, name: name.clone(), arguments: arguments.to_vec(), user, stdout_to_stderr })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn start(&self) -> Result<Running> {
        let mut command = Command::new(&self.path);
        command.arg0(&self.name).args(&self.arguments);
        if self.stdout_to_stderr {
            command.stdout(io::stderr());
        }
        let (soft, hard) = descriptors::inherited_limits();
        // SAFETY: the closure runs between fork and exec, where it must not allocate or lock. It
        // only calls `setrlimit`.
        unsafe { command.pre_exec(move || Ok(setrlimit(RLIMIT_NOFILE, soft, hard)?)) };
        let user = self.user.as_ref().filter(|user| user.uid != unistd::geteuid());
        if let Some(user) = user {
            if let Some((name, home)) = &user.account {
                command.env("USER", name).env("LOGNAME", name).env("HOME", home);
            }
            let (uid, gid, groups) = (user.uid, user.gid, user.groups());
            let switch = move || {
                Ok(unistd::setgroups(&groups)
                    .and_then(|()| unistd::setgid(gid))
                    .and_then(|()| unistd::setuid(uid))?)
            };
            // SAFETY: the closure runs between fork and exec, where it must not allocate or lock.
            // It only makes the syscalls that change the user.
            unsafe { command.pre_exec(switch) };
        }
        let as_user = user.map(|user| format!(" as user {}", user.uid)).unwrap_or_default();
        let started = command.spawn().map(Running).map_err(|error| match error.kind() {
            // The program's own file was found earlier, so the missing file must be its interpreter.
            io::ErrorKind::NotFound => anyhow!("its interpreter is missing"),
            _ => error.into(),
        });
        started.with_context(|| format!("cannot run {}{as_user}", self.path.display()))
    }
}

/// The user's command, once the profiler has started it.
pub struct Running(Child);

impl Running {
    pub fn pid(&self) -> Option<u32> {
        self.0.id()
    }

    /// Waits for a command to exit, and returns its status as a shell would report it. With no command, this
    /// waits for ever.
    pub async fn end_of(command: &mut Option<Self>) -> Result<u8> {
        let Some(Self(child)) = command else { return std::future::pending().await };
        let status = child.wait().await.context("cannot wait for the command")?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }

    pub fn terminate(&self) {
        // The child's PID cannot be reused until it has been waited for, so the signal cannot hit another process.
        if let Some(pid) = self.0.id() {
            let _ = kill(Pid::from_raw(pid as i32), Signal::SIGTERM);
        }
    }

    /// Gives a terminated command time to end.
    pub async fn reap(mut self) {
        if tokio::time::timeout(TERMINATION_TIMEOUT, self.0.wait()).await.is_err() {
            log::warn!(
                "the command (PID {}) is still running after SIGTERM",
                self.0.id().unwrap_or(0)
            );
        }
    }
}
