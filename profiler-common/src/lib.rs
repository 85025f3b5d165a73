//! What the probes and the program that loads them must agree on.
//!
//! This crate is internal: its items are public only so that both sides can reach them, and they
//! change with the probes. Logic that needs no kernel lives here so that it is tested on the host.
#![no_std]

pub mod buckets;
pub mod config;
pub mod cpu;
pub mod futex;
pub mod layout;
pub mod ledger;
pub mod meter;
pub mod postgres;
pub mod stack;
pub mod subject;
pub mod syscall;
pub mod table;
pub mod thread;
