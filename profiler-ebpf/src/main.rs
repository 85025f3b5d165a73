//! The profiler's eBPF programs, which the project calls probes.
//!
//! The modules form layers, and each imports only from the layers before it:
//!
//! 1. Access to the kernel and the loader: `atomic`, `global`, `config`, `kernel`, `iterator`, `arch`, `user_memory`.
//! 2. Shared state: `control`, `threads`, `cpus`, `meter`, `targets`, `members`, `lines`, `table`, `wide`,
//!    `pending`, `kernel_stacks`, `ring`.
//! 3. Services that several collectors call: `enricher`, `sleeps`, `stacks`, `mappings`, `ledger`, `sockets`.
//! 4. One module per collector, such as `syscalls` or `faults`, and the `lifecycle` and `scan` programs.
//!
//! A new collector is one more module in the last layer. It declares a stream (a kind of timed operation)
//! with `config::stream!`, and records operations through `table`, or has a sleep timed through `sleeps`.
//! Operations that do not end in their own thread, or whose probes must take no lock, go through `pending` and `wide`.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch, core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has atomic operations only as intrinsics")]

mod arch;
mod atomic;
mod config;
mod control;
mod cpus;
mod dirty_throttling;
mod disk;
mod enricher;
mod faults;
mod functions;
mod futex;
mod global;
mod interrupts;
mod iterator;
mod kernel;
mod kernel_stacks;
mod ledger;
mod lifecycle;
mod lines;
mod locks;
mod mappings;
mod members;
mod meter;
mod packet_drops;
mod pending;
mod postgres;
mod ring;
mod sampler;
mod scan;
mod scheduler;
mod shootdowns;
mod sleeps;
mod sockets;
mod stacks;
mod stalls;
mod sync_waits;
mod syscalls;
mod table;
mod targets;
mod tcp;
mod threads;
mod user_memory;
mod wide;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// No probe may panic: the verifier refuses any program that can reach this endless loop.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
