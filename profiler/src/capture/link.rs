//! Attaches one loaded program to its place in the kernel.

use std::{
    any::Any,
    fmt, fs,
    io::{self, BufReader},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{
        BtfTracePoint, KProbe, PerfEvent, ProgramError, RawTracePoint,
        perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy},
    },
};
use nix::errno::Errno;

use super::{
    hook::{Hook, Kind, Need},
    kernel,
    obstacle::{self, Action, Obstacle},
};

/// An attachment of any of aya's link types. Dropping it detaches the program.
pub type Link = Box<dyn Any>;

/// Names the eBPF program that the kernel refused, as the context of an [`Obstacle`] error. It tells
/// the loader which collectors to go without.
#[derive(Debug)]
pub struct RefusedProgram(pub &'static str);

impl fmt::Display for RefusedProgram {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "probe {}", self.0)
    }
}

macro_rules! attached {
    ($program:expr, $($argument:expr),*) => {{
        let program = $program;
        program.attach($($argument),*).and_then(|id| program.take_link(id)).map(|link| Box::new(link) as Link)
    }};
}

pub(super) use attached;

/// Attaches a hook that serves all CPUs at once. An optional kprobe on a function that the kernel lacks
/// gives no link.
pub fn attach(ebpf: &mut Ebpf, hook: &Hook) -> Result<Vec<Link>> {
    let links = match hook.kind {
        Kind::Typed(_) => {
            attached!(program::<BtfTracePoint>(ebpf, hook.program)?,).map(|link| vec![link])
        }
        Kind::Raw => attached!(program::<RawTracePoint>(ebpf, hook.program)?, &hook.name)
            .map(|link| vec![link]),
        // Perf events are attached CPU by CPU, and each list of tracepoints has already been expanded
        // into single hooks. An iterator is attached by its reader.
        Kind::Software(_) | Kind::Tick | Kind::RawEach(_) | Kind::Iterator => {
            return Ok(Vec::new());
        }
        Kind::Function(others) => {
            attach_kprobe(program(ebpf, hook.program)?, &[&[&*hook.name], others].concat())
        }
    };
    let links = links.map_err(|error| refusal(Action::AttachProbe, hook, &error))?;
    if links.is_empty() && hook.need != Need::Optional {
        let reason = format!("this kernel has no function {}", hook.place());
        return Err(Obstacle::unknown_kernel(reason)).context(RefusedProgram(hook.program));
    }
    Ok(links)
}

/// Opens a perf event with the given sampling period on one CPU, and attaches a hook's program to it.
pub fn attach_on(
    ebpf: &mut Ebpf,
    hook: &Hook,
    (event, period): (PerfEventConfig, u64),
    cpu: u32,
) -> Result<Link> {
    let (scope, policy) =
        (PerfEventScope::AllProcessesOneCpu { cpu }, SamplePolicy::Period(period));
    attached!(program::<PerfEvent>(ebpf, hook.program)?, event, scope, policy, false)
        .map_err(|error| refusal(Action::AttachPerfEvent, hook, &error))
}

/// Attaches a kprobe to the first of the named functions that the kernel has. If it has none, the kprobe goes
/// on each renamed copy that the compiler made of them.
fn attach_kprobe(program: &mut KProbe, names: &[&str]) -> Result<Vec<Link>, ProgramError> {
    let mut attach = |name: &str| match attached!(&mut *program, name, 0) {
        Err(ProgramError::SyscallError(error))
            if error.io_error.kind() == io::ErrorKind::NotFound =>
        {
            Ok(None)
        }
        attached => attached.map(Some),
    };
    for name in names {
        if let Some(link) = attach(name)? {
            return Ok(vec![link]);
        }
    }
    let clones = |name: &&str| {
        fs::File::open("/proc/kallsyms")
            .map(|file| kernel::clones_of(name, BufReader::new(file)))
            .unwrap_or_default()
    };
    names.iter().flat_map(clones).filter_map(|clone| attach(&clone).transpose()).collect()
}

/// Explains why the kernel refused to load or attach a hook, and notes which program it concerns. A lack
/// of file descriptors concerns no program, since it strikes whichever comes next.
pub fn refusal(action: fn(String) -> Action, hook: &Hook, error: &ProgramError) -> anyhow::Error {
    let obstacle = Obstacle::refusal(action(hook.place()), error);
    match obstacle::errno(error) {
        Some(Errno::EMFILE | Errno::ENFILE) => obstacle.into(),
        _ => anyhow::Error::new(obstacle).context(RefusedProgram(hook.program)),
    }
}

pub fn program<'a, T>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut T>
where
    &'a mut T: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
{
    Ok(ebpf
        .program_mut(name)
        .with_context(|| format!("the probes have no {name} program"))?
        .try_into()?)
}
