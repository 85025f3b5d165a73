//! What the running kernel offers the probes: its struct layouts, tracepoints and clock.

use std::{
    fs,
    io::{self, BufRead},
    path::Path,
};

use nix::time::{ClockId, clock_gettime};
use profiler_common::{
    config::Config,
    layout::{Field, MISSING},
};

use super::{
    COLLECTORS, Obstacle,
    btf::Types,
    collector::{Collector, Hook, Point},
};

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

const KPROBE_EVENTS: &str = "/sys/bus/event_source/devices/kprobe";

pub fn read_btf() -> Result<Vec<u8>, Obstacle> {
    fs::read(BTF_PATH).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Obstacle::new(
            format!("this kernel has no BTF ({BTF_PATH} is missing)"),
            "use a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys",
        ),
        _ => Obstacle::new(format!("cannot read BTF from {BTF_PATH}: {error}"), "make it readable"),
    })
}

pub struct Kernel<'a>(Types<'a>);

impl<'a> Kernel<'a> {
    pub fn parse(btf: &'a [u8]) -> Result<Self, Obstacle> {
        Types::parse(btf).map(Self).ok_or_else(|| {
            Obstacle::unknown_kernel(format!("{BTF_PATH} is not BTF in a known format"))
        })
    }

    /// Whether to attach a hook. Fails if it is needed and missing, or is not as its program expects.
    pub(super) fn has(&self, hook: &Hook) -> Result<bool, Obstacle> {
        let (name, arguments) = match hook.point {
            Point::Typed(name, arguments) => (name, arguments),
            Point::Raw(name) => (name, &[][..]),
            Point::Function(_) if !Path::new(KPROBE_EVENTS).exists() => {
                return Err(Obstacle::new(
                    "this kernel has no kprobes",
                    "use one built with CONFIG_KPROBE_EVENTS",
                ));
            }
            Point::Function(_) | Point::Software(_) | Point::Tick => return Ok(true),
        };
        let reason = match self.0.tracepoint_arguments(name) {
            Some(found) if found.starts_with(arguments) => return Ok(true),
            None if hook.is_optional => return Ok(false),
            Some(_) => format!("the {name} tracepoint has unknown arguments on this kernel"),
            None => format!("this kernel has no {name} tracepoint"),
        };
        Err(Obstacle::unknown_kernel(reason))
    }

    fn offset(&self, field: Field) -> Option<u32> {
        let fits = |size| size == field.size() || (field.size() == 1 && size != 0);
        self.0.member(field.path()).filter(|member| fits(member.size)).map(|member| member.offset)
    }

    fn require(&self, mut fields: impl Iterator<Item = Field>) -> Result<(), Obstacle> {
        match fields.find(|&field| self.offset(field).is_none()) {
            Some(field) => Err(Obstacle::unknown_kernel(format!(
                "this kernel has no {} of the known size",
                field.path()
            ))),
            None => Ok(()),
        }
    }

    pub fn check(&self, collector: &Collector) -> Result<(), Obstacle> {
        collector.checks.iter().try_for_each(|check| check())?;
        collector.hooks().try_for_each(|hook| self.has(hook).map(drop))?;
        self.require(collector.fields.iter().copied())
    }

    /// Fills in the layout. The verifier drops the code for what is off, and so never sees an
    /// offset that only that code would use.
    pub fn describe(&self, config: &mut Config) -> Result<(), Obstacle> {
        use Field::*;
        self.require(Field::ALL.iter().copied().filter(|field| match field {
            TaskCgroups | CssSetCgroup | CgroupParent | CgroupNode | CssCgroup | NodeId => {
                config.cgroup_count != 0
            }
            TaskPid | PidLevel | PidNumbers | UpidNumber | UpidNamespace | NamespaceInode => {
                config.pid_namespace != 0
            }
            TaskSeccomp | TaskStorage | TaskCpu | TaskReturnHooks => false,
            field => !COLLECTORS.iter().any(|collector| collector.fields.contains(field)),
        }))?;
        for &field in Field::ALL {
            config.offsets[field as usize] = self.offset(field).unwrap_or(MISSING);
        }
        config.upid_size = self.0.member("upid").map_or(0, |upid| upid.size);
        [config.compact_skipped, config.compact_deferred, config.compact_success] =
            ["COMPACT_SKIPPED", "COMPACT_DEFERRED", "COMPACT_SUCCESS"]
                .map(|name| self.0.enumerator("compact_result", name).unwrap_or(MISSING));
        Ok(())
    }
}

/// The names under which the compiler has left a function, such as `name.isra.0`.
pub fn clones_of(function: &str, symbols: impl BufRead) -> Vec<String> {
    let is_whole = |suffix: &str| {
        suffix.starts_with('.') && !suffix.contains(".cold") && !suffix.contains(".part")
    };
    let clone = |line: String| {
        let name = line.split_whitespace().nth(2)?;
        is_whole(name.strip_prefix(function)?).then(|| name.to_owned())
    };
    symbols.lines().map_while(Result::ok).filter_map(clone).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_function_is_found_and_its_fragments_are_not() {
        let symbols =
            "0 t do_wp_page.cold\n0 t do_wp_page.isra.0\n0 t do_wp_page.part.0\n0 t do_wp_pages\n";
        assert_eq!(clones_of("do_wp_page", symbols.as_bytes()), ["do_wp_page.isra.0"]);
    }
}
