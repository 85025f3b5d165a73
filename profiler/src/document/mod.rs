//! The view model: what is shown to people, independent of how it is drawn.
//!
//! A document is a list of [`Block`]s, most of them tables of typed cells. `view/` builds each document
//! once, and `render/` draws it as text or as HTML without looking at a profile.

mod block;
mod cell;
mod chart;
pub mod explorer;
mod shade;
mod table;

pub use self::{
    block::{Block, Card},
    cell::{Bar, Cell, Segment},
    chart::Chart,
    shade::Shade,
    table::{Column, ColumnKind, Row, Table},
};
