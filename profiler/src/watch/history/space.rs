//! Measures the free space of the history's file system, and works out how much must be deleted before
//! a recording can be written without using the reserve.
//!
//! The reserve protects other users of the disk: PostgreSQL stops when it cannot write its WAL.

use std::{fs::File, io};

use nix::sys::statfs::{EXT4_SUPER_MAGIC, fstatfs};

/// The default reserve is this percentage of the file system's size, and of its inodes.
const DEFAULT_PERCENT: u64 = 5;
/// The largest default reserve, in bytes.
const MAX_DEFAULT_BYTES: u64 = 1_000_000_000;
/// The largest reserve of inodes.
const MAX_INODES: u64 = 10_000;

/// The free space that `watch` leaves on the history's file system, as `--min-free` sets it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reserve {
    #[default]
    Default,
    Bytes(u64),
    /// A share of the file system's size, from 0 to 1.
    Share(f64),
}

/// An amount of disk space, and a number of files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub inodes: u64,
}

impl Amount {
    pub fn covers(self, other: Self) -> bool {
        self.bytes >= other.bytes && self.inodes >= other.inodes
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            inodes: self.inodes.saturating_add(other.inodes),
        }
    }
}

/// The state of a file system at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    block_bytes: u64,
    /// The file system's capacity. A part is zero if it has no fixed limit, as with Btrfs's inodes.
    size: Amount,
    /// What is unused, including the blocks that only root may use.
    pub free: Amount,
    /// The unused bytes that any user may fill.
    available_bytes: u64,
    is_ext4: bool,
}

impl Space {
    /// Measures the file system that holds an open file or folder.
    pub fn of(file: &File) -> io::Result<Self> {
        let state = fstatfs(file)?;
        let block_bytes = state.block_size().unsigned_abs().max(1);
        let bytes = |blocks: u64| blocks.saturating_mul(block_bytes);
        Ok(Self {
            block_bytes,
            size: Amount { bytes: bytes(state.blocks()), inodes: state.files() },
            free: Amount { bytes: bytes(state.blocks_free()), inodes: state.files_free() },
            available_bytes: bytes(state.blocks_available()),
            is_ext4: state.filesystem_type() == EXT4_SUPER_MAGIC,
        })
    }

    /// What a file of this length occupies.
    pub fn taken_by(self, length: u64) -> Amount {
        Amount {
            bytes: length.div_ceil(self.block_bytes).saturating_mul(self.block_bytes),
            inodes: 1,
        }
    }

    /// What must stay free on this file system.
    pub fn reserve(self, reserve: Reserve) -> Amount {
        let default = |size: u64| size.saturating_mul(DEFAULT_PERCENT).div_ceil(100);
        let bytes = match reserve {
            Reserve::Default => default(self.size.bytes).min(MAX_DEFAULT_BYTES),
            Reserve::Bytes(bytes) => bytes,
            Reserve::Share(share) => (self.size.bytes as f64 * share) as u64,
        };
        let inodes = if bytes == 0 { 0 } else { default(self.size.inodes).min(MAX_INODES) };
        Amount { bytes, inodes }
    }

    /// What must be deleted so that `files` can be added and the reserve is still free afterwards.
    /// Root's blocks do not count as free, because a database does not run as root.
    pub fn shortfall(self, files: Amount, reserve: Reserve) -> Amount {
        // The folder itself can grow by a block when it gets another entry.
        let overhead = self.block_bytes + self.used_root_bytes();
        let needed = files.plus(self.reserve(reserve)).plus(Amount { bytes: overhead, inodes: 0 });
        let lack =
            |size, needed: u64, free| if size == 0 { 0 } else { needed.saturating_sub(free) };
        Amount {
            bytes: lack(self.size.bytes, needed.bytes, self.available_bytes),
            inodes: lack(self.size.inodes, needed.inodes, self.free.inodes),
        }
    }

    /// An estimate of how much of root's blocks is in use, which must be freed before other users gain
    /// anything. The kernel shows the number of root's blocks only while none is in use, so this assumes
    /// ext4's defaults: 5% for root, and 2% or 4,096 blocks, whichever is less, for ext4 itself.
    fn used_root_bytes(self) -> u64 {
        if !self.is_ext4 || self.available_bytes != 0 {
            return 0;
        }
        let kept = self.size.bytes / 20 + (self.size.bytes / 50).min(4096 * self.block_bytes);
        kept.saturating_sub(self.free.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1_000_000;

    /// A file system with blocks of 1,000 bytes, and 1,000 inodes of which 500 are free.
    fn disk(size: u64, free: u64, available_bytes: u64) -> Space {
        Space {
            block_bytes: 1000,
            size: Amount { bytes: size, inodes: 1000 },
            free: Amount { bytes: free, inodes: 500 },
            available_bytes,
            is_ext4: true,
        }
    }

    /// What must be deleted for a file of 8,500 bytes, which takes ten blocks with the folder's.
    fn shortfall(space: Space, reserve: Reserve) -> [u64; 2] {
        let Amount { bytes, inodes } = space.shortfall(space.taken_by(8500), reserve);
        [bytes, inodes]
    }

    #[test]
    fn the_default_reserve_is_a_twentieth_of_a_small_disk_and_a_gigabyte_of_a_large_one() {
        let reserve = |size| disk(size, 0, 0).reserve(Reserve::Default);
        assert_eq!(reserve(100 * MB), Amount { bytes: 5 * MB, inodes: 50 });
        assert_eq!(reserve(u64::MAX).bytes, 1000 * MB);
    }

    #[test]
    fn the_blocks_that_only_root_may_use_are_not_free() {
        let default = Reserve::Default;
        assert_eq!(shortfall(disk(100 * MB, 13 * MB, 6 * MB), default), [0, 0]);
        assert_eq!(shortfall(disk(100 * MB, 8 * MB, MB), default), [4 * MB + 10_000, 0]);
        assert_eq!(shortfall(disk(100 * MB, 3 * MB, 0), default), [9 * MB + 10_000, 0]);
    }

    #[test]
    fn inodes_are_reserved_too_and_a_file_system_without_limits_always_has_room() {
        let mut space = disk(100 * MB, 50 * MB, 50 * MB);
        space.free.inodes = 48;
        assert_eq!(shortfall(space, Reserve::Default), [0, 3]);
        assert_eq!(shortfall(space, Reserve::Bytes(0)), [0, 0]);
        assert_eq!(shortfall(space, Reserve::Share(0.5)), [10_000, 3]);
        let unlimited = Space { size: Amount::default(), ..disk(0, 0, 0) };
        assert_eq!(shortfall(unlimited, Reserve::Bytes(MB)), [0, 0]);
    }
}
