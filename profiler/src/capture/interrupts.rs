//! The collectors of softirqs and hardirqs.

use std::fs;

use profiler_common::{layout::Field, subject::irq};

use super::{
    Label,
    collector::{
        Collector, Hook,
        Point::{Raw, Typed},
    },
};
use crate::model::{collector, families, name_from_bytes};

/// By vector, as in `/proc/softirqs`.
const SOFTIRQ_NAMES: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

pub const SOFTIRQS: Collector = Collector {
    name: collector::SOFTIRQS,
    is_refinement: false,
    checks: &[],
    hooks: &[&[
        Hook::new("softirq_ended", Typed("softirq_exit", &[""])),
        Hook::new("softirq_began", Typed("softirq_entry", &[""])),
    ]],
    fields: &[],
    enable: |_| {},
};

macro_rules! vector_hooks {
    ($($name:literal),*) => {
        &[$(
            Hook::optional("vector_ended", Raw(concat!($name, "_exit"))),
            Hook::optional("vector_began", Raw(concat!($name, "_entry"))),
        )*]
    };
}

pub const HARDIRQS: Collector = Collector {
    name: collector::HARDIRQS,
    is_refinement: false,
    checks: &[],
    hooks: &[
        &[
            Hook::new("handler_ended", Typed("irq_handler_exit", &["", "irqaction"])),
            Hook::new("handler_began", Typed("irq_handler_entry", &[""])),
        ],
        vector_hooks!(
            "local_timer",
            "reschedule",
            "call_function",
            "call_function_single",
            "irq_work",
            "x86_platform_ipi",
            "thermal_apic"
        ),
    ],
    fields: &[Field::IrqNextHandler],
    enable: |_| {},
};

pub(super) fn softirq_label(subject: u64) -> Label {
    let vector = (subject & irq::NUMBER_MASK) as usize;
    let label = match SOFTIRQ_NAMES.get(vector) {
        Some(&name) => Label::new(&families::SOFTIRQS, name),
        None => Label::new(&families::SOFTIRQS, format!("softirq_{vector}")),
    };
    label.with_part(if subject & irq::IN_KSOFTIRQD == 0 { "inline" } else { "ksoftirqd" })
}

/// A device's is its IRQ and its handlers' names, as in `/proc/interrupts`.
pub(super) fn hardirq_label(subject: u64) -> Label {
    let number = subject & irq::NUMBER_MASK;
    let name = match (subject & irq::SYSTEM_VECTOR != 0, number) {
        (true, 0xec) => "local timer".to_owned(),
        (true, 0xfd) => "reschedule IPI".to_owned(),
        (true, 0xfb | 0xfc) => "function call IPI".to_owned(),
        (true, 0xf6) => "IRQ work".to_owned(),
        (true, 0xf7) => "platform IPI".to_owned(),
        (true, 0xfa) => "thermal".to_owned(),
        (true, _) => format!("vector {number:#x}"),
        (false, _) => {
            let handlers =
                fs::read(format!("/sys/kernel/irq/{number}/actions")).unwrap_or_default();
            format!("{number}: {}", name_from_bytes(handlers.trim_ascii()))
        }
    };
    Label::new(&families::HARDIRQS, name)
}
