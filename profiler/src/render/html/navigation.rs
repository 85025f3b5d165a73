//! The links and the form with which a page that `watch` serves asks for another span of the history.

use std::{ops::Range, time::SystemTime};

use maud::{Markup, html};

use crate::words::timestamp;

/// The spans that end now, each as its start in a request and its title.
const LATEST: [(&str, &str); 5] =
    [("10m", "10 minutes"), ("1h", "hour"), ("6h", "6 hours"), ("1d", "day"), ("7d", "week")];

pub(super) fn draw(span: &Range<SystemTime>) -> Markup {
    let length = span.end.duration_since(span.start).unwrap_or_default();
    let address = |start: SystemTime| {
        format!("?since={}&until={}", timestamp(start), timestamp(start + length))
    };
    html! {
        nav aria-label="Span of the history" {
            form method="get" {
                label { "From " input name="since" size="21" value=(timestamp(span.start)); } " "
                label { "to " input name="until" size="21" value=(timestamp(span.end)); } " "
                button { "Show" }
            }
            p.note {
                @if let Some(start) = span.start.checked_sub(length) { a href=(address(start)) { "Earlier" } " · " }
                a href=(address(span.end)) { "Later" } " · "
                a href=(address(span.start)) { "Permanent link" } " · The last "
                @for (place, (since, title)) in LATEST.into_iter().enumerate() {
                    @if place != 0 { ", " }
                    a href={ "?since=" (since) } { (title) }
                }
            }
        }
    }
}
