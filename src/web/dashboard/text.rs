//! Users' words and the broker's figures, as they appear in a page.
//!
//! What the dashboard says about a text (that it is empty, cut short or binary) is in an element
//! of its own, so that no text can pass for such a remark.

use std::fmt::Display;

use maud::{Markup, html};

use super::address;
use crate::admin::text::{as_text, shown};
use crate::admin::units;
use crate::model::Offset;

/// Above any topic's name.
const NAME_SIZE_MAX: usize = 256;

pub fn clipped(name: &str) -> &str {
    &name[..name.floor_char_boundary(NAME_SIZE_MAX)]
}

/// A name or an id, whatever it holds.
pub fn name(name: &str) -> Markup {
    let kept = clipped(name);
    html! {
        bdi { (shown(kept)) }
        @if name.is_empty() { (remark("empty")) }
        @else if name.trim().is_empty() { (remark("blank")) }
        @else if kept.len() < name.len() { (remark("…")) }
    }
}

pub fn topic_link(topic: &str) -> Markup {
    html! { a href=(address::of_topic("/topic", topic)) { (name(topic)) } }
}

/// A key, a value or a part of a header, up to `size_max` of its bytes.
pub fn contents(bytes: Option<&[u8]>, size_max: usize) -> Markup {
    let Some(bytes) = bytes else {
        return remark("null");
    };
    html! {
        @if bytes.is_empty() {
            (remark("empty"))
        } @else if let Some(text) = as_text(bytes) {
            bdi.data { (shown(&text[..text.floor_char_boundary(size_max)])) }
        } @else {
            (remark("hex")) " "
            bdi.data { (hex::encode(&bytes[..bytes.len().min(size_max)])) }
        }
        @if bytes.len() > size_max {
            " " (remark(&format!("… {} in all", units::size(bytes.len() as u64))))
        }
    }
}

pub fn remark(words: &str) -> Markup {
    html! { span.remark { (words) } }
}

/// With commas between its thousands.
pub fn count(number: impl Display) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev();
    Vec::from_iter(groups.map(String::from_utf8_lossy)).join(",")
}

/// A dash for what could not be learned.
pub fn known<T>(figure: Option<T>, show: impl Fn(T) -> String) -> String {
    figure.map_or_else(|| "–".to_owned(), show)
}

/// Without commas, so that it can be pasted.
pub fn offset(offset: Option<Offset>) -> String {
    known(offset, |offset| offset.to_string())
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// A count that should be zero.
pub fn trouble(number: usize) -> Markup {
    html! { span.bad[number > 0] { (count(number)) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_is_cut_inside_a_character_stays_text() {
        let shown = contents(Some("<äö".as_bytes()), 4).into_string();
        assert!(
            shown.starts_with(r#"<bdi class="data">&lt;ä</bdi>"#),
            "{shown}"
        );
        assert!(shown.contains("5 B in all"), "{shown}");
    }

    #[test]
    fn counts_are_grouped_in_thousands() {
        assert_eq!(
            [0, 999, 1000, 1234567].map(count),
            ["0", "999", "1,000", "1,234,567"]
        );
    }
}
