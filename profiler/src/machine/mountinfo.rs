//! Parses `/proc/PID/mountinfo`. `procfs` leaves the escapes in its paths, and systemd puts backslashes in the
//! names of cgroups.

/// One line of the table.
pub struct Entry<'a> {
    /// The file system's device, as `MAJOR:MINOR`.
    pub number: &'a str,
    /// The folder of the file system that is mounted.
    pub subtree: String,
    pub place: String,
    pub kind: &'a str,
    pub source: &'a str,
    /// The file system's own options.
    pub options: &'a str,
}

pub fn parse(line: &str) -> Option<Entry<'_>> {
    let (mount, file_system) = line.split_once(" - ")?;
    let [kind, source, options] = file_system.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let [_, _, number, subtree, place, ..] = mount.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let unescape =
        |path: &str| path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\134", r"\");
    Some(Entry {
        number,
        subtree: unescape(subtree),
        place: unescape(place),
        kind,
        source,
        options,
    })
}
