//! What the commands and the dashboard read and show: units, times, partitions and users' bytes.

use corelog::admin::{Selection, text, units};
use corelog::model::Timestamp;

use super::settings::check_message;
use crate::targets::Input;

const NOW: Timestamp = Timestamp(1_800_000_000_000);

/// Read as every kind of argument. What is shown of one must not read as more.
pub fn argument(input: Input) {
    let given = input.text();
    if let Ok(size) = units::parse_size(&given) {
        units::size(size);
    }
    if let Ok(duration) = units::parse_duration(&given) {
        let shown = units::parse_duration(&units::duration(duration));
        assert!(shown.into_iter().all(|shown| shown <= duration));
    }
    match units::parse_time(&given, NOW) {
        Ok(time) => assert_eq!(units::parse_time(&units::time(time), NOW), Ok(time)),
        Err(error) => check_message(error),
    }
    for name in ["retention.ms", "retention.bytes"] {
        if let Ok(value) = units::config_value(name, &given) {
            value.parse::<i64>().unwrap();
            units::readable_config(name, &value);
        }
    }
    given
        .parse::<Selection>()
        .err()
        .into_iter()
        .for_each(check_message);
}

pub fn arguments() -> Vec<Vec<u8>> {
    let arguments = [
        "1.5GiB",
        "1h 30.5m",
        "7d",
        "18446744073709551615s 1000ms",
        "-1",
        "2027-01-31T09:30:00.5Z",
        "orders:0,2",
    ];
    arguments.map(Vec::from).into()
}

/// What is shown has no control character, and JSON keeps its meaning.
pub fn shown(input: Input) {
    let safe = text::shown_bytes(input.0);
    assert!(!safe.contains(char::is_control), "{safe:?}");
    assert_eq!(text::shown(&safe), safe);

    let json = serde_json::to_string(&input.text()).unwrap();
    let safe = text::shown_json(&json);
    assert!(!safe.contains(char::is_control), "{safe:?}");
    assert_eq!(serde_json::from_str::<String>(&safe).unwrap(), input.text());
}

pub fn values() -> Vec<Vec<u8>> {
    vec!["a\n\x1b[0m\u{202e}\u{e0001}é".into(), vec![0, 0xFF]]
}
