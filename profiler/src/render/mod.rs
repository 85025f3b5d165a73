//! One format per file, each a pure function of a profile.

pub mod all;
mod chart;
pub mod check;
pub mod diff;
pub mod diff_svg;
pub mod faults;
pub mod findings;
pub mod flame;
pub mod folded;
pub mod futex;
pub mod hlog;
pub mod html;
pub mod interrupts;
pub mod json;
pub mod losses;
mod machine;
mod picture;
mod postgres;
pub mod pprof;
pub mod svg;
pub mod syscalls;
pub mod table;
pub mod text;
pub mod time;

#[cfg(test)]
mod sample {
    use std::time::{Duration, UNIX_EPOCH};

    use crate::model::*;

    /// Two seconds of a process with this name: five reads, one of which failed, and a stuck futex.
    pub fn profile(name: &[u8]) -> Profile {
        let mut profile =
            Profile::new(UNIX_EPOCH + Duration::from_secs(1_800_000_000), Context::default());
        profile.duration_ns = 2_000_000_000;
        let id = GroupId::Process(TaskId { id: Some(42), started_ns: 7 });
        let names = Names { process: name_from_bytes(name), ..Names::default() };
        let call = |name: &'static str| Section::Syscalls(Abi::Native).key(name);
        profile.groups.update(&id, &names, call("read"), |row| {
            row.latency = Histogram::of(&[1100, 1100, 1100, 1100, 5000]);
            row.add_errors(11, 1);
        });
        profile
            .groups
            .update(&id, &names, call("futex"), |row| row.unfinished.add(1, 2_000_000_000));
        profile
    }
}
