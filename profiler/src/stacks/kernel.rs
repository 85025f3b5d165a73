//! Names kernel frames from `/proc/kallsyms`, and leaves out those that are not the sample's own.

use std::sync::Arc;

use blazesym::{
    MaybeDefault,
    symbolize::{
        Input, Symbolizer,
        source::{self, Source},
    },
};
use foldhash::HashMap;

use crate::model::{Activity, Frame, Origin};

/// The list gives no sizes, and code that it lacks would take the name of what lies before it.
const LARGEST_FUNCTION: usize = 1 << 17;
const MAX_CACHED: usize = 200_000;
/// The ways into a probe.
const PROBES: [&str; 8] = [
    "trace_syscall_e",
    "__traceiter_",
    "__bpf_trace_",
    "bpf_trace_run",
    "__perf_sw_event",
    "___perf_sw_event",
    "kprobe_ftrace_handler",
    "kprobe_int3_handler",
];
const SOFTIRQ_LOOPS: [&str; 3] = ["handle_softirqs", "__do_softirq", "__softirqentry_text_start"];

/// What the kernel does after a syscall has ended. Anything else there is the price of a crossing.
const WORK_ON_RETURN: [&str; 5] = [
    "task_work_run",
    "arch_do_signal_or_restart",
    "mem_cgroup_handle_over_high",
    "__mem_cgroup_handle_over_high",
    "schedule",
];

pub fn is_work_on_return(frames: &[Frame]) -> bool {
    frames.iter().any(|frame| WORK_ON_RETURN.contains(&&*frame.name))
}

/// The function that serves each softirq, and its name in `/proc/softirqs`.
const SOFTIRQ_HANDLERS: [(&str, &str); 11] = [
    ("tasklet_hi_action", "HI"),
    ("run_timer_softirq", "TIMER"),
    ("net_tx_action", "NET_TX"),
    ("net_rx_action", "NET_RX"),
    ("blk_done_softirq", "BLOCK"),
    ("irq_poll_softirq", "IRQ_POLL"),
    ("tasklet_action", "TASKLET"),
    ("run_rebalance_domains", "SCHED"),
    ("sched_balance_softirq", "SCHED"),
    ("hrtimer_run_softirq", "HRTIMER"),
    ("rcu_core", "RCU"),
];

/// The line of a tick that no ledger has placed, and the label of its softirq if it is in one.
pub fn place(frames: &[Frame]) -> (Activity, Option<String>) {
    let has = |part: &str| frames.iter().any(|frame| frame.name.contains(part));
    if SOFTIRQ_LOOPS.into_iter().any(has) {
        let handler = SOFTIRQ_HANDLERS.iter().find(|(function, _)| has(function));
        (
            Activity::Irq,
            Some(handler.map_or("[softirq]".to_owned(), |(_, name)| format!("[softirq {name}]"))),
        )
    } else if has("exc_page_fault") {
        (Activity::Fault, None)
    } else if has("_syscall_") || has("entry_SYS") {
        (Activity::Syscall, None)
    } else {
        (Activity::KernelOther, None)
    }
}

pub struct Kernel {
    symbolizer: Symbolizer,
    source: Source<'static>,
    names: HashMap<u64, Option<Arc<str>>>,
}

impl Kernel {
    pub fn new() -> Self {
        let kernel =
            source::Kernel { vmlinux: MaybeDefault::None, debug_syms: false, ..<_>::default() };
        Self {
            symbolizer: Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_code_info(false)
                .build(),
            source: Source::Kernel(kernel),
            names: HashMap::default(),
        }
    }

    /// Whether there were frames, and none had a name.
    pub fn is_hidden(&self) -> bool {
        !self.names.is_empty() && self.names.values().all(Option::is_none)
    }

    fn lookup(&mut self, address: u64) -> Option<Arc<str>> {
        if self.names.len() > MAX_CACHED {
            self.names.clear();
        }
        // A list that could not be used would be read again for each address.
        let is_hopeless =
            !self.names.contains_key(&address) && self.names.len() > 4 && self.is_hidden();
        let find = || {
            let found = self.symbolizer.symbolize_single(&self.source, Input::AbsAddr(address));
            let symbol =
                found.ok()?.into_sym().filter(|symbol| symbol.offset < LARGEST_FUNCTION)?;
            Some(Arc::from(&*symbol.name))
        };
        if is_hopeless { None } else { self.names.entry(address).or_insert_with(find).clone() }
    }

    /// Appends the frames, the outermost first. In a wait, every address is a return address.
    pub fn name(&mut self, addresses: &[u64], is_wait: bool, frames: &mut Vec<Frame>) {
        for (depth, address) in addresses.iter().enumerate().rev() {
            let frame = match self.lookup(address.wrapping_sub((is_wait || depth != 0).into())) {
                Some(name) if PROBES.iter().any(|probe| name.starts_with(probe)) => {
                    return frames.push(Frame::label("[probes]"));
                }
                // A syscall with no arguments has one address, and a name for each ABI.
                Some(name)
                    if name.starts_with("__ia32_sys_")
                        && frames.iter().any(|frame| *frame.name == *"do_syscall_64") =>
                {
                    Frame::new(&name.replacen("ia32", "x64", 1), Origin::Kernel)
                }
                Some(name) => Frame { name, origin: Origin::Kernel },
                None => Frame::new("[kernel]", Origin::Kernel),
            };
            if frames.last() != Some(&frame) || *frame.name != *"[kernel]" {
                frames.push(frame);
            }
        }
    }

    /// The same, without the code that was interrupted.
    pub fn name_interrupt(&mut self, interrupt: &str, addresses: &[u64], frames: &mut Vec<Frame>) {
        let mut all = Vec::new();
        self.name(addresses, false, &mut all);
        let start = all.iter().rposition(|frame| SOFTIRQ_LOOPS.contains(&&*frame.name));
        frames.push(Frame::new(interrupt, Origin::Interrupt));
        frames.extend(all.drain(start.map_or(all.len(), |start| start + 1)..).map(|frame| {
            match frame.origin {
                Origin::Kernel => Frame { origin: Origin::Interrupt, ..frame },
                _ => frame,
            }
        }));
    }
}
