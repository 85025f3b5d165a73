//! Attaches one loaded program to its hook.

use std::{
    any::Any,
    fs,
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

use super::{
    Obstacle,
    collector::{Hook, Point},
    kernel,
    probes::Culprit,
};

/// Any of aya's kinds. The program is detached when it is dropped.
pub type Link = Box<dyn Any>;

macro_rules! link {
    ($program:expr, $($argument:expr),*) => {{
        let program = $program;
        program.attach($($argument),*).and_then(|id| program.take_link(id)).map(|link| Box::new(link) as Link)
    }};
}

/// For a hook that serves all CPUs. An optional function that the kernel lacks gives no link.
pub fn attach(ebpf: &mut Ebpf, hook: &Hook) -> Result<Vec<Link>> {
    let links = match hook.point {
        Point::Typed(..) => {
            link!(program::<BtfTracePoint>(ebpf, hook.program)?,).map(|link| vec![link])
        }
        Point::Raw(name) => {
            link!(program::<RawTracePoint>(ebpf, hook.program)?, name).map(|link| vec![link])
        }
        Point::Software(_) | Point::Tick => return Ok(Vec::new()),
        Point::Function(names) => attach_kprobe(program(ebpf, hook.program)?, names),
    };
    let links = links.map_err(|error| refusal("attach", hook, &error))?;
    if links.is_empty() && !hook.is_optional {
        let reason = format!("this kernel has no function {}", hook.point.name());
        return Err(Obstacle::unknown_kernel(reason)).context(Culprit(hook.program));
    }
    Ok(links)
}

/// For a perf event, with its period.
pub fn attach_on(
    ebpf: &mut Ebpf,
    hook: &Hook,
    (event, period): (PerfEventConfig, u64),
    cpu: u32,
) -> Result<Link> {
    let (scope, policy) =
        (PerfEventScope::AllProcessesOneCpu { cpu }, SamplePolicy::Period(period));
    link!(program::<PerfEvent>(ebpf, hook.program)?, event, scope, policy, false)
        .map_err(|error| refusal("attach", hook, &error))
}

/// To the first of these functions that the kernel has, or else to each of their clones.
fn attach_kprobe(program: &mut KProbe, names: &[&str]) -> Result<Vec<Link>, ProgramError> {
    let mut attach = |name: &str| match link!(&mut *program, name, 0) {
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

pub fn refusal(verb: &str, hook: &Hook, error: &ProgramError) -> anyhow::Error {
    let obstacle = Obstacle::refusal(&format!("{verb} the {} probe", hook.point.name()), error);
    anyhow::Error::new(obstacle).context(Culprit(hook.program))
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
