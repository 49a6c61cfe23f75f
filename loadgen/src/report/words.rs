//! Figures and faults as people read them, in single lines.

use std::collections::BTreeMap;
use std::io::Write;

use super::metrics::millis;
use crate::load::tally::{Faults, Tally};

/// The faults and errors that occurred, in words.
pub fn problems(faults: &Faults, errors: &BTreeMap<String, u64>) -> Option<String> {
    let errors = errors.iter().map(|(name, count)| (name.as_str(), *count));
    let counts = faults
        .named()
        .into_iter()
        .chain(errors)
        .filter(|(_, count)| *count > 0);
    let words: Vec<_> = counts
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    (!words.is_empty()).then(|| words.join(", "))
}

/// One second of a run, in one line.
pub fn progress(second: &Tally) -> String {
    let counts = &second.counts;
    let flows = [
        ("produced", counts.produced_records, counts.produced_bytes),
        ("consumed", counts.consumed_records, counts.consumed_bytes),
    ];
    let flows = flows.into_iter().filter(|(_, records, _)| *records > 0);
    let mut parts: Vec<_> = flows
        .map(|(verb, records, bytes)| {
            format!(
                "{verb} {} ({}B)",
                amount(records as f64),
                scaled(bytes as f64)
            )
        })
        .collect();
    for (name, count) in [
        ("commits", counts.commits),
        ("transactions", counts.transactions),
    ] {
        parts.extend((count > 0).then(|| format!("{} {name}", amount(count as f64))));
    }
    parts.extend(second.latencies.named().filter_map(|(name, histogram)| {
        Some(format!(
            "{name} p99 {} ms",
            amount(millis(histogram, 0.99)?)
        ))
    }));
    parts.extend(problems(&second.faults, &second.errors));
    if parts.is_empty() {
        "nothing".to_owned()
    } else {
        parts.join(", ")
    }
}

/// Three significant digits, with k, M or G from ten thousand on.
pub fn amount(value: f64) -> String {
    if value < 1e4 {
        rounded(value)
    } else {
        scaled(value)
    }
}

fn scaled(value: f64) -> String {
    let prefixes = [("G", 1e9), ("M", 1e6), ("k", 1e3)];
    let (prefix, scale) = prefixes
        .into_iter()
        .find(|(_, scale)| value >= 0.9995 * scale)
        .unwrap_or(("", 1.0));
    format!("{} {prefix}", rounded(value / scale))
}

fn rounded(value: f64) -> String {
    let decimals = [99.95, 9.995, 0.9995]
        .into_iter()
        .take_while(|bound| value < *bound)
        .count();
    format!("{value:.decimals$}")
}

/// Prints a line. A reader that has left, such as `head`, is no reason to skip the clean-up.
pub fn print(line: &str) {
    if !line.is_empty() {
        writeln!(std::io::stdout(), "{line}").ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_have_three_digits() {
        let shown = [0.0834, 1.234, 99.99, 4500.0, 45_000.0, 999_999.0].map(amount);
        assert_eq!(shown, ["0.083", "1.23", "100", "4500", "45.0 k", "1.00 M"]);
    }
}
