//! What a profile knows about the block devices that its requests went to.

use std::collections::BTreeMap;

use serde::Serialize;

/// The mounts of each block device, by the name that `lsblk` gives it.
pub type Devices = BTreeMap<String, Vec<Mount>>;

/// A file system that lies on a block device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Mount {
    pub path: String,
    /// The device that is mounted: the disk itself, or a partition, volume or array that is built on it.
    pub device: String,
}
