//! The ids and names that machines keep, on their way to and from clients.

use kafka_protocol::protocol::StrBytes;
use regex::bytes::{Regex, RegexBuilder};

/// The memory that one compiled expression may take, which also bounds the time to match it.
const COMPILED_SIZE_MAX: usize = 1 << 20;

/// A copy of `text` for a response.
pub fn wire(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Compiles an expression that must match a whole name. Its classes are those of ASCII.
pub fn whole_match(pattern: &str) -> Result<Regex, regex::Error> {
    let build = |pattern: &str| {
        let mut builder = RegexBuilder::new(pattern);
        builder.unicode(false).size_limit(COMPILED_SIZE_MAX).build()
    };
    // Alone first, because the brackets around it would make sense of `a)(b`.
    build(pattern)?;
    build(&format!("^(?:{pattern})$"))
}
