//! Sizes, durations and times as people write and read them: `100MiB`, `7d`.
//!
//! A plain number is in Kafka's unit, which is bytes or milliseconds.

use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;

use crate::model::{Timestamp, excerpt};

/// The first millisecond of the year 10000, which RFC 3339 cannot write.
const TIME_MAX: u64 = 253_402_300_800_000;
/// Of a duration with units. With more, its parts can add up to a sum on which `humantime` panics.
const DURATION_DIGITS_MAX: usize = 12;

/// Text that is not the quantity that was asked for.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct UnitError {
    text: String,
    expected: &'static str,
}

fn expected(expected: &'static str, text: &str) -> UnitError {
    let text = excerpt(text).to_owned();
    UnitError { text, expected }
}

/// Bytes, which fit Kafka's signed numbers. `MB` is 1000 kB, and `MiB` 1024 KiB.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    let size = text.parse().ok().map(|ByteSize(size)| size);
    // Many write a hundred thousand as 100.000.
    let splits_bytes = text.contains('.') && !text.contains(char::is_alphabetic);
    size.filter(|&size| i64::try_from(size).is_ok() && !splits_bytes)
        .ok_or_else(|| expected("a size such as 1048576, 100MB or 1.5GiB", text))
}

/// Whole milliseconds, which fit Kafka's signed numbers.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let plain = text.trim().parse().map(Duration::from_millis).ok();
    let is_short = text.bytes().filter(u8::is_ascii_digit).count() <= DURATION_DIGITS_MAX;
    let with_units = is_short.then(|| humantime::parse_duration(text.trim()).ok());
    (plain.or(with_units.flatten()))
        .filter(|duration| duration.subsec_nanos().is_multiple_of(1_000_000))
        .filter(|duration| i64::try_from(duration.as_millis()).is_ok())
        .ok_or_else(|| expected("a duration such as 500ms, 90s, 12h or 7d", text))
}

/// Milliseconds since 1970, a date or a time in UTC, or how long before `now`.
pub fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp, UnitError> {
    let text = text.trim();
    // Seconds, or the whole time of day, may be left out.
    let completions = ["", ":00", "T00:00:00"].map(|rest| format!("{text}{rest}"));
    let date = (completions.iter()).find_map(|it| humantime::parse_rfc3339_weak(it).ok());
    // After a fraction of a second, `humantime` takes any zone for UTC.
    let is_utc = text.split_once('+').is_none_or(|(_, zone)| zone == "00:00");
    let date = (date.filter(|_| is_utc)).and_then(|date| date.duration_since(UNIX_EPOCH).ok());
    let ago = |duration: Duration| now.0.saturating_sub(duration.as_millis() as i64).max(0);
    let milliseconds = (text.parse().ok())
        .or(date.map(|date| date.as_millis() as i64))
        .or(parse_duration(text).ok().map(ago));
    milliseconds.and_then(Timestamp::from_wire).ok_or_else(|| {
        let forms = "a time in UTC such as 2027-01-31T09:30:00, or an age such as 2h";
        expected(forms, text)
    })
}

/// As in `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// The two largest units, as in `7d` and `1h 30m`.
pub fn duration(duration: Duration) -> String {
    const UNITS: [(&str, u128); 5] = [
        ("d", 86_400_000),
        ("h", 3_600_000),
        ("m", 60_000),
        ("s", 1000),
        ("ms", 1),
    ];
    let mut rest = duration.as_millis();
    let mut parts = Vec::new();
    let fitting = (UNITS.iter()).skip_while(|(_, length)| *length > duration.as_millis());
    for (unit, length) in fitting.take(2) {
        if rest >= *length {
            parts.push(format!("{}{unit}", rest / length));
        }
        rest %= length;
    }
    match parts.is_empty() {
        true => "0ms".to_owned(),
        false => parts.join(" "),
    }
}

/// In UTC, or as its number if a producer gave a time that no calendar has.
pub fn time(timestamp: Timestamp) -> String {
    match u64::try_from(timestamp.0) {
        Ok(since) if since < TIME_MAX => {
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(since)).to_string()
        }
        _ => timestamp.to_string(),
    }
}

enum Quantity {
    Bytes,
    Milliseconds,
}

impl Quantity {
    fn of_config(name: &str) -> Option<Self> {
        let sizes = [".bytes", ".buffer.size", ".throttled.rate"];
        if sizes.iter().any(|end| name.ends_with(end)) {
            return Some(Self::Bytes);
        }
        name.ends_with(".ms").then_some(Self::Milliseconds)
    }
}

/// What a broker takes for the config `name`: `retention.ms=7d` gives `604800000`.
pub fn config_value(name: &str, text: &str) -> Result<String, UnitError> {
    Ok(match Quantity::of_config(name) {
        Some(_) if text.trim().parse::<i64>().is_ok() => text.trim().to_owned(),
        Some(Quantity::Bytes) => parse_size(text)?.to_string(),
        Some(Quantity::Milliseconds) => parse_duration(text)?.as_millis().to_string(),
        None => text.to_owned(),
    })
}

/// What a config's number means, if it is a size or a duration.
pub fn readable_config(name: &str, value: &str) -> Option<String> {
    let (quantity, number) = (Quantity::of_config(name)?, value.parse::<i64>().ok()?);
    if number == i64::MAX || (number == -1 && name.contains("retention")) {
        return Some("unlimited".to_owned());
    }
    let number = u64::try_from(number).ok()?;
    Some(match quantity {
        Quantity::Bytes => size(number),
        Quantity::Milliseconds => duration(Duration::from_millis(number)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn configs_take_units_and_plain_numbers() {
        for (name, text, value) in [
            ("retention.ms", "7d", "604800000"),
            ("retention.ms", "1h 30m", "5400000"),
            ("retention.ms", "315360000000ms", "315360000000"),
            ("retention.ms", "-1", "-1"),
            ("segment.bytes", "100MiB", "104857600"),
            ("segment.bytes", "1.5 GB", "1500000000"),
            ("segment.bytes", " 4096", "4096"),
            ("cleanup.policy", "7d", "7d"),
        ] {
            assert_eq!(config_value(name, text).unwrap(), value);
        }
    }

    #[test]
    fn a_wrong_or_overflowing_quantity_is_refused() {
        for text in ["", "7d", "-1GiB", "9EiB", "99999999999999999999999"] {
            assert!(config_value("retention.bytes", text).is_err(), "{text}");
        }
        for text in ["", "1GiB", "-7d", "999999999999d"] {
            assert!(config_value("retention.ms", text).is_err(), "{text}");
        }
    }

    #[test]
    fn parts_that_add_up_to_the_largest_duration_are_refused() {
        assert!(parse_duration("18446744073709551615s 1000ms").is_err());
        assert!(parse_duration("584542046090y 19767615s 1000ms").is_err());
    }

    #[test]
    fn a_fraction_of_kafkas_unit_is_refused_and_not_rounded_down() {
        assert!(config_value("retention.bytes", "100.000").is_err());
        assert!(config_value("retention.ms", "500us").is_err());
    }

    #[test]
    fn a_time_in_another_zone_is_not_taken_for_utc() {
        let read = |text| parse_time(text, Timestamp(0));
        assert!(read("2027-01-31T09:30:00.000+02:00").is_err());
        assert!(read("2027-01-31T09:30:00+02:00").is_err());
        assert_eq!(read("1970-01-01T00:00:01.500+00:00"), Ok(Timestamp(1500)));
    }

    #[test]
    fn numbers_are_explained_in_their_largest_units() {
        let readable = |name, value| readable_config(name, value).unwrap();
        assert_eq!(readable("retention.ms", "2678400000"), "31d");
        assert_eq!(readable("segment.ms", "5400001"), "1h 30m");
        assert_eq!(readable("segment.jitter.ms", "0"), "0ms");
        assert_eq!(readable("retention.bytes", "-1"), "unlimited");
        assert_eq!(readable("segment.bytes", "1073741824"), "1.0 GiB");
    }

    #[test]
    fn a_time_is_a_date_a_number_or_an_age() {
        let read = |text| parse_time(text, Timestamp(10_000_000)).map(time);
        for (text, expected) in [
            ("2027-01-31", "2027-01-31T00:00:00.000Z"),
            ("2027-01-31 09:30", "2027-01-31T09:30:00.000Z"),
            ("2027-01-31T09:30:05.250Z", "2027-01-31T09:30:05.250Z"),
            ("1500", "1970-01-01T00:00:01.500Z"),
            ("2h", "1970-01-01T00:46:40.000Z"),
        ] {
            assert_eq!(read(text).unwrap(), expected);
        }
        assert!(read("-1").is_err() && read("yesterday").is_err());
        assert_eq!(time(Timestamp(i64::MAX)), i64::MAX.to_string());
    }
}
