//! Gives each cluster the label under which samples and metrics count it.
//!
//! A label must stay the same when the server restarts, so it cannot be a PID. It is served over HTTP, so it cannot be
//! the path of the data folder either. It is the server's `cluster_name`, or else its port. Where that alone would not
//! tell clusters apart, a tag follows it, which is a hash of the data folder's inode and file system.

use std::{
    fs,
    hash::Hasher,
    os::unix::fs::MetadataExt,
    sync::{Mutex, PoisonError},
};

use crate::{model::samples::Text, postgres::clusters::server_name};

/// The most data folders whose labels are remembered.
const MAX_CLAIMS: usize = 256;

/// The labels that have been given out. They outlast a capture, because `watch` begins a new one whenever a cluster
/// starts, and two clusters that want the same label must not swap then.
static CLAIMS: Mutex<Claims> = Mutex::new(Claims(Vec::new()));

/// The settings of a server that can identify it.
pub struct Identity {
    pub name: Option<Text>,
    pub port: u32,
    pub listens_on_tcp: bool,
}

struct Claim {
    tag: u32,
    /// The label that the cluster's settings ask for, and the one that it was given.
    wanted: String,
    label: Text,
    postmaster: u32,
}

/// The claims, the latest last.
struct Claims(Vec<Claim>);

impl Claims {
    /// The label of the cluster in the folder that has this tag. It keeps the label that it had, if it can.
    fn label(
        &mut self,
        postmaster: u32,
        tag: u32,
        wanted: String,
        is_running: impl Fn(u32) -> bool,
    ) -> Text {
        let earlier = self.0.extract_if(.., |claim| claim.tag == tag).last();
        let kept = earlier.filter(|claim| claim.wanted == wanted).map(|claim| claim.label);
        let is_free = |label: &Text| {
            !self.0.iter().any(|it| {
                it.label == *label && it.postmaster != postmaster && is_running(it.postmaster)
            })
        };
        let label = Some(kept.unwrap_or_else(|| wanted.as_str().into())).filter(is_free);
        let label = label.unwrap_or_else(|| tagged(&wanted, tag).into());
        if self.0.len() == MAX_CLAIMS {
            self.0.remove(0);
        }
        self.0.push(Claim { tag, wanted, label: label.clone(), postmaster });
        label
    }
}

fn tagged(label: &str, tag: u32) -> String {
    format!("{label}-{tag:06x}")
}

/// The label of a running cluster.
pub fn of(postmaster: u32, Identity { name, port, listens_on_tcp }: Identity) -> Text {
    let network = |pid: &str| fs::metadata(format!("/proc/{pid}/ns/net")).map(|it| it.ino()).ok();
    let tag = tag(postmaster);
    let wanted = match name {
        Some(name) => name.to_string(),
        // Only here is a port taken: every container has its own, and Unix sockets differ by their folders.
        None if listens_on_tcp && network(&postmaster.to_string()) == network("self") => {
            port.to_string()
        }
        None => tagged(&port.to_string(), tag),
    };
    let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
    claims.label(postmaster, tag, wanted, |pid| server_name(pid).is_some())
}

/// A 24-bit hash that identifies a postmaster's data folder, and says nothing of its path.
fn tag(postmaster: u32) -> u32 {
    let folder = format!("/proc/{postmaster}/cwd");
    let file_system =
        nix::sys::statvfs::statvfs(folder.as_str()).map_or(0, |it| it.filesystem_id());
    let mut hasher = siphasher::sip::SipHasher13::new();
    hasher.write_u64(file_system);
    hasher.write_u64(fs::metadata(&folder).map_or(postmaster.into(), |folder| folder.ino()));
    (hasher.finish() >> 40) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_that_want_one_label_keep_theirs_across_restarts_and_a_rebuilt_one_takes_it_over() {
        let mut claims = Claims(Vec::new());
        let mut start = |pid, tag, running: &[u32]| {
            claims.label(pid, tag, "main".to_owned(), |pid| running.contains(&pid)).to_string()
        };
        assert_eq!([start(1, 0xa, &[]), start(2, 0xb, &[1])], ["main", "main-00000b"]);
        assert_eq!([start(3, 0xb, &[]), start(4, 0xa, &[3])], ["main-00000b", "main"]);
        assert_eq!([start(5, 0xc, &[3]), start(6, 0xa, &[3, 5])], ["main", "main-00000a"]);
    }
}
