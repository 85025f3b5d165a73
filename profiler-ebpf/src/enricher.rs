//! The points at which the core probes call application-specific code.
//!
//! An *enricher* reads what a traced application says about itself, and adds that to thread identities,
//! report rows and stack samples. The core calls only these names. Each of them does nothing unless the
//! loader has switched the enricher on.

pub use crate::postgres::{
    add_to_snapshot, finish_sample_identity, identify_process, identify_without_state, is_on,
    on_fork, on_last_switch, on_rare_syscall_exit, on_rename, on_syscall_exit, on_window_start,
    read_status_for_stack, read_work_text, refresh_process,
};
