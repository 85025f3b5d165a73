//! Tells from a thread's kernel stack which kind of kernel lock it waits for, or which kind of page.
//!
//! The kernel leaves the scheduler's functions out of a stack, and counts most functions that take locks among
//! them. A lock is therefore known by the function that asked for it, which is then the innermost frame.

use crate::model::samples::Text;

/// The prefixes of the functions that only put a thread to sleep, and yet can be in a stack.
const SLEEPS: &str = "schedule io_schedule context_switch bit_wait wait_on_bit out_of_line_wait_on_bit \
    folio_wait_bit wait_on_page_bit percpu_down_ percpu_rwsem_ rwsem_ down_read down_write mutex_lock rt_mutex_";
/// The functions in which a page fault waits for a page that compaction or NUMA balancing is moving.
const MIGRATION: &str =
    "migration_entry_wait_on_locked migration_entry_wait softleaf_entry_wait_on_locked";

/// Each kind of lock, with the functions that sleep only, or nearly only, for it. `dup_mmap` is not one, because it
/// also locks the mappings of each file, and neither is `m_start`, because several functions have that name.
const LOCKS: [(&str, &str); 11] = [
    (
        "mmap_lock",
        "mmap_read_lock mmap_write_lock mmap_read_lock_killable mmap_write_lock_killable vm_mmap_pgoff \
         vm_munmap do_mprotect_pkey do_madvise madvise_lock do_user_addr_fault lock_mm_and_find_vma \
         get_mmap_lock_carefully access_remote_vm process_vm_rw_core process_vm_rw_single_vec exit_mm \
         do_mlock mm_populate sys_brk sys_mremap sys_mincore sys_msync do_mremap",
    ),
    (
        "a file's mappings",
        "unlink_file_vma unlink_file_vma_batch_process unlink_file_vma_batch_add unlink_file_vma_batch_final vma_link_file",
    ),
    ("a page that is being moved", MIGRATION),
    ("a mapping's lock", "vma_start_write vma_enter_locked vma_start_exclude_readers"),
    (
        "an inode's lock",
        "inode_lock inode_lock_shared inode_lock_nested ext4_buffered_write_iter ext4_llseek xfs_ilock \
         btrfs_inode_lock generic_file_write_iter shmem_file_write_iter do_truncate chmod_common \
         chown_common vfs_unlink ext4_file_write_iter ext4_file_read_iter ext4_fallocate shmem_fallocate",
    ),
    (
        "a directory's lock",
        "lookup_slow open_last_lookups path_openat filename_create do_unlinkat iterate_dir lock_rename \
         start_dirop walk_component do_rmdir do_renameat2 lock_two_directories",
    ),
    ("a file's position", "fdget_pos"),
    (
        "a page's lock",
        "folio_lock folio_lock_killable folio_lock_or_retry filemap_get_folio lock_page lock_page_killable",
    ),
    ("a buffer's lock", "lock_buffer xfs_buf_lock"),
    (
        "the journal",
        "wait_transaction_locked add_transaction_credits start_this_handle jbd2_log_wait_for_space \
         jbd2_journal_lock_updates do_get_write_access xlog_grant_head_wait wait_current_trans",
    ),
    (
        "a frozen file system",
        "sb_start_write mnt_want_write mnt_want_write_file vfs_write vfs_writev vfs_fallocate",
    ),
];

/// A function's name without the underscores before it, and without what the compiler or the ABI added.
fn plain(frame: &str) -> &str {
    let name = frame.split(['.', ' ']).next().unwrap_or(frame);
    name.find("_sys_").map_or(name, |at| &name[at..]).trim_start_matches('_')
}

/// The kind of lock that a thread in an uninterruptible sleep waits for, given its frames from the outermost on.
pub fn kind(stack: &[Text]) -> Option<&'static str> {
    let is_sleep = |name: &&str| SLEEPS.split(' ').any(|prefix| name.starts_with(prefix));
    let caller = stack.iter().rev().map(|frame| plain(frame)).find(|name| !is_sleep(name))?;
    LOCKS.iter().find(|(_, callers)| callers.split(' ').any(|it| it == caller)).map(|lock| lock.0)
}

/// What a thread in a major page fault is reading. The kernel does not record the faulting address.
pub fn faulted_file(stack: &[Text]) -> Option<&'static str> {
    // A page that is being moved has an entry like that of one in swap.
    if stack.iter().any(|frame| MIGRATION.split(' ').any(|it| it == plain(frame))) {
        return None;
    }
    stack.iter().find_map(|frame| match plain(frame) {
        "do_swap_page" | "shmem_swapin_folio" => Some("[swap]"),
        "filemap_fault" => Some("[mapped file]"),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_known_by_the_innermost_function_that_is_not_the_locks_own() {
        for (stack, expected) in [
            ("ksys_mmap_pgoff;vm_mmap_pgoff", Some("mmap_lock")),
            ("do_syscall_64;__do_sys_brk", Some("mmap_lock")),
            ("vfs_write;ext4_buffered_write_iter.isra.0", Some("an inode's lock")),
            (
                "ext4_da_write_begin;__filemap_get_folio;folio_wait_bit_common",
                Some("a page's lock"),
            ),
            ("do_swap_page;migration_entry_wait_on_locked", Some("a page that is being moved")),
            ("ksys_write;vfs_write;percpu_rwsem_wait", Some("a frozen file system")),
            ("copy_process;dup_mmap", None),
            ("vm_mmap_pgoff;do_mmap;shrink_node", None),
            ("filemap_read;folio_wait_bit_common", None),
        ] {
            let frames: Vec<_> = stack.split(';').map(Text::from).collect();
            assert_eq!((kind(&frames), faulted_file(&frames)), (expected, None), "{stack}");
        }
    }
}
