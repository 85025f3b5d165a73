//! Names a disk as `lsblk` does, and finds the file systems that lie on it, through its partitions and through any
//! volumes and arrays that are built on those.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use super::mountinfo;
use crate::model::Mount;

/// The most devices that are followed from one disk, and the most mounts that are kept for it.
const MAX_STACKED: usize = 256;
const MAX_MOUNTS: usize = 16;

/// The name and the mounts of the disk that the kernel calls `disk`. The mounts are those that the process `pid`
/// sees. `root` is `/` except in tests.
pub fn describe(root: &Path, disk: &str, pid: u32) -> (String, Vec<Mount>) {
    let disk = without_controller(disk);
    let folder = root.join("sys/block").join(disk.replace('/', "!"));
    let (mut stacked, mut waiting) = (BTreeMap::new(), vec![folder.clone()]);
    while let Some(device) = waiting.pop().filter(|_| stacked.len() < MAX_STACKED) {
        if read(&device.join("dev"))
            .is_some_and(|number| stacked.insert(number, name(&device)).is_none())
        {
            waiting.extend(children(&device).filter(|child| child.join("partition").exists()));
            waiting.extend(children(&device.join("holders")));
        }
    }
    let table = [pid.to_string(), "self".to_owned()]
        .iter()
        .find_map(|process| fs::read(root.join(format!("proc/{process}/mountinfo"))).ok());
    let table = String::from_utf8_lossy(table.as_deref().unwrap_or_default());
    let mount = |entry: mountinfo::Entry| {
        // Btrfs mounts have numbers of their own, so only their source names the device.
        let source =
            entry.source.strip_prefix("/dev/").map(|source| source.trim_start_matches("mapper/"));
        let device =
            stacked.get(entry.number).or(stacked.values().find(|name| Some(&***name) == source))?;
        Some(Mount { path: entry.place, device: device.clone() })
    };
    let mut mounts: Vec<_> = table.lines().filter_map(mountinfo::parse).filter_map(mount).collect();
    mounts.sort_by(|a, b| (a.path.len(), a).cmp(&(b.path.len(), b)));
    mounts.dedup();
    mounts.truncate(MAX_MOUNTS);
    (read(&folder.join("dm/name")).unwrap_or(disk), mounts)
}

/// Turns the hidden name of one path to an NVMe namespace, such as `nvme0c1n2`, into that of the namespace.
fn without_controller(disk: &str) -> String {
    let parts = disk.strip_prefix("nvme").and_then(|rest| rest.split_once('c'));
    match parts.and_then(|(subsystem, rest)| Some((subsystem, rest.split_once('n')?.1))) {
        Some((subsystem, namespace)) => format!("nvme{subsystem}n{namespace}"),
        None => disk.to_owned(),
    }
}

fn name(device: &Path) -> String {
    read(&device.join("dm/name")).unwrap_or_else(|| {
        device.file_name().unwrap_or_default().to_string_lossy().replace('!', "/")
    })
}

fn read(file: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).trim().to_owned())
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "20 1 259:1 / /boot rw - vfat /dev/nvme0n1p1 rw\n\
        21 1 253:0 / /srv/my\\040data rw shared:1 - xfs /dev/mapper/vg-data rw\n\
        22 1 0:44 /@home /home rw - btrfs /dev/mapper/vg-data rw\n\
        23 1 8:0 / /mnt rw - ext4 /dev/sda rw\n";

    fn machine() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("sys/block/nvme0n1/dev", "259:0\n"),
            ("sys/block/nvme0n1/nvme0n1p1/dev", "259:1\n"),
            ("sys/block/nvme0n1/nvme0n1p1/partition", "1\n"),
            ("sys/block/nvme0n1/nvme0n1p2/dev", "259:2\n"),
            ("sys/block/nvme0n1/nvme0n1p2/partition", "2\n"),
            ("sys/block/nvme0n1/nvme0n1p2/holders/dm-0/dev", "253:0\n"),
            ("sys/block/nvme0n1/nvme0n1p2/holders/dm-0/dm/name", "vg-data\n"),
            ("sys/block/dm-1/dm/name", "mpatha\n"),
            ("proc/7/mountinfo", MOUNTS),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        root
    }

    #[test]
    fn mounts_are_found_through_partitions_and_volumes_from_any_path_to_the_disk() {
        let root = machine();
        let (name, mounts) = describe(root.path(), "nvme0c3n1", 7);
        let mounts: Vec<_> = mounts.iter().map(|mount| (&*mount.path, &*mount.device)).collect();
        assert_eq!(name, "nvme0n1");
        assert_eq!(
            mounts,
            [("/boot", "nvme0n1p1"), ("/home", "vg-data"), ("/srv/my data", "vg-data")]
        );
        assert_eq!(describe(root.path(), "dm-1", 7), ("mpatha".to_owned(), Vec::new()));
    }

    #[test]
    fn fuzz_the_table_of_mounts() {
        let root = machine();
        crate::fuzz::run(&[MOUNTS], 4, |text| {
            fs::write(root.path().join("proc/7/mountinfo"), text).unwrap();
            !describe(root.path(), "nvme0n1", 7).1.is_empty()
        });
    }
}
