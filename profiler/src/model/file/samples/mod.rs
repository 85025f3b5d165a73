//! The part of a recording that holds thread samples.
//!
//! Everything that samples share, such as an actor or a stack, is written once and then referred to by its number.

mod decode;
mod encode;
mod records;
mod sizes;

pub use self::{
    decode::Loader,
    encode::write,
    records::{KINDS, Record},
};
