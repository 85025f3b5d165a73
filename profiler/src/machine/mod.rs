//! Facts about the machine and its users.

pub mod counters;
pub mod user;

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    path::Path,
};

use nix::{
    sys::utsname::uname,
    unistd::{SysconfVar, sysconf},
};

use crate::profile::{
    Host,
    setting::{PTI, VULNERABILITY},
};

/// The name of each setting, and the file that holds it.
const SETTINGS: &[(&str, &str)] = &[
    ("kernel.release", "proc/sys/kernel/osrelease"),
    ("clocksource", "sys/devices/system/clocksource/clocksource0/current_clocksource"),
];

pub fn host() -> Host {
    let cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(0) as usize;
    let names = uname().map(|names| {
        [names.nodename(), names.release()].map(|name| name.to_string_lossy().into_owned())
    });
    let [name, kernel] = names.unwrap_or_default();
    Host { name, kernel, cpus }
}

/// Reads from the `/proc` and `/sys` under `root`. A setting that is missing is left out.
pub fn settings(root: &Path) -> BTreeMap<String, String> {
    let read = |&(name, file): &(&str, &str)| {
        Some((name.to_owned(), fs::read_to_string(root.join(file)).ok()?.trim().to_owned()))
    };
    SETTINGS.iter().filter_map(read).chain(mitigations(root)).collect()
}

/// Each vulnerability's state, and page-table isolation, which can be on where none calls for it.
fn mitigations(root: &Path) -> impl Iterator<Item = (String, String)> {
    let files = fs::read_dir(root.join("sys/devices/system/cpu/vulnerabilities"))
        .into_iter()
        .flatten()
        .flatten();
    let vulnerabilities = files.filter_map(|file| {
        let state = fs::read_to_string(file.path()).ok()?;
        Some((format!("{VULNERABILITY}{}", file.file_name().display()), state.trim().to_owned()))
    });
    // The file is long on a large machine, and the first CPU's flags are enough.
    let mut lines = fs::File::open(root.join("proc/cpuinfo"))
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines());
    let flags = lines.find_map(|line| line.ok().filter(|line| line.starts_with("flags")));
    let isolation =
        flags.map(|flags| if flags.split(' ').any(|flag| flag == "pti") { "on" } else { "off" });
    vulnerabilities.chain(isolation.map(|state| (PTI.to_owned(), state.to_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_setting_is_absent() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("proc/sys/kernel")).unwrap();
        fs::write(root.path().join("proc/sys/kernel/osrelease"), "6.1.0\n").unwrap();
        assert_eq!(
            settings(root.path()),
            [("kernel.release".to_owned(), "6.1.0".to_owned())].into()
        );
    }
}
