//! Tells the user how to get function names for the stack frames that have none.
//!
//! Each piece of advice, or remedy, completes the sentence "Unnamed frames in FILE: ...", and is
//! also a value of `unnamed` in the JSON report.

use std::{cmp::Reverse, fs, path::Path};

/// The advice for the user when no kernel frame could be symbolized.
pub const KERNEL: &str =
    "its addresses are hidden; run as root, with kernel.kptr_restrict at 1 or less";
/// The advice for the user when a binary's symbols could not be indexed for lack of memory.
pub const NO_ROOM: &str =
    "its symbols do not fit in the profiler's limit of memory for them; trace fewer programs";
/// The advice for the user when a binary changed on disk before its symbols were read.
pub const OVERWRITTEN: &str = "it was overwritten before its symbols were read; capture again";
const DEBUGINFOD: &str = "set DEBUGINFOD_URLS";

/// Returns the advice for a binary that lacks symbols: how to install its debug information on this machine.
pub fn for_file(path: &Path) -> String {
    match debian_package(Path::new("/var/lib/dpkg/info"), path).as_deref() {
        Some("libc6") => format!("install libc6-dbg, or {DEBUGINFOD}"),
        Some(package) => format!("install {package}-dbgsym, or {DEBUGINFOD}"),
        None if Path::new("/usr/bin/dnf").exists() && path.starts_with("/usr") => {
            format!("`dnf debuginfo-install` its package, or {DEBUGINFOD}")
        }
        None => format!("install its debug file under /usr/lib/debug, or {DEBUGINFOD}"),
    }
}

/// Finds the Debian package that installed a file. `lists` is the folder in which dpkg keeps a list of
/// each package's files.
fn debian_package(lists: &Path, file: &Path) -> Option<String> {
    let file = file.to_str()?;
    // A package may list a file under `/lib`, which is a link to `/usr/lib`.
    let spellings =
        [file, file.strip_prefix("/usr").unwrap_or(file)].map(|path| format!("\n{path}\n"));
    let mut lists: Vec<_> = fs::read_dir(lists).ok()?.flatten().collect();
    // dpkg has thousands of file lists, and most packages are named like their files, so the lists
    // whose names share the longest prefix with the file's name are read first.
    let name = file.rsplit('/').next()?.as_bytes();
    lists.sort_by_cached_key(|list| {
        Reverse(
            list.file_name()
                .as_encoded_bytes()
                .iter()
                .zip(name)
                .take_while(|(a, b)| a == b)
                .count(),
        )
    });
    lists.iter().find_map(|list| {
        let name = list.file_name().into_string().ok()?;
        let package = name.strip_suffix(".list")?.split(':').next()?;
        let files = fs::read_to_string(list.path()).ok()?;
        spellings.iter().any(|line| files.contains(line)).then(|| package.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_traced_to_its_package_on_either_side_of_the_usr_merge() {
        let lists = tempfile::tempdir().unwrap();
        fs::write(lists.path().join("libc6:arch.list"), "/.\n/lib/libc.so.6\n").unwrap();
        let package = |path| debian_package(lists.path(), Path::new(path));
        assert_eq!(package("/usr/lib/libc.so.6").as_deref(), Some("libc6"));
        assert_eq!(package("/usr/lib/libc.so"), None);
    }
}
