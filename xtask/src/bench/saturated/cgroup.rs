//! A temporary cgroup, which points `syscount` at the server's processes, or freezes a running tool.

use std::{fs, path::Path, thread, time::Duration};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub struct Cgroup(TempDir);

impl Cgroup {
    /// Creates a cgroup with no limits, and moves a child of this process into it.
    pub fn around(pid: u32) -> Result<Self> {
        let mounts = fs::read_to_string("/proc/mounts")?;
        let root = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, folder, "cgroup2", ..] => Some(folder),
            _ => None,
        });
        let root = root.context("the benchmark needs cgroup v2 to be mounted")?;
        let this = Self(tempfile::Builder::new().prefix("profiler-bench-").tempdir_in(root)?);
        fs::write(this.path().join("cgroup.procs"), pid.to_string())?;
        Ok(this)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Stops or resumes the cgroup's processes. Unlike a signal, this does not make `top` draw its screen again.
    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        Ok(fs::write(self.path().join("cgroup.freeze"), if is_frozen { "1" } else { "0" })?)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A cgroup can be removed only when it is empty, and its files cannot be deleted one by one.
        let members = fs::read_to_string(self.path().join("cgroup.procs")).unwrap_or_default();
        for pid in members.lines() {
            let _ = fs::write(self.path().with_file_name("cgroup.procs"), pid);
        }
        // A process that is exiting cannot be moved, and takes a moment to leave.
        for _ in 0..100 {
            if fs::remove_dir(self.path()).is_ok() {
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}
