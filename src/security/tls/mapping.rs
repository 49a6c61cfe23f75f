//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.

use regex::{Captures, Regex};

use crate::security::SetupError;

/// The first rule that matches a whole subject decides.
pub struct MappingRules(Vec<Rule>);

enum Rule {
    /// The subject is the name.
    Default,
    Replace {
        whole: Regex,
        pattern: Regex,
        replacement: String,
        recase: fn(&str) -> String,
    },
}

impl MappingRules {
    pub fn parse(mut text: &str) -> Result<Self, SetupError> {
        const PART: &str = r"((?:\\.|[^\\/])*)";
        let syntax = format!(r"^(?:DEFAULT|RULE:{PART}/{PART}/([LU]?))\s*(?:,|$)");
        let syntax = Regex::new(&syntax).expect("the pattern is valid");
        let mut rules = Vec::new();
        loop {
            text = text.trim_start_matches(|letter: char| letter.is_whitespace() || letter == ',');
            if text.is_empty() {
                return Ok(Self(rules));
            }
            let place = format!("rule {} of ssl.principal.mapping.rules", rules.len() + 1);
            let parts = syntax.captures(text).ok_or_else(|| {
                format!("write {place} as DEFAULT or RULE:pattern/replacement/, and L or U")
            })?;
            let rule = Rule::new(&parts).map_err(|cause| {
                // The lines before the last repeat the pattern as it is, controls and all.
                let cause = cause.to_string();
                format!("{place}: {}", cause.lines().last().unwrap_or_default())
            })?;
            rules.push(rule);
            text = &text[parts[0].len()..];
        }
    }

    pub fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Replace {
                whole,
                pattern,
                replacement,
                recase,
            } => (whole.is_match(subject))
                .then(|| recase(&pattern.replace_all(subject, replacement))),
        })
    }
}

impl Rule {
    fn new(parts: &Captures) -> Result<Self, regex::Error> {
        let Some(pattern) = parts.get(1) else {
            return Ok(Self::Default);
        };
        let pattern = Regex::new(pattern.as_str())?;
        Ok(Self::Replace {
            whole: Regex::new(&format!("^(?:{pattern})$"))?,
            replacement: translate(&parts[2], pattern.captures_len()),
            pattern,
            recase: match &parts[3] {
                "L" => str::to_lowercase,
                "U" => str::to_uppercase,
                _ => str::to_owned,
            },
        })
    }
}

/// Respells Java's replacement text for the regex crate. A `$` takes as many digits as name
/// one of the `groups`, and stays as it is if none do.
fn translate(replacement: &str, groups: usize) -> String {
    let syntax = Regex::new(r"\\(.)|\$(\d+)").expect("the pattern is valid");
    let respell = |found: &Captures| {
        let Some(digits) = found.get(2).map(|digits| digits.as_str()) else {
            return found[1].replace('$', "$$");
        };
        let mut splits = (1..=digits.len())
            .rev()
            .filter_map(|end| digits.split_at_checked(end));
        match splits.find(|(number, _)| number.parse().is_ok_and(|group: usize| group < groups)) {
            Some((group, rest)) => format!("${{{group}}}{rest}"),
            None => format!("$${digits}"),
        }
    };
    syntax.replace_all(replacement, respell).into_owned()
}
