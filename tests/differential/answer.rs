//! Turns answers into lists of fields that two correct brokers agree on.
//!
//! It reads a value's `{:#?}` form, which every message type has. What no two runs share is
//! replaced: the port, times that the broker stamped, the wording of error messages, and
//! UUIDs, producer ids and session ids, which are numbered in order of appearance.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug, Display};
use std::panic::Location;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use uuid::Uuid;

use crate::fixture::batch::now;

static UUID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").unwrap());

/// Values by their path, such as `.topics[0].error_code`.
type Fields = BTreeMap<String, String>;

/// A struct, list, tuple or plain value.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    /// Its name in the struct around it; empty in a list or tuple.
    field: String,
    value: String,
    children: Vec<Node>,
}

impl Node {
    /// Reads nodes up to the line that closes their parent.
    fn parse<'a>(lines: &mut impl Iterator<Item = &'a str>) -> Vec<Self> {
        let mut nodes = Vec::new();
        while let Some(line) = lines.next().map(str::trim)
            && !line.starts_with(['}', ']', ')'])
        {
            let (field, value) = line
                .split_once(": ")
                .filter(|(field, _)| !field.contains('"'))
                .unwrap_or(("", line));
            let mut node = Self {
                field: field.to_owned(),
                ..Self::default()
            };
            if value.ends_with(['{', '[', '(']) {
                node.children = Self::parse(lines);
            } else {
                node.value = value.trim_end_matches(',').to_owned();
            }
            if value == "Some(" {
                let inner = node.children.remove(0);
                (node.value, node.children) = (inner.value, inner.children);
            }
            nodes.push(node);
        }
        nodes
    }

    fn flatten(self, path: String, fields: &mut Fields) {
        for (index, child) in self.children.into_iter().enumerate() {
            let path = match child.field.as_str() {
                "" => format!("{path}[{index}]"),
                field => format!("{path}.{field}"),
            };
            child.flatten(path, fields);
        }
        if !self.value.is_empty() {
            fields.insert(path, self.value);
        }
    }
}

#[derive(Default)]
pub struct Normaliser {
    pub ignored: Vec<&'static str>,
    pub unordered: Vec<&'static str>,
    pub keeps_messages: bool,
    port: u16,
    started: i64,
    aliases: Vec<(String, String)>,
    ids: Vec<String>,
}

impl Normaliser {
    pub fn new(port: u16) -> Self {
        Self {
            port,
            started: now(),
            ..Self::default()
        }
    }

    pub fn alias(&mut self, actual: &str, alias: &str) {
        self.aliases.push((actual.to_owned(), alias.to_owned()));
    }

    pub fn fields(&mut self, value: &impl Debug) -> Fields {
        let mut root = Node::parse(&mut format!("{value:#?}").lines()).remove(0);
        self.normalise(&mut root);
        let mut fields = Fields::new();
        root.flatten(String::new(), &mut fields);
        fields
    }

    fn normalise(&mut self, node: &mut Node) {
        node.value = self.value(&node.field, &node.value);
        node.children
            .retain(|child| !self.ignored.contains(&child.field.as_str()));
        for child in &mut node.children {
            self.normalise(child);
        }
        if self.unordered.contains(&node.field.as_str()) {
            node.children.sort();
        }
    }

    fn value(&mut self, field: &str, value: &str) -> String {
        let is_message = field.ends_with("error_message") && !matches!(value, "None" | "\"\"");
        match (field, value.parse::<i64>()) {
            ("port", Ok(port)) if port == i64::from(self.port) => "<port>".to_owned(),
            ("producer_id", Ok(0..)) => self.number(value),
            ("session_id", Ok(session)) if session != 0 => self.number(value),
            (_, Ok(time)) if (self.started..=now()).contains(&time) => "<now>".to_owned(),
            _ if is_message && !self.keeps_messages => "<message>".to_owned(),
            _ => self.text(value),
        }
    }

    fn text(&mut self, value: &str) -> String {
        let mut value = value.to_owned();
        for (actual, alias) in &self.aliases {
            value = value.replace(actual, alias);
        }
        let numbered = UUID.replace_all(&value, |found: &Captures| match &found[0] {
            nil if nil == Uuid::nil().to_string() => "<no id>".to_owned(),
            id => self.number(id),
        });
        numbered.into_owned()
    }

    fn number(&mut self, id: &str) -> String {
        let known = self.ids.iter().position(|earlier| earlier == id);
        let number = known.unwrap_or_else(|| {
            self.ids.push(id.to_owned());
            self.ids.len() - 1
        });
        format!("<id {number}>")
    }
}

/// What one run noted, by the line of the case that noted it and how often that line had run.
#[derive(Default)]
pub struct Transcript(BTreeMap<(Location<'static>, usize), Fields>);

impl Transcript {
    pub fn push(&mut self, place: &Location<'static>, fields: Fields) {
        let round = self.0.range((*place, 0)..(*place, usize::MAX)).count();
        self.0.insert((*place, round), fields);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A line for each field in which corelog's transcript differs from this one, Kafka's.
    pub fn differences(&self, corelog: &Self) -> Vec<String> {
        let nothing = Fields::new();
        let mut lines = Vec::new();
        for step @ (place, round) in BTreeSet::from_iter(self.0.keys().chain(corelog.0.keys())) {
            let sides = [self, corelog].map(|side| side.0.get(step).unwrap_or(&nothing));
            for path in BTreeSet::from_iter(sides.iter().flat_map(|fields| fields.keys())) {
                let [kafka, corelog] =
                    sides.map(|fields| fields.get(path).map_or("nothing", String::as_str));
                if kafka != corelog {
                    lines.push(format!(
                        "{place} round {round} {path}: Kafka {kafka:.300}, corelog {corelog:.300}"
                    ));
                }
                // The fields after a missing one rarely line up, and would bury the cause.
                if sides.iter().any(|fields| !fields.contains_key(path)) {
                    break;
                }
            }
        }
        lines
    }
}

impl Display for Transcript {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((place, round), fields) in &self.0 {
            writeln!(formatter, "{place} round {round}")?;
            for (path, value) in fields {
                writeln!(formatter, "    {path} = {value:.300}")?;
            }
        }
        Ok(())
    }
}

#[test]
fn a_changed_field_is_reported_and_a_changed_id_is_not() {
    use kafka_protocol::messages::FetchResponse;

    let place = Location::caller();
    let transcript = |session_id, error_code| {
        let answer = FetchResponse::default()
            .with_session_id(session_id)
            .with_error_code(error_code);
        let mut transcript = Transcript::default();
        transcript.push(place, Normaliser::new(9092).fields(&Some([answer])));
        transcript
    };
    assert_eq!(transcript(7, 0).differences(&transcript(8, 0)), [""; 0]);
    assert_eq!(
        transcript(7, 0).differences(&transcript(0, 70)),
        [
            format!("{place} round 0 [0].error_code: Kafka 0, corelog 70"),
            format!("{place} round 0 [0].session_id: Kafka <id 0>, corelog 0"),
        ]
    );
}
