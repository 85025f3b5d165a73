//! The settings of disks, file systems and network cards.

use std::{
    fs,
    os::fd::{AsRawFd, OwnedFd},
};

use nix::libc;
use rustix::net::{AddressFamily, SocketType, socket};

use super::{secrets, settings::Reader};

/// Of each kind, only so many are read.
const MAX_DEVICES: usize = 64;
const DISK_FILES: [&str; 6] =
    ["scheduler", "read_ahead_kb", "nr_requests", "rotational", "write_cache", "wbt_lat_usec"];
/// Those that a database can live on.
const FILE_SYSTEMS: &str =
    "ext2 ext3 ext4 xfs btrfs zfs f2fs bcachefs nfs nfs4 cifs smb3 ceph virtiofs hugetlbfs";

pub fn disks(reader: &mut Reader) {
    let is_real = |name: &String| !["loop", "ram", "nbd"].iter().any(|kind| name.starts_with(kind));
    for disk in reader.list("sys/block").into_iter().filter(is_real).take(MAX_DEVICES) {
        for file in DISK_FILES {
            reader.copy(&format!("block.{disk}.{file}"), &format!("sys/block/{disk}/queue/{file}"));
        }
    }
}

/// The source of a mount is left out: it can name a user.
pub fn mounts(reader: &mut Reader, target: Option<u32>) {
    // A service's own are those of its sandbox.
    let table = fs::read(reader.path(&format!("proc/{}/mounts", target.unwrap_or(1))));
    let table = table.or_else(|_| fs::read(reader.path("proc/self/mounts"))).unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let mounts = table.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, place, kind, options, ..]
            if ["/", "/dev/shm"].contains(&place)
                || FILE_SYSTEMS.split(' ').any(|known| known == kind) =>
        {
            Some((format!("mount.{place}"), format!("{kind} {}", secrets::mount_options(options))))
        }
        _ => None,
    });
    mounts.take(MAX_DEVICES).for_each(|(name, value)| reader.set(&name, value));
}

pub fn network(reader: &mut Reader) {
    let cards = reader.list("sys/class/net");
    // A host of containers has no end of virtual ones, under names that change.
    let is_real = |card: &String| {
        card == "lo"
            || card.starts_with("eth")
            || reader.path(&format!("sys/class/net/{card}/device")).exists()
    };
    for card in cards.into_iter().filter(is_real).take(MAX_DEVICES).collect::<Vec<_>>() {
        let folder = format!("sys/class/net/{card}");
        let queues = reader.list(&format!("{folder}/queues"));
        for (way, steering) in [("rx", "rps"), ("tx", "xps")] {
            let queues: Vec<_> = queues
                .iter()
                .filter(|queue| queue.starts_with(way))
                .map(|queue| format!("{folder}/queues/{queue}"))
                .collect();
            reader.set(&format!("net.{card}.{way}_queues"), queues.len().to_string());
            reader.set(
                &format!("net.{card}.{steering}"),
                reader.distinct(&queues, &format!("{steering}_cpus")).join(" "),
            );
        }
        reader.copy(&format!("net.{card}.mtu"), &format!("{folder}/mtu"));
        if reader.path("") == std::path::Path::new("/") {
            reader.set(
                &format!("net.{card}.max_rx_queues"),
                available_queues(&card).map(|count| count.to_string()),
            );
        }
        // A virtio card's interrupts belong to the PCI device above it.
        let lines = ["device", "device/.."]
            .map(|device| reader.list(&format!("{folder}/{device}/msi_irqs")));
        let lines: Vec<_> = lines
            .into_iter()
            .find(|lines| !lines.is_empty())
            .into_iter()
            .flatten()
            .map(|line| format!("proc/irq/{line}"))
            .collect();
        reader.set(
            &format!("net.{card}.irq_cpus"),
            reader.distinct(&lines, "smp_affinity_list").join(" "),
        );
    }
    reader.copy("irq.default_affinity", "proc/irq/default_smp_affinity");
    let is_running = || !super::processes_named(&reader.path("proc"), &[b"irqbalance"]).is_empty();
    if reader.path("proc/irq").exists() {
        reader.set("irqbalance", if is_running() { "running" } else { "not running" }.to_owned());
    }
}

/// What `ethtool --show-channels` gives as the most receiving queues.
fn available_queues(card: &str) -> Option<u32> {
    const ETHTOOL_GCHANNELS: u32 = 0x3c;
    let socket: OwnedFd = socket(AddressFamily::UNIX, SocketType::DGRAM, None).ok()?;
    // The command; the most for receiving, sending, other and combined use; and those in use.
    let mut channels = [ETHTOOL_GCHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
    let mut request = libc::ifreq {
        ifr_name: [0; _],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: channels.as_mut_ptr().cast() },
    };
    request
        .ifr_name
        .iter_mut()
        .zip(card.bytes().take(libc::IFNAMSIZ - 1))
        .for_each(|(to, byte)| *to = byte as _);
    // SAFETY: this command only reads the device, and writes a `struct ethtool_channels`.
    let result =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    (result == 0).then(|| channels[1].saturating_add(channels[4]))
}
