//! The terminal view of `profiler top`.
//!
//! An [`App`] holds the samples and all that the user has chosen. Keys change it (`keys.rs`), `contents/` queries
//! the samples for the selected span, and `draw/` paints the result into a buffer. None of that touches a
//! terminal. A [`Screen`] connects an app to one.

mod app;
mod contents;
mod draw;
mod keys;
mod messages;
mod mix;
mod screen;
mod terminal;
#[cfg(test)]
mod tests;
mod timeline;

pub use self::{
    app::App,
    contents::Source,
    messages::Messages,
    screen::{Screen, Signals},
};
