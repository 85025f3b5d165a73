//! The profiler's side of the memory shared with the probes, which [`profiler_common::control`] describes.

use std::{
    mem::offset_of,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use anyhow::Result;
use aya::maps::MapData;
use profiler_common::control::{Control, Loss, Lost};

use super::shared::Words;

/// The probes' control block, mapped into this process. Clones refer to the same memory.
#[derive(Clone)]
pub struct ControlBlock(Words);

impl ControlBlock {
    pub fn new(map: &MapData) -> Result<Self> {
        let this = Self(Words::map(map, size_of::<Control>())?);
        this.epoch().store(1, SeqCst);
        this.clear_span();
        Ok(this)
    }

    fn store(&self, offset: usize, value: u64) {
        self.0.at(offset, 0).store(value, SeqCst);
    }

    pub fn set_start(&self, start_ns: u64) {
        self.store(offset_of!(Control, start_ns), start_ns);
        self.store(offset_of!(Control, open_since_ns), start_ns);
    }

    pub fn set_end(&self, end_ns: u64) {
        self.store(offset_of!(Control, open_since_ns), u64::MAX);
        self.store(offset_of!(Control, end_ns), end_ns);
    }

    /// Resets the start and end times between which the probes count events, so that the same loaded
    /// probes can be used for another capture.
    pub fn clear_span(&self) {
        self.set_start(u64::MAX);
        self.set_end(u64::MAX);
    }

    /// Tells the next scan of all tasks what to do, with a value from [`profiler_common::scan::mode`].
    pub fn set_scan_mode(&self, mode: u64) {
        self.store(offset_of!(Control, scan_mode), mode);
    }

    pub fn set_attached(&self, is_attached: bool) {
        self.store(offset_of!(Control, is_attached), is_attached.into());
    }

    pub fn set_tick(&self, tick_ns: u32) {
        self.store(offset_of!(Control, tick_ns), tick_ns.into());
    }

    /// Tells the probes how much of what they add to a syscall lies outside their clock readings.
    pub fn set_unseen_probe_time(&self, ns: u64) {
        self.store(offset_of!(Control, unseen_probe_ns), ns);
    }

    /// Returns the number of events that the probes have lost for one reason since the last call.
    pub fn take_loss(&self, loss: Loss) -> u64 {
        let start = offset_of!(Control, lost) + loss as usize * size_of::<Lost>();
        let count = self.0.at(start + offset_of!(Lost, count), 0).swap(0, SeqCst);
        if count != 0 {
            let tid = self.0.at(start + offset_of!(Lost, first_tid), 0).load(SeqCst);
            log::debug!("the probes lost events ({loss:?}), starting in thread {tid}");
        }
        count
    }

    pub fn epoch(&self) -> &AtomicU64 {
        self.0.at(offset_of!(Control, epoch), 0)
    }

    pub fn cells_used(&self, half: usize) -> &AtomicU64 {
        self.0.at(offset_of!(Control, cells_used), half)
    }

    pub fn identities_used(&self, half: usize) -> &AtomicU64 {
        self.0.at(offset_of!(Control, identities_used), half)
    }

    pub fn wide_cells_used(&self, half: usize) -> &AtomicU64 {
        self.0.at(offset_of!(Control, wide_cells_used), half)
    }

    /// The kernel address whose name the task scan is to yield, or zero.
    pub fn unnamed(&self) -> &AtomicU64 {
        self.0.at(offset_of!(Control, unnamed), 0)
    }

    /// Tells the next pass over the sockets what to do, with a value from [`profiler_common::tcp::pass`], and
    /// how long ago the previous pass was.
    pub fn set_socket_pass(&self, purpose: u64, step_ns: u64) {
        self.store(offset_of!(Control, socket_pass), purpose);
        self.store(offset_of!(Control, socket_step_ns), step_ns);
    }

    pub fn set_socket_search(&self, number: u64) {
        self.store(offset_of!(Control, socket_search), number);
    }

    pub fn set_socket_page(&self, page: u64) {
        self.store(offset_of!(Control, socket_page), page);
    }

    /// The sampling period of on-CPU or of off-CPU stacks.
    pub fn stack_period_ns(&self, class: usize) -> &AtomicU64 {
        self.0.at(offset_of!(Control, stack_periods_ns), class)
    }

    pub fn ring_pressure(&self) -> &AtomicU64 {
        self.0.at(offset_of!(Control, ring_pressure), 0)
    }
}
