//! Looks up the unprivileged user that the profiler acts for while it runs as root.
//!
//! That user is the one named by `--user`, or else the one who ran `sudo`.

use std::{env, ffi::CString, path::PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid};

#[derive(Clone, Debug)]
pub struct User {
    pub uid: Uid,
    pub gid: Gid,
    /// The user's name and home folder, if the user database has an entry for the UID.
    pub account: Option<(String, PathBuf)>,
}

impl User {
    /// Looks a user up by name or by UID. A UID needs no entry in the user database.
    pub fn find(name: &str) -> Result<Self> {
        let entry = match unistd::User::from_name(name) {
            // A container may have no user database at all.
            Err(nix::Error::ENOENT) => None,
            entry => entry.with_context(|| format!("cannot look up user {name}"))?,
        };
        match (entry, name.parse()) {
            (Some(entry), _) => {
                Ok(Self { uid: entry.uid, gid: entry.gid, account: Some((entry.name, entry.dir)) })
            }
            (None, Ok(uid)) if uid != u32::MAX => Ok(Self::with_ids(uid, None)),
            (None, _) => anyhow::bail!("there is no user {name}"),
        }
    }

    /// The user who ran `sudo`, if this process is root and was started that way.
    pub fn sudo_caller() -> Option<Self> {
        let id = |variable| env::var(variable).ok()?.parse().ok().filter(|&id| id != u32::MAX);
        unistd::geteuid().is_root().then_some(Self::with_ids(id("SUDO_UID")?, id("SUDO_GID")))
    }

    fn with_ids(uid: u32, gid: Option<u32>) -> Self {
        let entry = unistd::User::from_uid(uid.into()).ok().flatten();
        let gid =
            gid.map(Gid::from).or(entry.as_ref().map(|entry| entry.gid)).unwrap_or(uid.into());
        Self { uid: uid.into(), gid, account: entry.map(|entry| (entry.name, entry.dir)) }
    }

    /// All the groups that this user would have after logging in.
    pub fn groups(&self) -> Vec<Gid> {
        let listed = |(name, _): &(String, _)| {
            unistd::getgrouplist(&CString::new(name.as_str()).ok()?, self.gid).ok()
        };
        self.account.as_ref().and_then(listed).unwrap_or_else(|| vec![self.gid])
    }
}
