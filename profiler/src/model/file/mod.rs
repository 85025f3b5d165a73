//! Recordings: profiles saved as `.kprof` files. `docs/recordings.md` describes the format.

mod block;
mod decode;
mod encode;
mod recording;
mod records;
mod samples;
#[cfg(test)]
mod tests;

pub use self::recording::{
    LIMITS, Limits, Recording, Slices, Writer, is_version_1, load, save, save_for_history,
};
