//! Tests of the settings through the module's interface, by subject.

mod dynamic;
mod files;
mod nodes;
mod rows;
mod security;
mod variables;

use super::*;

fn inputs(file: &[u8], variables: &[&str]) -> Inputs {
    Inputs {
        file: (!file.is_empty()).then(|| SettingsFile {
            name: "server.properties".to_owned(),
            bytes: file.to_vec(),
        }),
        variables: overrides(variables).into_iter().collect(),
        overrides: Vec::new(),
        host_name: "machine".to_owned(),
    }
}

#[track_caller]
fn start(file: &str, variables: &[&str]) -> Loaded {
    load(&inputs(file.as_bytes(), variables)).unwrap()
}

#[track_caller]
fn refusal(file: &str, variables: &[&str]) -> String {
    let loaded = load(&inputs(file.as_bytes(), variables));
    loaded.expect_err(file).to_string()
}

fn overrides(settings: &[&str]) -> Overrides {
    let pairs = settings.iter().map(|it| it.split_once('=').unwrap());
    pairs
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

fn topic_defaults(config: &BrokerConfig) -> TopicConfig {
    TopicConfig::stored(config, &Overrides::new())
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

#[track_caller]
fn only_warning(loaded: &Loaded) -> &str {
    match &loaded.notices[..] {
        [Notice::Warning(message)] => message,
        notices => panic!("{notices:?}"),
    }
}
