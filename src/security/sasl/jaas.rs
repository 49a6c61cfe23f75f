//! Java's login configuration, from `sasl.jaas.config` or from a file of named sections.
//!
//! Any word of it may be a password, so a message gives a line's number and never its text.

use std::collections::BTreeMap;
use std::iter::Peekable;

use super::Mechanism;
use crate::security::properties::{read_named, text_of};
use crate::security::{Properties, ReadFile, SetupError};

const FILE: &str = "java.security.auth.login.config";
const INLINE: &str = "sasl.jaas.config";

const PLAIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";
const SCRAM_MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule";
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub struct Module {
    class: String,
    pub options: BTreeMap<String, String>,
}

impl Module {
    pub fn is_for(&self, mechanism: Mechanism) -> bool {
        (self.class == PLAIN_MODULE) == (mechanism == Mechanism::Plain)
    }
}

/// The modules that apply to a mechanism: those set for it, else the file's for this listener
/// or for all, else those set without a mechanism.
pub fn modules(
    properties: &Properties,
    mechanism: Mechanism,
    read: ReadFile,
) -> Result<Vec<Module>, SetupError> {
    let own_key = format!("{}.{INLINE}", mechanism.name().to_lowercase());
    let inline = |key: &str| {
        let modules = Parser::new(properties.get(key).unwrap_or_default()).and_then(Parser::inline);
        (key.to_owned(), modules)
    };
    let (source, modules) = match (properties.get(&own_key), properties.get(FILE)) {
        (Some(_), _) => inline(&own_key),
        (None, None) => inline(INLINE),
        (None, Some(path)) => {
            let text = text_of(&read_named(
                read,
                &format!("{FILE} (KAFKA_OPTS)"),
                path.as_ref(),
            )?);
            let listener = properties.get("listener.name").unwrap_or_default();
            let names = [&format!("{listener}.KafkaServer"), "KafkaServer"];
            match Parser::new(&text)
                .and_then(|parser| parser.section(&names))
                .transpose()
            {
                Some(modules) => (format!("{path:?}"), modules),
                None => inline(INLINE),
            }
        }
    };
    let modules = modules.map_err(|problem| format!("{source}: {problem}"))?;
    if (modules.iter()).any(|module| ![PLAIN_MODULE, SCRAM_MODULE].contains(&&*module.class)) {
        let problem = format!("the only login modules are {PLAIN_MODULE} and {SCRAM_MODULE}");
        return Err(format!("{source}: {problem}").into());
    }
    Ok(modules)
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Mark(char),
}

struct Parser {
    /// Each with its line.
    tokens: Peekable<std::vec::IntoIter<(usize, Token)>>,
    line: usize,
}

impl Parser {
    fn new(mut text: &str) -> Result<Self, String> {
        let (mut tokens, mut line) = (Vec::new(), 1);
        while let Some(first) = text.chars().next() {
            let unclosed = |what| format!("a {what} that begins in line {line} has no end");
            let (token, size) = match first {
                _ if first.is_whitespace() => (None, first.len_utf8()),
                _ if text.starts_with("//") || first == '#' => {
                    (None, text.find(['\n', '\r']).unwrap_or(text.len()))
                }
                _ if text.starts_with("/*") => (
                    None,
                    text[2..].find("*/").ok_or_else(|| unclosed("comment"))? + 4,
                ),
                '{' | '}' | ';' | '=' => (Some(Token::Mark(first)), 1),
                '"' | '\'' => {
                    let (contents, size) = quoted(text, first).ok_or_else(|| unclosed("quote"))?;
                    (Some(Token::Text(contents)), size)
                }
                // What a word processor makes of quotes would become part of a password.
                '“' | '”' | '‘' | '’' => {
                    return Err(format!("line {line} needs straight quotes"));
                }
                _ => {
                    let ends = |letter: char| letter.is_whitespace() || "{};=\"'".contains(letter);
                    let size = text.find(ends).unwrap_or(text.len());
                    (Some(Token::Text(text[..size].to_owned())), size)
                }
            };
            tokens.extend(token.map(|token| (line, token)));
            line += text[..size].matches('\n').count();
            text = &text[size..];
        }
        Ok(Self {
            tokens: tokens.into_iter().peekable(),
            line: 1,
        })
    }

    fn inline(mut self) -> Result<Vec<Module>, String> {
        let mut modules = Vec::new();
        while self.tokens.peek().is_some() {
            modules.push(self.module()?);
        }
        Ok(modules)
    }

    /// The modules of the first of `names` that the file has.
    fn section(mut self, names: &[&str]) -> Result<Option<Vec<Module>>, String> {
        let mut sections = BTreeMap::new();
        while self.tokens.peek().is_some() {
            let name = self.text("a section's name")?;
            self.expect('{')?;
            let mut modules = Vec::new();
            while !self.skip('}') {
                modules.push(self.module()?);
            }
            self.skip(';');
            if sections.insert(name, modules).is_some() {
                return Err(format!(
                    "the section that ends in line {} is there twice",
                    self.line
                ));
            }
        }
        let modules = names.iter().find_map(|name| sections.remove(*name));
        let mut values = modules.iter().flatten().flat_map(|it| it.options.values());
        if values.any(|value| value.contains("${")) {
            return Err("Java would replace a ${...} in it: write the value itself".to_owned());
        }
        Ok(modules)
    }

    fn module(&mut self) -> Result<Module, String> {
        let class = self.text("a login module's class")?;
        if !FLAGS.contains(&&*self.text("`required`")?.to_lowercase()) {
            return Err(self.lacks("`required`"));
        }
        let mut options = BTreeMap::new();
        while !self.skip(';') {
            let key = self.text("an option or `;`")?;
            self.expect('=')?;
            options.insert(key, self.text("a value in quotes")?);
        }
        Ok(Module { class, options })
    }

    fn text(&mut self, what: &str) -> Result<String, String> {
        let (line, token) = self.tokens.next().ok_or_else(|| self.lacks(what))?;
        self.line = line;
        match token {
            Token::Text(text) => Ok(text),
            Token::Mark(_) => Err(self.lacks(what)),
        }
    }

    fn skip(&mut self, mark: char) -> bool {
        let found = self
            .tokens
            .next_if(|(_, token)| *token == Token::Mark(mark));
        found.map(|(line, _)| self.line = line).is_some()
    }

    fn expect(&mut self, mark: char) -> Result<(), String> {
        match self.skip(mark) {
            true => Ok(()),
            false => Err(self.lacks(&format!("`{mark}`"))),
        }
    }

    fn lacks(&self, what: &str) -> String {
        format!("expected {what} in line {}", self.line)
    }
}

/// The text between the quotes at the start of `text`, and how many bytes it takes with them.
fn quoted(text: &str, quote: char) -> Option<(String, usize)> {
    let mut contents = String::new();
    let mut letters = text.char_indices().skip(1);
    loop {
        contents.push(match letters.next()? {
            (end, letter) if letter == quote => return Some((contents, end + 1)),
            (_, '\n' | '\r') => return None,
            (_, '\\') => match letters.next()?.1 {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                escaped => escaped,
            },
            (_, letter) => letter,
        });
    }
}
