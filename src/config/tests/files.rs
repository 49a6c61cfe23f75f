//! Settings files, as people save and type them.

use std::path::PathBuf;

use super::*;

const CLEAN: &str = "num.partitions=6\nlog.dirs=/srv/données,/srv/b\ndelete.topic.enable=false\n";

#[test]
fn without_settings_only_loopback_is_opened_and_data_stays_out_of_temporary_folders() {
    let Loaded { config, notices } = start("", &[]);
    assert_eq!(notices, []);
    assert_eq!(config.log_dirs, [PathBuf::from("./corelog-data")]);
    assert_eq!(
        (&*config.listeners[0].host, config.listeners[0].port),
        ("127.0.0.1", 9092)
    );
    let http = config.http_listener.unwrap();
    assert_eq!(
        (&*http.host, http.port, http.chosen),
        ("127.0.0.1", 10_092, false)
    );
    assert!(config.sync);
}

#[test]
fn an_override_beats_a_variable_which_beats_the_file() {
    let file = b"num.partitions=2\ngroup.max.size=2\nfetch.max.bytes=2000";
    let mut inputs = inputs(file, &["KAFKA_NUM_PARTITIONS=3", "KAFKA_GROUP_MAX_SIZE=3"]);
    inputs.overrides.push("num.partitions=4".to_owned());
    let config = load(&inputs).unwrap().config;
    let values = (
        config.num_partitions,
        config.group_max_size,
        config.fetch_max_bytes,
    );
    assert_eq!(values, (4, 3, 2000));
}

#[test]
fn a_file_means_the_same_however_it_was_saved_or_typed() {
    let expected = start(CLEAN, &[]).config;
    assert_eq!(
        expected.log_dirs,
        ["/srv/données", "/srv/b"].map(PathBuf::from)
    );
    for file in [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', " \t\n\n  "),
        CLEAN.replace('=', " = "),
        CLEAN.replace('=', "\u{a0}=\u{a0}"),
        CLEAN.replace('=', ": "),
        CLEAN.replace('=', "=\"").replace('\n', "\"\n"),
        CLEAN.replace('=', "='").replace('\n', "'\n"),
        CLEAN.replace(',', ", \\\n    "),
        CLEAN.replace("=6", "=6  # one for each core"),
        CLEAN.replace("=6", "=\"6\" #six"),
        CLEAN.replace("false", "False").replace("num.p", "Num.P"),
        CLEAN.trim_end().to_owned() + "\\",
        CLEAN.repeat(2),
        format!("# from C:\\users\\me\n! note\n{CLEAN}"),
    ] {
        let loaded = start(&file, &[]);
        assert_eq!(loaded.notices, [], "{file:?}");
        assert_eq!(loaded.config.describe(), expected.describe(), "{file:?}");
    }
}

#[test]
fn a_line_that_would_need_a_guess_is_refused_with_its_number() {
    for (line, cure) in [
        ("log.dirs=/srv/a # fast disk", "plain paths"),
        ("log.dirs=/srv/a;/srv/b", "commas"),
        ("log.dirs=\"/srv/a\",\"/srv/b\"", "quotes"),
        ("log.dirs=~/data", "`~`"),
        ("log.dirs=${DATA}", "`$`"),
        ("log.dirs=/srv/a,", "commas"),
        ("log.segment.bytes=1GB", "whole number"),
        ("log.retention.ms=86,400,000", "whole number"),
        ("delete.topic.enable=no", "true or false"),
        ("delete.topic.enable", "true or false"),
        ("log_dirs=/srv/a", "log.dirs=value"),
        ("KAFKA_LOG_DIRS=/srv/a", "log.dirs=value"),
        (
            "export KAFKA_ZOOKEEPER_CONNECT=zk:2181",
            "zookeeper.connect=value",
        ),
        ("log.dirs=C:\\users", "backslash"),
    ] {
        assert_says(
            &refusal(&format!("# first\n{line}"), &[]),
            &["line 2 of", cure],
        );
    }
}

#[test]
fn bytes_that_are_not_utf8_matter_only_in_a_value() {
    let outcome = |file: &[u8]| load(&inputs(file, &[])).map_err(|error| error.to_string());
    assert_eq!(
        outcome(b"num.partitions=2\n# caf\xe9")
            .unwrap()
            .config
            .num_partitions,
        2
    );
    assert_says(
        &outcome(b"log.dirs=caf\xe9").unwrap_err(),
        &["line 1", "UTF-8"],
    );
    assert_says(
        &outcome(b"n\0u\0m\0").unwrap_err(),
        &["server.properties", "UTF-8"],
    );
}

#[test]
fn of_two_values_the_last_counts_and_both_lines_are_named() {
    let loaded = start("num.partitions=2\n\nnum.partitions=5", &[]);
    assert_eq!(loaded.config.num_partitions, 5);
    assert_says(only_warning(&loaded), &["line 1", "line 3"]);
}

#[test]
fn a_file_without_settings_gets_a_warning() {
    assert_says(only_warning(&start("\n", &[])), &["has no settings"]);
}

#[test]
fn an_unknown_key_gets_one_warning_with_the_nearest_name() {
    let loaded = start("log.retension.hours=5", &[]);
    assert_says(
        only_warning(&loaded),
        &["log.retension.hours", "is log.retention.hours"],
    );
}

#[test]
fn keys_without_effect_share_one_notice_for_each_reason() {
    let file = "num.io.threads=6\nlistener.name.a.num.network.threads=2\n\
                share.coordinator.threads=2\nshare.coordinator.state.topic.min.isr=1";
    match &start(file, &[]).notices[..] {
        [Notice::Information(notice)] => assert_says(notice, &["threads", "min.isr", "Share"]),
        notices => panic!("{notices:?}"),
    }
}

#[test]
fn all_that_stops_a_start_is_named_at_once_and_no_secret_is() {
    let file = "ssl.keystore.key=hunter2\nauthorizer.class.name=Acls\nssl.provider=x\n\
                listener.name.a.gssapi.sasl.jaas.config=hunter2\nnum.partitions=0\nssl.typo=hunter2";
    let message = refusal(file, &[]);
    for line in 1..=6 {
        assert_says(&message, &[&format!("line {line} of")]);
    }
    assert!(!message.contains("hunter2"), "{message}");

    let loaded = start("my.password=hunter2\nmy.password=hunter3", &[]);
    assert!(!format!("{loaded:?}").contains("hunter"));
    let error = BrokerConfig::from_overrides(&["ssl.key.password:hunter2"]).unwrap_err();
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

#[test]
fn a_security_setting_at_its_default_does_not_stop_a_start() {
    let file = "authorizer.class.name=\nssl.client.auth=none\n\
                security.inter.broker.protocol=PLAINTEXT";
    assert_eq!(start(file, &[]).notices, []);
}

#[test]
fn a_key_cannot_forge_a_line_of_the_log() {
    let loaded = start("x\\nready=1", &[]);
    assert!(!only_warning(&loaded).contains('\n'));
}
