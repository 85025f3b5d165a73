//! The probes: one module per collector, over one per-thread state and one table.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has atomic operations only as intrinsics")]

mod atomic;
mod census;
mod config;
mod control;
mod faults;
mod futex;
mod global;
mod interrupts;
mod kernel;
mod ledger;
mod mappings;
mod meter;
mod postgres;
mod scheduler;
mod stacks;
mod stalls;
mod syscalls;
mod table;
mod targets;
mod threads;
mod user_memory;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses a program that can reach this.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
