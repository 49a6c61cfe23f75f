//! Makes what users wrote safe to show, in a terminal or a page.
//!
//! The result is one line that moves no cursor, reorders nothing and hides nothing. It is for
//! reading: a backslash stays as it is, so JSON is the form to parse.

use std::borrow::Cow;
use std::fmt::Write;

/// `text` with its controls and invisible characters escaped, as in `\n` and `\u{202e}`.
pub fn shown(text: &str) -> Cow<'_, str> {
    replacing(text, is_unsafe, |safe, letter| {
        safe.extend(letter.escape_default());
    })
}

/// A key, value or header: as [`shown`] if it is text, and else as `0x` and its hex digits.
pub fn shown_bytes(bytes: &[u8]) -> Cow<'_, str> {
    as_text(bytes).map_or_else(|| format!("0x{}", hex::encode(bytes)).into(), shown)
}

/// `None` for binary data, such as a number whose bytes happen to be UTF-8.
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_binary = |byte: &u8| *byte < b' ' && !b"\t\n\r\x1b".contains(byte);
    (str::from_utf8(bytes).ok()).filter(|_| !bytes.iter().any(is_binary))
}

/// JSON of the same meaning, without the unsafe characters that JSON allows in its strings.
pub fn shown_json(json: &str) -> Cow<'_, str> {
    let is_left = |letter| letter != '\n' && is_unsafe(letter);
    replacing(json, is_left, |safe, letter| {
        for unit in letter.encode_utf16(&mut [0; 2]) {
            write!(safe, "\\u{unit:04x}").expect("a string takes any text");
        }
    })
}

fn replacing(
    text: &str,
    is_replaced: impl Fn(char) -> bool,
    replace: impl Fn(&mut String, char),
) -> Cow<'_, str> {
    if !text.contains(&is_replaced) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        match is_replaced(letter) {
            true => replace(&mut safe, letter),
            false => safe.push(letter),
        }
    }
    safe.into()
}

/// The joiners U+200C and U+200D are not among these, because scripts and emoji need them.
fn is_unsafe(letter: char) -> bool {
    let sets_direction = matches!(
        letter,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{206f}'
    );
    let is_invisible = matches!(
        letter,
        '\u{ad}' | '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}'
    );
    let ends_line = matches!(letter, '\u{2028}' | '\u{2029}');
    letter.is_control() || sets_direction || is_invisible || ends_line
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\n\u{9b}\u{202e}\u{e0041}z";

    #[test]
    fn text_of_any_script_is_left_alone() {
        for text in ["", r#"{"a":"\""}"#, "größe 注文 हिन्दी 👩‍👧", "<b>"] {
            assert_eq!(shown_bytes(text.as_bytes()), text);
        }
    }

    #[test]
    fn controls_and_invisible_characters_are_escaped() {
        assert_eq!(shown(HOSTILE), r"a\u{1b}[2J\n\u{9b}\u{202e}\u{e0041}z");
    }

    #[test]
    fn binary_is_hex_even_if_it_is_utf8() {
        assert_eq!(shown_bytes(b"a\xff"), "0x61ff");
        assert_eq!(shown_bytes(&7_u32.to_be_bytes()), "0x00000007");
    }

    #[test]
    fn safe_json_means_the_same() {
        let json = serde_json::to_string_pretty(&[HOSTILE]).unwrap();
        let safe = shown_json(&json);
        assert!(safe.is_ascii());
        let read: Vec<String> = serde_json::from_str(&safe).unwrap();
        assert_eq!(read, [HOSTILE]);
    }
}
