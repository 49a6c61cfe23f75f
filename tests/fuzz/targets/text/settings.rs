//! Settings files, variables, `--override`, listeners, and changes to dynamic settings.
//!
//! Settings that are accepted must be usable, and no message may hold a control character.

use std::sync::LazyLock;

use corelog::config::{
    Address, BrokerConfig, Edit, GroupConfig, Inputs, Loaded, Notice, Overrides, Scope,
    SettingsFile, TopicConfig, load,
};

use crate::targets::input::{Input, joined};

const SCOPES: [Scope; 4] = [
    Scope::Topic,
    Scope::Group,
    Scope::ThisBroker,
    Scope::EveryBroker,
];

const EXAMPLES: [&str; 4] = [
    "\u{FEFF}# C:\\users\r\nlog.dirs = \"/a,/b\"\r\nlog.retention.hours: 1 # one\r\nnum.\\\n io=2\n",
    "node.id=1\n\
     process.roles=broker,controller\n\
     listeners=INSIDE://[::1]:9092,OUTSIDE://:9094,CONTROLLER://a:9093\n\
     advertised.listeners=INSIDE://a:9092,OUTSIDE://b:9094\n\
     listener.security.protocol.map=INSIDE:SSL,OUTSIDE:SASL_SSL,CONTROLLER:PLAINTEXT\n\
     inter.broker.listener.name=INSIDE\n\
     controller.listener.names=CONTROLLER\n\
     controller.quorum.voters=1@a:9093,2@b:9093\n\
     listener.name.outside.plain.sasl.jaas.config=module required;\n\
     listener.name.outside.max.connections=3\n",
    "broker.id=2\n\
     process.roles=broker\n\
     controller.listener.names=CONTROLLER\n\
     controller.quorum.bootstrap.servers=a:9093\n\
     corelog.http.listener=http://127.0.0.1:80\n\
     max.connections.per.ip.overrides=10.0.0.1:5\n\
     super.users=User:a;User:b\n",
    "zookeeper.connect=a:2181\nadvertised.listeners=PLAINTEXT://a:9092\nopts=-Djava.security.auth.login.config=file:/jaas\n",
];

static DEFAULTS: LazyLock<BrokerConfig> = LazyLock::new(BrokerConfig::default);

/// A message may have several lines, but none of the user's making can move a terminal's cursor.
pub fn check_message(message: impl ToString) {
    let message = message.to_string();
    let is_raw = |letter: char| letter.is_control() && letter != '\n';
    assert!(!message.contains(is_raw), "{message:?}");
}

fn start_with(inputs: Inputs) {
    let host_name = "host".to_owned();
    match load(&Inputs {
        host_name,
        ..inputs
    }) {
        Err(error) => check_message(error),
        Ok(Loaded { config, notices }) => {
            for Notice::Information(message) | Notice::Warning(message) in notices {
                check_message(message);
            }
            put_to_use(&config);
        }
    }
}

fn put_to_use(config: &BrokerConfig) {
    TopicConfig::stored(config, &Overrides::new()).rules();
    GroupConfig::stored(config, &Overrides::new());
    for listener in config.listeners.iter().chain(&config.topology.listeners) {
        config.security_of(&listener.name);
        config.max_connections_of(&listener.name);
    }
    if config.topology.is_broker {
        config.inter_broker_listener();
    }
}

pub fn file(input: Input) {
    let (name, bytes) = ("server.properties".to_owned(), input.0.to_vec());
    start_with(Inputs {
        file: Some(SettingsFile { name, bytes }),
        ..Inputs::default()
    });
}

pub fn files() -> Vec<Vec<u8>> {
    let settings = DEFAULTS.describe();
    let line = |it: &corelog::config::Description| {
        format!("{}={}\n", it.name, it.value.as_deref().unwrap_or("1"))
    };
    let files = settings.iter().map(line).chain(EXAMPLES.map(String::from));
    files.map(String::into_bytes).collect()
}

/// Each part is a variable if its name has no dot, and else an `--override`.
pub fn environment(input: Input) {
    let mut inputs = Inputs::default();
    for part in input.parts().map(Input::text) {
        match part.split_once('=').filter(|(name, _)| !name.contains('.')) {
            Some((name, value)) => inputs.variables.push((name.into(), value.into())),
            None => inputs.overrides.push(part.into()),
        }
    }
    start_with(inputs);
}

pub fn environments() -> Vec<Vec<u8>> {
    let variable = |line: &str| {
        let (key, value) = line.split_once('=').unwrap_or_default();
        format!("KAFKA_{}={value}", key.replace('.', "_").to_uppercase())
    };
    let both = |text: &str| [joined(text.lines()), joined(text.lines().map(variable))];
    EXAMPLES.into_iter().flat_map(both).collect()
}

/// A scope, and then for each edit a part with its operation and `name=value`.
pub fn change(mut input: Input) {
    let scope = input.pick(&SCOPES);
    let mut overrides = Overrides::new();
    for mut part in input.parts() {
        let (operation, text) = (part.byte() as i8, part.text());
        let (name, value) = text.split_once('=').unwrap_or_default();
        let edit = Edit::from_wire(name, operation, Some(value));
        match edit.and_then(|edit| scope.edit(&DEFAULTS, &overrides, &[edit])) {
            Ok(next) => overrides = next,
            Err(refusal) => check_message(refusal),
        }
    }
    match scope {
        Scope::Topic => drop(TopicConfig::resolve(&DEFAULTS, &overrides).unwrap().rules()),
        Scope::Group => drop(GroupConfig::resolve(&DEFAULTS, &overrides).unwrap()),
        _ => put_to_use(&DEFAULTS.with_dynamic(&Overrides::new(), &overrides)),
    }
}

pub fn changes() -> Vec<Vec<u8>> {
    let none = Overrides::new();
    let tables = [
        TopicConfig::describe(&DEFAULTS, &none),
        GroupConfig::describe(&DEFAULTS, &none),
        DEFAULTS.describe(),
    ];
    let mut changes = vec![b"\0\x02leader.replication.throttled.replicas=0:1,1:2".to_vec()];
    for (scope, table) in (0..).zip(tables) {
        for setting in table.into_iter().filter(|setting| !setting.read_only) {
            let edit = format!("{}={}", setting.name, setting.value.unwrap_or_default());
            changes.push([&[scope, Edit::SET as u8], edit.as_bytes()].concat());
        }
    }
    changes
}

pub fn address(input: Input) {
    if let Some(address) = Address::parse(&input.text()) {
        assert_eq!(Address::parse(&address.to_string()), Some(address));
    }
}

pub fn addresses() -> Vec<Vec<u8>> {
    ["a.b-c:9092", "[::1]:1", ":65535"].map(Vec::from).into()
}
