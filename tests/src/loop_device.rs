//! A block device for one test or benchmark alone.

use std::{fs::File, path::PathBuf, process::Command};

use anyhow::{Result, ensure};

/// A loop device on an empty file in memory. The kernel removes it once it is dropped and nothing else uses it.
pub struct LoopDevice {
    /// The device's name, such as `loop0`.
    pub name: String,
    _open: File,
}

impl LoopDevice {
    pub fn new(megabytes: u64) -> Result<Self> {
        let file = tempfile::NamedTempFile::new_in("/dev/shm")?;
        file.as_file().set_len(megabytes << 20)?;
        let losetup = |arguments: &[&str]| {
            let output = Command::new("losetup").args(arguments).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(String::from_utf8(output.stdout)?.trim().to_owned())
        };
        let path = losetup(&["--find", "--show", &file.path().to_string_lossy()])?;
        let device = Self { name: path.replace("/dev/", ""), _open: File::open(&path)? };
        // Detaching a device that is open takes effect when it is closed.
        losetup(&["--detach", &path])?;
        Ok(device)
    }

    pub fn path(&self) -> PathBuf {
        PathBuf::from("/dev").join(&self.name)
    }
}
