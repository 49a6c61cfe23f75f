//! The environments of container images.

use super::*;
use crate::model::NodeId;

#[test]
fn the_spellings_of_all_three_images_are_read() {
    for cluster_id in [
        "CLUSTER_ID=abc",
        "KAFKA_CLUSTER_ID=abc",
        "KAFKA_KRAFT_CLUSTER_ID=abc",
    ] {
        let variables = [
            cluster_id,
            "KAFKA_BROKER_ID=4",
            "KAFKA_CFG_NUM_PARTITIONS=\"3\"",
            "KAFKA_CORELOG_SHARDS=2",
        ];
        let Loaded { config, notices } = start("", &variables);
        assert_eq!(notices, []);
        assert_eq!(config.cluster_id.as_deref(), Some("abc"));
        let values = (config.node_id, config.num_partitions, config.shards);
        assert_eq!(values, (NodeId(4), 3, Some(2)));
    }
}

#[test]
fn two_variables_for_one_setting_must_agree() {
    start(
        "",
        &[
            "KAFKA_NODE_ID=1",
            "KAFKA_CFG_NODE_ID=1",
            "KAFKA_BROKER_ID=1",
        ],
    );
    for other in ["KAFKA_CFG_NODE_ID", "KAFKA_BROKER_ID"] {
        let message = refusal("", &["KAFKA_NODE_ID=1", &format!("{other}=2")]);
        assert_says(&message, &["KAFKA_NODE_ID", other]);
    }
}

#[test]
fn variables_of_the_jvm_and_of_kubernetes_are_silent() {
    let loaded = start(
        "",
        &[
            "PATH=/bin",
            "KAFKA_OPTS=-Dfile.encoding=UTF-8",
            "KAFKA_JVM_PERFORMANCE_OPTS=-server",
            "KAFKA_JMX_HOSTNAME=localhost",
            "KAFKA_TOOLS_LOG4J_LOGLEVEL=ERROR",
            "KAFKA_PORT=tcp://10.0.0.1:9092",
            "KAFKA_PORT_9092_TCP_ADDR=10.0.0.1",
            "KAFKA_SERVICE_PORT_CLIENTS=9092",
            "KAFKA_SSL_SERVICE_HOST=10.0.0.2",
            "KAFKA_UI_PORT=tcp://10.0.0.3:80",
            "KAFKA_ZOOKEEPER_CONNECT=",
        ],
    );
    assert_eq!(loaded.notices, []);
    assert_eq!(loaded.config, BrokerConfig::default());
}

#[test]
fn what_only_an_images_script_understands_is_refused_with_its_replacement() {
    for (variable, replacement) in [
        ("KAFKA_CREATE_TOPICS=orders:3:1", "kafka-topics --create"),
        (
            "KAFKA_ADVERTISED_HOST_NAME=kafka",
            "KAFKA_ADVERTISED_LISTENERS",
        ),
        ("KAFKA_PORT=9094", "KAFKA_LISTENERS"),
        ("BROKER_ID_COMMAND=hostname", "KAFKA_NODE_ID"),
        ("KAFKA_CLIENT_PASSWORDS=hunter2", "SASL"),
        (
            "KAFKA_CERTIFICATE_PASSWORD=hunter2",
            "ssl.keystore.location",
        ),
    ] {
        let message = refusal("", &[variable]);
        assert_says(
            &message,
            &[variable.split('=').next().unwrap(), replacement],
        );
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_misspelled_variable_is_answered_in_its_own_spelling() {
    let loaded = start("", &["KAFKA_CFG_NUM_PARTITION=3"]);
    assert_says(only_warning(&loaded), &["is KAFKA_CFG_NUM_PARTITIONS"]);
}

#[test]
fn a_blank_data_folder_is_not_taken_for_the_default() {
    assert_says(&refusal("", &["KAFKA_LOG_DIRS="]), &["log.dirs", "empty"]);
}
