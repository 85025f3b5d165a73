//! The markup that the pages are made of.

use std::io::{self, Write};

use crate::render::text::{duration, inert, markup, percent};

/// Everything from a profile goes through this.
pub fn safe(text: &str) -> String {
    markup(&inert(text))
}

pub fn begin(out: &mut impl Write, title: &str, lines: &[String]) -> io::Result<()> {
    let (title, style) = (safe(title), include_str!("page.css"));
    let policy = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
    write!(
        out,
        r#"<!DOCTYPE html><html lang="en"><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">"#
    )?;
    writeln!(
        out,
        r#"<meta name="viewport" content="width=device-width"><title>{title}</title><style>{style}</style><h1>{title}</h1>"#
    )?;
    paragraphs(out, lines)
}

pub fn paragraphs(out: &mut impl Write, lines: &[String]) -> io::Result<()> {
    lines.iter().try_for_each(|line| writeln!(out, "<p>{}</p>", safe(line)))
}

/// Each column has a heading and a class. The cells are markup.
pub fn table<const N: usize>(
    out: &mut impl Write,
    columns: [(&str, &str); N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    write!(out, "<table><tr>")?;
    columns
        .iter()
        .try_for_each(|(heading, class)| write!(out, r#"<th class="{class}">{heading}"#))?;
    for row in rows {
        write!(out, "\n<tr>")?;
        row.iter()
            .zip(columns)
            .try_for_each(|(cell, (_, class))| write!(out, r#"<td class="{class}">{cell}"#))?;
    }
    writeln!(out, "</table>")
}

/// The parts are a name, a colour and a time.
pub fn bar<'a>(parts: impl Iterator<Item = (&'a str, &'a str, u64)>, whole_ns: u64) -> String {
    let part = |(name, colour, ns)| {
        let (share, name) = (percent(ns, whole_ns), safe(name));
        format!(
            r#"<div style="width:{share};background:{colour}" title="{name}: {} ({share})"></div>"#,
            duration(ns)
        )
    };
    format!(
        r#"<div class="bar">{}</div>"#,
        parts.filter(|part| part.2 != 0).map(part).collect::<String>()
    )
}

pub fn legend<'a>(
    out: &mut impl Write,
    keys: impl Iterator<Item = (&'a str, &'a str)>,
) -> io::Result<()> {
    let keys = keys.map(|(name, colour)| {
        format!(r#"<span class="key" style="background:{colour}"></span>{name}"#)
    });
    writeln!(out, r#"<p class="note">{}</p>"#, keys.collect::<String>())
}
