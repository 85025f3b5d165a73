//! The history: the folder of recordings that `watch` writes, and that `report` and `diff` read.
//!
//! There is no index. A file's name says when its recording starts and how long it lasts.

mod contents;
mod eviction;
mod folder;
mod name;
mod retention;
mod roll_up;
mod space;
#[cfg(test)]
mod tests;
mod writer;

pub use self::{
    contents::{Choice, Contents},
    folder::Folder,
    name::{Kind, Name, list},
    retention::Limits,
    roll_up::RollUp,
    space::Reserve,
    writer::Writer,
};

pub const DEFAULT_FOLDER: &str = "/var/lib/profiler";
