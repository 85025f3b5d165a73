//! A process whose `mmap_lock` is held until its parent ends, so that every read of its memory hangs.
//!
//! The process maps a file of a FUSE file system that the parent serves, and one thread touches it. The
//! kernel drops the lock for its first attempt to read the page, which the parent fails. It holds the lock for
//! the second, which the parent never answers. Another thread then queues for the lock as a writer, which keeps
//! all further readers out. A second process reads the file itself, and gets no answer either.

use std::{
    ffi::CString,
    fs::File,
    io::{self, Read, Write},
    mem,
    os::{fd::AsRawFd, unix::fs::FileExt},
    ptr::{null, null_mut},
    thread,
};

use crate::{
    holders::{announce, contend, spawn},
    sys,
};

// The FUSE operations that are needed to open, map and read a file.
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const INIT: u32 = 26;
/// Without this flag, opening the file waits for the pages that are being read.
const KEEP_CACHE: u32 = 2;

/// Mounts the file system on `file` in the current folder. The caller supplies a private mount namespace.
pub fn run() {
    let mut device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
    File::create("file").unwrap();
    let options = format!("fd={},rootmode=100644,user_id=0,group_id=0", device.as_raw_fd());
    let options = CString::new(options).unwrap();
    // SAFETY: every pointer is null or to a string that ends in a zero byte.
    let result = unsafe {
        libc::mount(null(), c"file".as_ptr(), c"fuse".as_ptr(), 0, options.as_ptr().cast())
    };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
    println!("ready");

    let (mut is_reading, mut has_read) = io::pipe().unwrap();
    spawn(|| {
        sys::raw(libc::SYS_close, [device.as_raw_fd() as usize, 0, 0]);
        contend("hung-mutex");
        let file = File::open("file").unwrap();
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        let map = || unsafe {
            libc::mmap(null_mut(), 4096, libc::PROT_READ, libc::MAP_PRIVATE, file.as_raw_fd(), 0)
        };
        let page = map() as usize;
        announce("hung-writer");
        // The test says when every thread is in place.
        sys::wait_for_input();
        // SAFETY: the page is mapped for reading, and is never unmapped.
        thread::spawn(move || unsafe { (page as *const u8).read_volatile() });
        is_reading.read_exact(&mut [0]).unwrap();
        map();
    });

    spawn(|| {
        sys::raw(libc::SYS_close, [device.as_raw_fd() as usize, 0, 0]);
        announce("hung-reader");
        let _ = File::open("file").unwrap().read_at(&mut [0], 1 << 19);
    });

    let (mut request, mut has_failed) = (vec![0; 1 << 17], false);
    while device.read(&mut request).is_ok() {
        let mut body = [0_u32; 26];
        let (error, words) = match u32::from_ne_bytes(request[4..8].try_into().unwrap()) {
            INIT => {
                (body[0], body[1]) = (7, 31);
                (0, 16)
            }
            GETATTR => {
                // The inode, the size, the mode and the number of links.
                (body[4], body[6], body[19], body[20]) = (1, 1 << 20, libc::S_IFREG | 0o644, 1);
                (0, 26)
            }
            OPEN => {
                body[2] = KEEP_CACHE;
                (0, 4)
            }
            // Only the read of the mapping is at the file's start.
            READ if request[48..56] != [0; 8] => continue,
            READ if !mem::replace(&mut has_failed, true) => (-libc::EIO, 0),
            READ => {
                has_read.write_all(&[0]).unwrap();
                continue;
            }
            _ => (-libc::ENOSYS, 0),
        };
        let header = [16 + 4 * words as i32, error].map(i32::to_ne_bytes).concat();
        let body: Vec<_> = body[..words].iter().flat_map(|word| word.to_ne_bytes()).collect();
        // The kernel refuses a reply to a request that takes none, such as an interruption.
        let _ = device.write(&[&header, &request[8..16], &body].concat());
    }
}
