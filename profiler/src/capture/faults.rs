//! The collectors of page faults.

use aya::programs::perf_event::SoftwareEvent;
use profiler_common::{layout::Field, subject::fault};

use super::{
    Label,
    collector::{
        Collector, Hook,
        Point::{Function, Software},
    },
};
use crate::model::{collector, families};

pub const COLLECTOR: Collector = Collector {
    name: collector::FAULTS,
    is_refinement: false,
    checks: &[],
    hooks: &[&[
        Hook::new("minor_fault_ended", Software(SoftwareEvent::PageFaultsMin)),
        Hook::new("major_fault_ended", Software(SoftwareEvent::PageFaultsMaj)),
        Hook::new("fault_began", Software(SoftwareEvent::PageFaults)),
    ]],
    fields: &[Field::TaskState],
    enable: |config| config.faults = 1,
};

pub const KINDS: Collector = Collector {
    name: collector::FAULT_KINDS,
    is_refinement: true,
    checks: &[],
    hooks: &[&[
        // Clearing shows that a huge page was had; the attempt to get one can fall back.
        Hook::optional("fault_is_huge", Function(&["clear_huge_page", "folio_zero_user"])),
        Hook::optional("fault_is_huge", Function(&["hugetlb_fault"])),
        Hook::new("fault_is_copy", Function(&["do_wp_page"])),
        Hook::optional("fault_is_copy", Function(&["do_huge_pmd_wp_page"])),
        Hook::new("fault_is_file", Function(&["filemap_fault"])),
        Hook::new("fault_is_file", Function(&["filemap_map_pages"])),
        Hook::optional("fault_is_file", Function(&["shmem_fault"])),
        Hook::new("fault_is_swap", Function(&["do_swap_page"])),
    ]],
    fields: &[],
    enable: |_| {},
};

pub(super) fn label(subject: u64, has_kinds: bool) -> Label {
    let subject = subject as u32;
    let label =
        Label::new(&families::FAULTS, if subject & fault::MAJOR == 0 { "minor" } else { "major" });
    let kind = match subject & !fault::MAJOR {
        fault::HUGE_PAGE => "huge page",
        fault::COPY_ON_WRITE => "copy-on-write",
        fault::FILE => "file",
        fault::SWAP => "swap",
        _ => "plain",
    };
    if has_kinds { label.with_part(kind) } else { label }
}
