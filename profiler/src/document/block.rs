//! Blocks: the headings, paragraphs, tables and other pieces that a report for people is a list of.

use super::{chart::Chart, table::Table};

/// One piece of a document. All text is unescaped, and may come from a traced program.
pub enum Block {
    /// The heading of a major section of an HTML page.
    Section(String),
    /// The heading of the blocks that follow, such as the name of a process.
    Heading(String),
    /// A sentence or a line of figures. A terminal prints it on one line.
    Line(String),
    /// A line of text that matters less, such as a caveat. An HTML page shows it in smaller type.
    Aside(String),
    /// Running text, which a terminal wraps.
    Paragraph(String),
    /// An indented paragraph after a label, such as "Evidence:". A terminal wraps it, and aligns it
    /// with the fields next to it. Without a label it is an item of a list.
    Field {
        label: &'static str,
        text: String,
    },
    /// Running text beside tables, which a terminal wraps at their width.
    Prose(String),
    /// Like [`Self::Field`], but wrapped at the width of tables.
    Detail {
        label: &'static str,
        text: String,
    },
    /// A [`Self::Detail`] whose text is to be copied and run, and so is never wrapped.
    Command {
        label: &'static str,
        text: String,
    },
    Table(Table),
    /// A section of an HTML page that the reader unfolds. A terminal omits it.
    Folded {
        heading: String,
        blocks: Vec<Block>,
        /// Whether the explorer shows the same, so that the section is folded only once that has been drawn.
        is_explored: bool,
    },
    /// The place of an HTML page's explorer. A terminal omits it.
    Explorer,
    /// Latency histograms, which an HTML page lays out side by side.
    Cards(Vec<Card>),
    /// The title and CSS colour of each kind of segment in the bars that follow. A terminal omits it.
    Legend(Vec<(String, &'static str)>),
    /// A complete SVG element, which is already escaped. A terminal omits it.
    Picture(String),
    /// An empty line in a terminal.
    Space,
    /// A line across a terminal, between two unrelated tables.
    Divider,
}

impl Block {
    /// An indented item of a list.
    pub fn item(text: String) -> Self {
        Self::Field { label: "", text }
    }
}

/// A latency histogram with a title and a summary.
pub struct Card {
    pub title: String,
    pub chart: Chart,
    pub summary: Vec<String>,
}

impl Table {
    /// The table as a block, or `None` if it has no rows.
    pub fn unless_empty(self) -> Option<Block> {
        (!self.rows.is_empty()).then_some(Block::Table(self))
    }
}
