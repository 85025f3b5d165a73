//! The data layouts and arithmetic that the probes and their loader must agree on.
//!
//! This crate is internal: its items are public only so that both sides can reach them, and they
//! change with the probes. Logic that needs no kernel lives here so that it is tested on the host.
#![no_std]

pub mod arch;
pub mod buckets;
pub mod config;
pub mod control;
pub mod cpu;
pub mod disk;
pub mod enricher;
pub mod futex;
pub mod layout;
pub mod ledger;
pub mod locks;
pub mod meter;
pub mod postgres;
pub mod sampler;
pub mod scan;
pub mod stack;
pub mod subject;
pub mod syscall;
pub mod table;
pub mod tag;
pub mod tcp;
pub mod thread;
pub mod wide;
