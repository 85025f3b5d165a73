//! Attaches probes to the kernel functions that the user names, and detaches them if they are called too often.
//!
//! fentry and fexit cost the least and have no limit on the calls in flight, but need the function's type in the kernel's BTF. The
//! functions of modules and the compiler's renamed copies get kprobes instead.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use aya::{
    Btf, Ebpf, Endianness,
    programs::{FEntry, FExit, KProbe, ProgramFd},
};

use super::{
    kernel,
    link::{Link, attached, program},
    obstacle::{self, Action, Obstacle},
};
use crate::{machine::functions::Function, words};

/// The function for which a program is loaded, and not attached, in order to learn whether the kernel allows fentry.
const TEST_FUNCTION: &str = "vfs_read";
/// The time over which the rate of calls is judged.
const RATE_PERIOD: Duration = Duration::from_secs(1);

/// Which kernel functions to trace, and how.
#[derive(Clone, Default)]
pub struct Options {
    pub functions: Vec<Function>,
    /// The most calls per second, by all processes together, with which the probes stay attached.
    pub max_rate: u64,
    /// Whether each call's kernel stack is taken.
    pub wants_callers: bool,
}

/// The probes on the user's functions.
pub struct Traced {
    links: Vec<Link>,
    /// The programs of fentry and fexit, which are loaded anew for each function.
    pub programs: Vec<ProgramFd>,
    /// The kernel's types, which are kept only to load those programs again for each tracing window.
    btf: Option<Btf>,
    /// The options, with only the functions that the kernel accepted.
    options: Options,
    /// When the current period of [`RATE_PERIOD`] began, and how many calls there had been by then.
    period: (Instant, u64),
}

impl Traced {
    /// Fails if the kernel allows neither kind of probe, or refuses a function that the user named.
    pub fn attach(ebpf: &mut Ebpf, options: &Options, in_windows: bool) -> Result<Self> {
        let btf = Btf::parse(&kernel::read_btf()?, Endianness::default())?;
        let mut this = Self {
            links: Vec::new(),
            programs: Vec::new(),
            btf: None,
            options: Options { functions: Vec::new(), ..options.clone() },
            period: (Instant::now(), 0),
        };
        require_either_kind(ebpf, &btf)?;
        let mut refusals = Vec::new();
        for function in &options.functions {
            let symbol = &function.symbol;
            match this.add(ebpf, &btf, symbol) {
                Ok(()) => this.options.functions.push(function.clone()),
                Err(error) => {
                    let cause = obstacle::errno(&*error)
                        .map_or_else(|| error.to_string(), |errno| errno.desc().to_owned());
                    let refusal = format!("the kernel allows no probe on {symbol} ({cause})");
                    if function.is_named {
                        bail!("{refusal}; try a function that calls it, or one that it calls");
                    }
                    refusals.push(refusal);
                }
            }
        }
        match refusals.first() {
            Some(refusal) if this.links.is_empty() => {
                bail!("{refusal}, nor on any other function that matches")
            }
            _ => refusals.iter().for_each(|refusal| log::warn!("{refusal}")),
        }
        Ok(Self { btf: in_windows.then_some(btf), ..this })
    }

    fn add(&mut self, ebpf: &mut Ebpf, btf: &Btf, symbol: &str) -> Result<()> {
        let links = self.by_fentry(ebpf, btf, symbol).or_else(|error| {
            log::debug!("no fentry for {symbol}: {error:#}");
            if kernel::has_kprobes() { by_kprobes(ebpf, symbol) } else { Err(error) }
        })?;
        self.links.extend(links);
        Ok(())
    }

    /// Detaches the entries first, which is the reverse of the order of attachment.
    pub fn detach(&mut self) {
        self.links.drain(..).rev().for_each(drop);
    }

    /// Attaches the probes again for a tracing window, given how often they have run so far.
    pub fn resume(&mut self, ebpf: &mut Ebpf, calls: u64) -> Result<()> {
        let Some(btf) = self.btf.take() else { return Ok(()) };
        self.programs.clear();
        let functions = self.options.functions.clone();
        let added = functions.iter().try_for_each(|it| self.add(ebpf, &btf, &it.symbol));
        (self.btf, self.period) = (Some(btf), (Instant::now(), calls));
        added
    }

    // In both kinds of probe the return comes first, so that no call seems to last for ever.
    fn by_fentry(&mut self, ebpf: &mut Ebpf, btf: &Btf, symbol: &str) -> Result<[Link; 2]> {
        macro_rules! attach {
            ($kind:ty, $name:literal) => {{
                let probe = program::<$kind>(ebpf, $name)?;
                // A link keeps its program alive, so the same code can be loaded again for another function.
                probe.load(symbol, btf)?;
                let (descriptor, link) = (probe.fd()?.try_clone(), attached!(&mut *probe,));
                probe.unload()?;
                self.programs.push(descriptor?);
                link?
            }};
        }
        Ok([attach!(FExit, "function_left"), attach!(FEntry, "function_entered")])
    }

    /// Detaches the probes if they run too often, given how often they have so far. Returns a note if it did.
    pub fn limit_rate(&mut self, calls: u64) -> Option<String> {
        let (since, before) = self.period;
        let seconds = since.elapsed().max(RATE_PERIOD).as_secs_f64();
        if self.is_attached() && (calls - before) as f64 > self.options.max_rate as f64 * seconds {
            self.detach();
            return Some(format!(
                "the probes were detached, because the functions were called over {} times a second on the whole machine; \
                 name functions that are called less, or raise --max-rate",
                words::count(self.options.max_rate)
            ));
        }
        if since.elapsed() >= RATE_PERIOD {
            self.period = (Instant::now(), calls);
        }
        None
    }

    pub fn is_attached(&self) -> bool {
        !self.links.is_empty()
    }
}

fn by_kprobes(ebpf: &mut Ebpf, symbol: &str) -> Result<[Link; 2]> {
    let mut attach = |name| -> Result<Link> {
        let probe = program::<KProbe>(ebpf, name)?;
        if probe.fd().is_err() {
            probe.load()?;
        }
        Ok(attached!(probe, symbol, 0)?)
    };
    Ok([attach("function_left_by_kprobe")?, attach("function_entered_by_kprobe")?])
}

/// Checks that the kernel accepts a kprobe's program or else an fentry's, without attaching either.
fn require_either_kind(ebpf: &mut Ebpf, btf: &Btf) -> Result<()> {
    let refusal =
        |kind: &str, error| Obstacle::refusal(Action::LoadProbe(kind.to_owned()), &error).reason;
    let no_kprobes = match kernel::has_kprobes() {
        false => "it has no kprobes".to_owned(),
        true => match program::<KProbe>(ebpf, "function_entered_by_kprobe")?.load() {
            Ok(()) => return Ok(()),
            Err(error) => refusal("kprobe", error),
        },
    };
    let probe = program::<FEntry>(ebpf, "function_entered")?;
    probe.load(TEST_FUNCTION, btf).and_then(|()| probe.unload()).map_err(|error| {
        Obstacle::new(
            format!(
                "this kernel allows no probes on its functions: {no_kprobes}, and {}",
                refusal("fentry", error)
            ),
            "use a kernel with CONFIG_KPROBE_EVENTS, or one whose security policy allows fentry",
        )
        .into()
    })
}
