//! The floor: empty eBPF programs on the profiler's hooks, which cost what the kernel charges any tracer
//! for using those hooks. They record nothing.
//!
//! The hooks are read from a running profiler, so the floor follows every change to the product. The
//! programs are loaded with raw syscalls, because aya loads only from an object file.

use std::{
    collections::BTreeSet,
    ffi::CString,
    fs, io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use anyhow::{Context, Result, ensure};
use nix::{libc, sched::CpuSet, unistd::Pid};

use super::tools::{field, text_field};

/// The numbers that `linux/bpf.h` and `linux/perf_event.h` give these names.
const BPF_PROG_LOAD: u32 = 5;
const BPF_RAW_TRACEPOINT_OPEN: u32 = 17;
const BPF_LINK_CREATE: u32 = 28;
const BPF_PROG_TYPE_PERF_EVENT: u64 = 7;
const BPF_PROG_TYPE_RAW_TRACEPOINT: u64 = 17;
const BPF_PERF_EVENT: u64 = 41;
const PERF_TYPE_SOFTWARE: u64 = 1;
const PERF_COUNT_SW_CPU_CLOCK: u64 = 0;
const PERF_FLAG_FD_CLOEXEC: u64 = 8;
/// The instructions `r0 = 0` and `exit`.
static EMPTY_PROGRAM: [u64; 2] = [0xb7, 0x95];

/// The profiler's default number of stack samples per second on each CPU.
pub const STACK_HZ: u64 = 499;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hook {
    Tracepoint(String),
    /// Every occurrence of the software perf event with this number, such as a page fault.
    Software(u64),
    /// A timer on each CPU, with this frequency in Hz.
    Timer(u64),
}

pub type Hooks = BTreeSet<Hook>;

impl Hook {
    /// Reads the hook from the text that `/proc/PID/fdinfo` has for a descriptor, if that is a BPF link
    /// whose program runs on events.
    fn parse(info: &str) -> Result<Option<Self>> {
        let hook = match text_field(info, "link_type:") {
            None | Some("iter") => return Ok(None),
            Some("raw_tracepoint") => {
                text_field(info, "tp_name:").map(|name| Self::Tracepoint(name.to_owned()))
            }
            Some("perf") => {
                field(info, "type:").zip(field(info, "config:")).map(|event| match event {
                    (PERF_TYPE_SOFTWARE, number @ 1..) => Self::Software(number),
                    _ => Self::Timer(STACK_HZ),
                })
            }
            Some(_) => None,
        };
        hook.map(Some).with_context(|| {
            format!("the floor cannot copy this hook; if it is a perf event, use a kernel that names the event:\n{info}")
        })
    }
}

/// Returns the hooks to which a process has programs attached.
pub fn hooks_of(pid: u32) -> Result<Hooks> {
    let hooks = link_texts(pid)?.filter_map(|info| Hook::parse(&info).transpose());
    let hooks = hooks.collect::<Result<Hooks>>()?;
    ensure!(!hooks.is_empty(), "the profiler has no hooks to copy");
    Ok(hooks)
}

/// Whether a process has a program attached to the start of syscalls.
pub fn traces_syscalls(pid: u32) -> Result<bool> {
    Ok(link_texts(pid)?.any(|info| text_field(&info, "tp_name:") == Some("sys_enter")))
}

fn link_texts(pid: u32) -> Result<impl Iterator<Item = String>> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo"))?.flatten();
    Ok(entries.filter_map(|entry| fs::read_to_string(entry.path()).ok()))
}

/// The two hooks that every tracer of syscalls needs.
pub fn syscall_hooks() -> Hooks {
    ["sys_enter", "sys_exit"].map(|name| Hook::Tracepoint(name.to_owned())).into()
}

/// Attaches an empty program to each hook, until the returned links are dropped.
pub fn attach(hooks: &Hooks) -> Result<Vec<OwnedFd>> {
    let mut links = Vec::new();
    for hook in hooks {
        let attached = match *hook {
            Hook::Tracepoint(ref name) => on_tracepoint(name).map(|link| vec![link]),
            Hook::Software(number) => on_each_cpu(number, 1),
            Hook::Timer(hz) => on_each_cpu(PERF_COUNT_SW_CPU_CLOCK, 1_000_000_000 / hz),
        };
        links.extend(attached.with_context(|| format!("cannot attach a program to {hook:?}"))?);
    }
    Ok(links)
}

fn on_tracepoint(name: &str) -> io::Result<OwnedFd> {
    let (name, program) = (CString::new(name)?, load(BPF_PROG_TYPE_RAW_TRACEPOINT)?);
    bpf(BPF_RAW_TRACEPOINT_OPEN, &[name.as_ptr() as u64, program.as_raw_fd() as u64])
}

fn on_each_cpu(event: u64, period: u64) -> io::Result<Vec<OwnedFd>> {
    let (program, allowed) =
        (load(BPF_PROG_TYPE_PERF_EVENT)?, nix::sched::sched_getaffinity(Pid::this())?);
    // The first version of `perf_event_attr`, which has 64 bytes.
    let attributes = [halves(PERF_TYPE_SOFTWARE, 64), event, period, 0, 0, 0, 0, 0];
    let attach = |cpu: usize| {
        // SAFETY: the kernel only reads the attributes, whose size they state.
        let event = descriptor(unsafe {
            let attributes = attributes.as_ptr();
            libc::syscall(libc::SYS_perf_event_open, attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC)
        })?;
        let ends = halves(program.as_raw_fd() as u64, event.as_raw_fd() as u64);
        bpf(BPF_LINK_CREATE, &[ends, BPF_PERF_EVENT])
    };
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).map(attach).collect()
}

fn load(kind: u64) -> io::Result<OwnedFd> {
    let (program, licence) = (EMPTY_PROGRAM.as_ptr() as u64, c"Dual MIT/GPL".as_ptr() as u64);
    bpf(BPF_PROG_LOAD, &[halves(kind, EMPTY_PROGRAM.len() as u64), program, licence])
}

/// Packs two consecutive 32-bit members of a struct, on a little-endian machine.
fn halves(first: u64, second: u64) -> u64 {
    first | second << 32
}

/// Runs a command of the `bpf` syscall, given the leading words of its `bpf_attr`.
fn bpf(command: u32, attributes: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: for the commands used here, the kernel only reads the attributes and what they point to.
    descriptor(unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
    })
}

fn descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    let number = nix::errno::Errno::result(result)?;
    // SAFETY: the syscall has just returned this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(number as i32) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_link_of_the_profiler_is_copied_or_refused_and_never_skipped() {
        let parse = |info: &str| Hook::parse(&format!("pos:\t0\n{}", info.replace(' ', "\n")));
        let switch = parse("link_type:\traw_tracepoint link_id:\t9 tp_name:\tsched_switch");
        assert_eq!(switch.unwrap(), Some(Hook::Tracepoint("sched_switch".into())));
        let fault = parse("link_type:\tperf type:\t1 config:\t5 event_type:\tevent");
        assert_eq!(fault.unwrap(), Some(Hook::Software(5)));
        let timer = parse("link_type:\tperf type:\t6 config:\t0");
        assert_eq!(timer.unwrap(), Some(Hook::Timer(STACK_HZ)));
        assert_eq!(parse("link_type:\titer").unwrap(), None);
        assert_eq!(parse("map_type:\t2").unwrap(), None);
        assert!(parse("link_type:\tperf event_type:\tkprobe").is_err());
        assert!(parse("link_type:\ttracing").is_err());
    }
}
