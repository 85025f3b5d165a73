//! Divides some threads' time on a CPU.
//!
//! Each of the timer's samples stands for its own period. The timer cannot see kernel entry or hardirqs, whose time it
//! gives to the code that runs next. So those two are scaled up from the windows, and taken from that code.

use foldhash::HashSet;

use super::{Frames, Share, Threads, Weights, total};
use crate::{
    arch::kernel_symbols::is_entry_code,
    model::{Activity, Origin},
};

pub(super) fn divide(threads: &mut Threads, frames: &Frames) -> Vec<Share> {
    let is_hardirq =
        |node| frames.of(node).last().is_some_and(|it| it.name.starts_with("[hardirq"));
    let (hardirqs, softirqs): (Weights, Weights) =
        threads.take(Activity::Irq).into_iter().partition(|&(node, _)| is_hardirq(node));
    let (in_entry_code, syscalls): (Weights, Weights) =
        (threads.take(Activity::Syscall).into_iter())
            .partition(|&(node, _)| frames.named(node, Origin::Kernel).all(is_entry_code));
    let entries = threads.take(Activity::Entry);

    // The timer's samples of kernel entry land in the entry code, or in the function that made the syscall.
    let caller = |node| frames.named(node, Origin::User).next();
    let in_kernel = entries.keys().chain(syscalls.keys()).chain(in_entry_code.keys());
    let callers: HashSet<_> = in_kernel.filter_map(|&node| caller(node)).collect();
    let (in_callers, user): (Weights, Weights) = (threads.take(Activity::User).into_iter())
        .partition(|&(node, _)| caller(node).is_some_and(|name| callers.contains(name)));

    let factor = threads.running_ns as f64 / threads.traced.cpu_ns().max(1) as f64;
    let [entry_ns, hardirq_ns] =
        [threads.traced[Activity::Entry], total(&hardirqs).min(threads.traced[Activity::Irq])]
            .map(|ns| (ns as f64 * factor) as u64);
    // The windows overstate a load that has eased since, whereas the timer follows it.
    let faults = threads.take(Activity::Fault);
    let seen_ns =
        [&in_entry_code, &in_callers, &faults].map(total).into_iter().fold(0, u64::saturating_add);
    let entry_ns = entry_ns.min(seen_ns);
    let mut owed_ns = entry_ns;
    let mut less_entry = |activity, stacks| {
        let ns = total(&stacks);
        let taken_ns = ns.min(owed_ns);
        owed_ns -= taken_ns;
        Share::new(activity, ns - taken_ns, stacks)
    };
    let mut shares = vec![
        less_entry(Activity::Syscall, in_entry_code),
        less_entry(Activity::User, in_callers),
        less_entry(Activity::User, user),
    ];
    let whole = |activity, stacks| Share::new(activity, total(&stacks), stacks);
    shares.extend([whole(Activity::Syscall, syscalls), whole(Activity::Irq, softirqs)]);
    shares.push(whole(Activity::Fault, faults));
    shares.push(whole(Activity::KernelOther, threads.take(Activity::KernelOther)));
    shares.push(Share::new(Activity::Entry, entry_ns, entries));

    let kept = 1.0 - (hardirq_ns as f64 / threads.running_ns.max(1) as f64).min(1.0);
    shares.iter_mut().for_each(|share| share.ns = (share.ns as f64 * kept) as u64);
    shares.push(Share::new(Activity::Irq, hardirq_ns, hardirqs));
    shares
}
