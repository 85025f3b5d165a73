//! Times softirqs and hardirqs on every CPU. These probes touch no thread's state.
//!
//! Hooks: `softirq_entry` and `_exit`, `irq_handler_entry` and `_exit`, and the pairs for the
//! processor's own vectors. Yields: rows of [`Kind::Softirq`] and [`Kind::Hardirq`], and each
//! CPU's running total, which the ledgers subtract.

use aya_ebpf::{
    btf_maps::Array,
    helpers::bpf_get_smp_processor_id,
    macros::{btf_map, btf_tracepoint, raw_tracepoint},
    programs::{BtfTracePointContext, RawTracePointContext},
};
use profiler_common::{
    cpu::{Cpu, Interrupt},
    layout::Field,
    subject::irq,
    table::{Kind, Loss, Outcome, Tag},
};

use crate::{
    atomic,
    control::{self, SharedArray, entry, now_ns},
    kernel::{Object, Task},
    meter::metered,
    stacks,
    table::{self, Sample},
};

/// Not a per-CPU map, because the census reads the totals of other CPUs.
#[btf_map]
static CPUS: SharedArray<Cpu> = Array::new();

#[inline(always)]
pub fn current_cpu() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_smp_processor_id() }
}

/// All of a CPU's interrupt time since the capture's start.
#[inline(always)]
pub fn total_ns(cpu: u32) -> u64 {
    entry(&CPUS, cpu)
        .map_or(0, |cpu| atomic::load(&cpu.hard.total_ns) + atomic::load(&cpu.soft.total_ns))
}

/// Whether this CPU is in a hardirq, and the softirq that it is in.
#[inline(always)]
pub fn in_progress() -> (bool, Option<u64>) {
    entry(&CPUS, current_cpu()).map_or((false, None), |cpu| {
        (cpu.hard.since_ns != 0, (cpu.soft.since_ns != 0).then_some(cpu.soft.subject))
    })
}

#[inline(always)]
fn begin(interrupt: &mut Interrupt, subject: u64) {
    if interrupt.since_ns != 0 {
        control::lose_if_open(Loss::Unpaired);
    }
    interrupt.subject = subject;
    interrupt.since_ns = now_ns();
}

/// Interrupts are too short to matter at the capture's edges, so those across one are left out.
#[inline(always)]
fn end(interrupt: &mut Interrupt, kind: Kind, nested_ns: u64) -> Option<()> {
    let (now_ns, since_ns) = (now_ns(), core::mem::take(&mut interrupt.since_ns));
    let control = control::get()?;
    if since_ns >= atomic::load(&control.start_ns) && now_ns <= atomic::load(&control.end_ns) {
        let elapsed_ns = (now_ns - since_ns).saturating_sub(nested_ns);
        interrupt.total_ns += elapsed_ns;
        let sample =
            Sample::new(Tag::new(kind, Outcome::Finished, 0), interrupt.subject, elapsed_ns);
        table::record(control, &mut interrupt.owner, sample);
        if kind == Kind::Hardirq {
            stacks::hardirq_ended(interrupt.subject | irq::HARD, elapsed_ns, now_ns);
        }
    } else if since_ns == 0 {
        control::lose_if_open(Loss::Unpaired);
    }
    None
}

#[btf_tracepoint(function = "softirq_entry")]
fn softirq_began(context: BtfTracePointContext) -> Option<()> {
    metered!(Interrupt, begin_softirq(&context))
}

#[inline(always)]
fn begin_softirq(context: &BtfTracePointContext) -> Option<()> {
    let (cpu, task) = (entry(&CPUS, current_cpu())?, Task::current());
    let is_threaded = task.is_kernel_thread() && task.name()[0] == u64::from_ne_bytes(*b"ksoftirq");
    cpu.soft.mark = atomic::load(&cpu.hard.total_ns);
    begin(
        &mut cpu.soft,
        u64::from(context.arg::<u32>(0)) | (u64::from(is_threaded) * irq::IN_KSOFTIRQD),
    );
    None
}

#[btf_tracepoint(function = "softirq_exit")]
fn softirq_ended(_: BtfTracePointContext) -> Option<()> {
    metered!(Interrupt, end_softirq())
}

#[inline(always)]
fn end_softirq() -> Option<()> {
    let cpu = entry(&CPUS, current_cpu())?;
    let nested_ns = atomic::load(&cpu.hard.total_ns) - cpu.soft.mark;
    end(&mut cpu.soft, Kind::Softirq, nested_ns)
}

/// Every handler of a shared line runs for each interrupt, and together they count once.
#[btf_tracepoint(function = "irq_handler_entry")]
fn handler_began(context: BtfTracePointContext) -> Option<()> {
    metered!(Interrupt, begin_handler(&context))
}

#[inline(always)]
fn begin_handler(context: &BtfTracePointContext) -> Option<()> {
    let (hard, number) = (&mut entry(&CPUS, current_cpu())?.hard, context.arg::<u32>(0).into());
    if core::mem::take(&mut hard.mark) == 0 || hard.subject != number {
        begin(hard, number);
    }
    None
}

#[btf_tracepoint(function = "irq_handler_exit")]
fn handler_ended(context: BtfTracePointContext) -> Option<()> {
    metered!(Interrupt, end_handler(&context))
}

#[inline(always)]
fn end_handler(context: &BtfTracePointContext) -> Option<()> {
    let hard = &mut entry(&CPUS, current_cpu())?.hard;
    if Object::argument(context, 1)?.follow(Field::IrqNextHandler).is_some() {
        hard.mark = 1;
        return None;
    }
    end(hard, Kind::Hardirq, 0)
}

/// A raw tracepoint's program can serve many tracepoints.
#[raw_tracepoint]
fn vector_began(context: RawTracePointContext) -> Option<()> {
    metered!(Interrupt, begin_vector(&context))
}

#[inline(always)]
fn begin_vector(context: &RawTracePointContext) -> Option<()> {
    begin(
        &mut entry(&CPUS, current_cpu())?.hard,
        u64::from(context.arg::<u32>(0)) | irq::SYSTEM_VECTOR,
    );
    None
}

#[raw_tracepoint]
fn vector_ended(_: RawTracePointContext) -> Option<()> {
    metered!(Interrupt, end_vector())
}

#[inline(always)]
fn end_vector() -> Option<()> {
    end(&mut entry(&CPUS, current_cpu())?.hard, Kind::Hardirq, 0)
}
