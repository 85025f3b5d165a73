//! Reads the settings of disks, mounts and network cards, as a part of [`super::settings`].

use std::{
    fs,
    os::{fd::AsRawFd, unix::net::UnixDatagram},
};

use nix::libc;

use super::{processes::processes_named, reader::Reader, secrets};
use crate::model::Value;

/// The most disks, the most mounts and the most network cards whose settings are recorded.
const MAX_DEVICES: usize = 64;
const DISK_FILES: [&str; 6] =
    ["scheduler", "read_ahead_kb", "nr_requests", "rotational", "write_cache", "wbt_lat_usec"];
/// The types of file system that a database can use. Other mounts are skipped, except `/` and
/// `/dev/shm`.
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

/// Records the type and options of each mount. Its source is left out, because it can hold a user's
/// name.
///
/// The mount table is parsed here because `procfs` loses the order of the options, and rejects the
/// whole table if one path is not UTF-8.
pub fn mounts(reader: &mut Reader, target: Option<u32>) {
    // Prefer the mounts of the target or of init. As a service, the profiler sees only those of its
    // sandbox.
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
    mounts.take(MAX_DEVICES).for_each(|(name, value)| reader.set_from_text(&name, value));
}

pub fn network(reader: &mut Reader) {
    let cards = reader.list("sys/class/net");
    // Skip virtual network interfaces: a container host can have any number of them, under names that change.
    let is_real = |card: &String| {
        card == "lo"
            || card.starts_with("eth")
            || reader.path(&format!("sys/class/net/{card}/device")).exists()
    };
    for card in cards.into_iter().filter(is_real).take(MAX_DEVICES).collect::<Vec<_>>() {
        let folder = format!("sys/class/net/{card}");
        let queues = reader.list(&format!("{folder}/queues"));
        for (direction, steering) in [("rx", "rps"), ("tx", "xps")] {
            let queues: Vec<_> = queues
                .iter()
                .filter(|queue| queue.starts_with(direction))
                .map(|queue| format!("{folder}/queues/{queue}"))
                .collect();
            reader
                .set(&format!("net.{card}.{direction}_queues"), Value::Number(queues.len() as i64));
            reader.copy_distinct(
                &format!("net.{card}.{steering}"),
                &queues,
                &format!("{steering}_cpus"),
            );
        }
        reader.copy(&format!("net.{card}.mtu"), &format!("{folder}/mtu"));
        // The ioctl asks the real kernel, so it makes no sense when a test supplies a fake `/sys` tree.
        if reader.path("") == std::path::Path::new("/") {
            reader.set(
                &format!("net.{card}.max_rx_queues"),
                available_queues(&card).map(|count| Value::Number(count.into())),
            );
        }
        // A virtio card's interrupts belong to the PCI device above it.
        let irqs = ["device", "device/.."]
            .map(|device| reader.list(&format!("{folder}/{device}/msi_irqs")));
        let irqs: Vec<_> = irqs
            .into_iter()
            .find(|irqs| !irqs.is_empty())
            .into_iter()
            .flatten()
            .map(|irq| format!("proc/irq/{irq}"))
            .collect();
        reader.copy_distinct(&format!("net.{card}.irq_cpus"), &irqs, "smp_affinity_list");
    }
    reader.copy("irq.default_affinity", "proc/irq/default_smp_affinity");
    let is_running = || !processes_named(&reader.path("proc"), &[b"irqbalance"]).is_empty();
    if reader.path("proc/irq").exists() {
        reader.set("irqbalance", Value::from(if is_running() { "running" } else { "not running" }));
    }
}

/// The most receive queues that a network card supports, as `ethtool --show-channels` reports it.
fn available_queues(card: &str) -> Option<u32> {
    const ETHTOOL_GCHANNELS: u32 = 0x3c;
    let socket = UnixDatagram::unbound().ok()?;
    // A `struct ethtool_channels`: the command, then the maximum numbers of receive, transmit,
    // other and combined queues, then the current numbers of the same four.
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
    // SAFETY: `ETHTOOL_GCHANNELS` changes nothing in the device, and writes only the nine words of
    // `channels`.
    let result =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    (result == 0).then(|| channels[1].saturating_add(channels[4]))
}
