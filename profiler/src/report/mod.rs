//! The JSON documents that commands print. They are a public interface, so fields are only ever added.
//! `docs/json.md` describes each field.

mod devices;
mod documents;
mod process;
mod row;
mod samples;

pub use self::documents::{Availability, Check, DiffReport, Report};
