//! What the running kernel offers the probes: its struct layouts, tracepoints and clock.

use std::{fs, io};

use nix::time::{ClockId, clock_gettime};
use profiler_common::{
    config::Config,
    layout::{Field, MISSING},
};

use super::{Obstacle, btf::Types};

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// A program, and the tracepoint that it is written for.
pub struct Hook {
    pub program: &'static str,
    pub tracepoint: &'static str,
    /// The arguments that the program knows: the struct that each points to, or "". More may follow.
    pub arguments: &'static [&'static str],
}

pub fn read_btf() -> Result<Vec<u8>, Obstacle> {
    fs::read(BTF_PATH).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Obstacle::new(
            format!("this kernel has no BTF ({BTF_PATH} is missing)"),
            "use a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys",
        ),
        _ => Obstacle::new(format!("cannot read BTF from {BTF_PATH}: {error}"), "make it readable"),
    })
}

/// Fills in the layout, after checking that it and the hooks are what the probes were written for.
pub fn describe<'a>(
    btf: &[u8],
    hooks: impl Iterator<Item = &'a Hook>,
    config: &mut Config,
) -> Result<(), Obstacle> {
    let unknown = Obstacle::unknown_kernel;
    let types = Types::parse(btf)
        .ok_or_else(|| unknown(format!("{BTF_PATH} is not BTF in a known format")))?;
    for Hook { tracepoint, arguments, .. } in hooks {
        let found = types.tracepoint_arguments(tracepoint);
        let found =
            found.ok_or_else(|| unknown(format!("this kernel has no {tracepoint} tracepoint")))?;
        if !found.starts_with(arguments) {
            return Err(unknown(format!(
                "the {tracepoint} tracepoint has unknown arguments on this kernel"
            )));
        }
    }
    for &field in Field::ALL {
        config.offsets[field as usize] = match types.member(field.path()) {
            Some(member) if member.size == field.size() => member.offset,
            _ if !is_needed(field, config) => MISSING,
            _ => {
                return Err(unknown(format!(
                    "this kernel has no {} of the known size",
                    field.path()
                )));
            }
        };
    }
    config.upid_size = types.member("upid").map_or(0, |upid| upid.size);
    Ok(())
}

/// The verifier drops the code for what is off, and so never sees the offsets that it uses.
fn is_needed(field: Field, config: &Config) -> bool {
    use Field::*;
    match field {
        TaskSeccomp | TaskStorage => false,
        TaskCgroups | CssSetCgroup | CgroupParent | CgroupNode | CssCgroup | NodeId => {
            config.cgroup_count != 0
        }
        TaskPid | PidLevel | PidNumbers | UpidNumber | UpidNamespace | NamespaceInode => {
            config.pid_namespace != 0
        }
        _ => true,
    }
}

/// The clock that the probes read: monotonic, without the offset of any time namespace.
pub struct Clock {
    offset_ns: i64,
}

impl Clock {
    pub fn new() -> Self {
        let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let offset_ns = offsets.lines().find_map(|line| {
            let mut numbers =
                line.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
            Some(numbers.next()?.ok()?.saturating_mul(1_000_000_000) + numbers.next()?.ok()?)
        });
        Self { offset_ns: offset_ns.unwrap_or(0) }
    }

    pub fn now_ns(&self) -> u64 {
        (read_clock_ns(ClockId::CLOCK_MONOTONIC) as i64 - self.offset_ns) as u64
    }
}

/// Zero only for a clock that Linux does not have.
pub fn read_clock_ns(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}
