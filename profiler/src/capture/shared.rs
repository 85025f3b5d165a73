//! Maps the probes' arrays into this process, so that reading them takes no syscall per element.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use aya::maps::{MapData, MapError};
use aya_obj::generated::{BPF_F_MMAPABLE, bpf_map_type::BPF_MAP_TYPE_ARRAY};
use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};

/// Creates an array that can be mapped, with one element of the given size.
pub fn create(name: &str, bytes: usize) -> Result<MapData, MapError> {
    let (kind, key_bytes) = (BPF_MAP_TYPE_ARRAY as u32, size_of::<u32>() as u32);
    let definition =
        aya_obj::Map::new_from_params(kind, key_bytes, bytes as u32, 1, BPF_F_MMAPABLE);
    MapData::create(definition, name, None)
}

/// A mapped array of words that the probes may be using at the same time, so every access is atomic.
#[derive(Clone)]
pub struct Words(Arc<MmapRaw>);

impl Words {
    pub fn map(array: &MapData, bytes: usize) -> io::Result<Self> {
        MmapOptions::new()
            .len(bytes)
            .map_raw(array.fd().as_fd().as_raw_fd())
            .map(Arc::new)
            .map(Self)
    }

    /// Element `index` of the array of words that starts at byte `offset`.
    pub fn at(&self, offset: usize, index: usize) -> &AtomicU64 {
        &self.all()[offset / 8 + index]
    }

    /// Sets every word to zero, without writing to the memory that is zero already.
    pub fn clear(&self) {
        self.all()
            .iter()
            .filter(|word| word.load(Relaxed) != 0)
            .for_each(|word| word.store(0, Relaxed));
    }

    pub fn all(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is only used atomically.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast::<AtomicU64>(), self.0.len() / 8) }
    }
}

/// Visits elements of a BPF array that no probe is writing. They are mapped a piece at a time, so that
/// a large table never counts toward this process's resident memory.
pub fn visit<T: Pod>(
    array: &MapData,
    first: usize,
    count: usize,
    mut each: impl FnMut(&T),
) -> io::Result<()> {
    const PIECE: usize = 8192;
    for start in (first..first + count).step_by(PIECE) {
        let mut options = MmapOptions::new();
        options
            .offset((start * size_of::<T>()) as u64)
            .len(PIECE.min(first + count - start) * size_of::<T>());
        #[expect(clippy::disallowed_methods, reason = "no process can shrink a BPF map")]
        // SAFETY: the probes write only the other half of the double-buffered table until the halves
        // are switched.
        let piece = unsafe { options.map(array.fd().as_fd().as_raw_fd())? };
        bytemuck::cast_slice(&piece).iter().for_each(&mut each);
    }
    Ok(())
}
