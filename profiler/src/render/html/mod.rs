//! Renders a report as one HTML file that needs no network.
//!
//! `blocks` draws what reads without scripts. The explorer is drawn by the script in `profiler/page/`, which
//! `assets` embeds, from the JSON that `data` writes.

mod assets;
mod blocks;
mod data;
mod navigation;

use std::{
    io::{self, Write},
    ops::Range,
    time::SystemTime,
};

use maud::{DOCTYPE, PreEscaped, html};

use super::diff_svg;
pub use crate::view::explorer::Slices;
use crate::{
    analysis::Analysis,
    diff::Diff,
    model::Mode,
    view::page::{self, Page},
    words::inert,
};

/// Writes the HTML report for one profile, which is the sum of `slices`. With no slices, the page has no time
/// axis but that of the profile's thread samples. `mode` selects the flamegraph that is shown first.
pub fn write_report(
    out: &mut impl Write,
    analysis: Analysis,
    slices: &Slices,
    mode: Mode,
) -> io::Result<()> {
    write(out, &page::report(analysis, slices, mode), None)
}

/// Writes the report on a span of the history as `watch` serves it, with the means to ask for another span.
pub fn write_served(
    out: &mut impl Write,
    analysis: Analysis,
    slices: &Slices,
    span: &Range<SystemTime>,
) -> io::Result<()> {
    write(out, &page::report(analysis, slices, Mode::default()), Some(span))
}

/// Writes the HTML report that compares two profiles, given the analysis of the newer one.
pub fn write_diff(out: &mut impl Write, diff: &Diff, new: Analysis, mode: Mode) -> io::Result<()> {
    let picture = diff.has_stacks().then(|| diff_svg::draw(diff, mode)).transpose()?;
    write(out, &page::comparison(diff, new, picture), None)
}

/// The Content Security Policy, which forbids the page to load or send anything. A report allows only its own
/// scripts, by their hashes. A comparison must allow any inline script, as its flamegraph has an `onload` attribute.
/// Only a served page has a form, which goes back to its server.
fn policy(scripts: &[String], is_served: bool) -> String {
    let forms = if is_served { "'self'" } else { "'none'" };
    let sources = match scripts {
        [] => "'unsafe-inline'".to_owned(),
        _ => Vec::from_iter(scripts.iter().map(|script| assets::hash_source(script))).join(" "),
    };
    format!(
        "default-src 'none'; base-uri 'none'; form-action {forms}; style-src 'unsafe-inline'; script-src {sources}"
    )
}

fn write(out: &mut impl Write, page: &Page, served: Option<&Range<SystemTime>>) -> io::Result<()> {
    let data = page.explorer.as_ref().map(data::to_json).transpose()?;
    let scripts = if data.is_some() { assets::scripts().into() } else { Vec::new() };
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy(&scripts, served.is_some()));
                meta name="viewport" content="width=device-width";
                title { (inert(&page.title)) }
                style { (PreEscaped(assets::DOCUMENT_STYLE)) }
                @if data.is_some() { style { (PreEscaped(assets::EXPLORER_STYLE)) } }
            }
            body {
                h1 { (inert(&page.title)) }
                @if let Some(span) = served { (navigation::draw(span)) }
                (blocks::draw_all(&page.blocks))
                @if let (Some(data), [library, own]) = (&data, &scripts[..]) {
                    script #data type="application/json" { (PreEscaped(data)) } "\n"
                    script { (PreEscaped(library)) } "\n"
                    script type="module" { (PreEscaped(own)) }
                }
            }
        }
    };
    writeln!(out, "{}", markup.into_string())
}
