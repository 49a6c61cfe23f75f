//! Which TLS and SASL settings reach a listener, and that secrets reach nothing else.

use super::*;
use crate::security::Principal;
use crate::security::acl::Subject;

const LISTENERS: &str = "listeners=SSL://:1,SASL_SSL://:2,PEER-TLS://:3\n\
    listener.security.protocol.map=SSL:SSL,SASL_SSL:SASL_SSL,PEER-TLS:SSL\n";

fn secured(file: &str, variables: &[&str]) -> Loaded {
    start(&format!("{LISTENERS}{file}"), variables)
}

#[test]
fn a_listeners_own_setting_counts_before_the_brokers() {
    let variables = [
        "KAFKA_LISTENER_NAME_PEER___TLS_SSL_KEYSTORE_LOCATION=peer",
        "KAFKA_LISTENER_NAME_SASL_SSL_SCRAM_SHA_256_SASL_JAAS_CONFIG=one",
        "KAFKA_LISTENER_NAME_SASL__SSL_SCRAM___SHA___512_SASL_JAAS_CONFIG=other",
        "KAFKA_LISTENER_NAME_SSL_MAX_CONNECTIONS=7",
        "KAFKA_OPTS=-Xmx1g -Djava.security.auth.login.config='/etc/my logins.conf' -server",
    ];
    let config = secured("ssl.keystore.location=all", &variables).config;
    for (listener, key, value) in [
        ("SSL", "ssl.keystore.location", "all"),
        ("PEER-TLS", "ssl.keystore.location", "peer"),
        ("PEER-TLS", "security.protocol", "SSL"),
        ("SASL_SSL", "scram-sha-256.sasl.jaas.config", "one"),
        ("SASL_SSL", "scram-sha-512.sasl.jaas.config", "other"),
        (
            "SASL_SSL",
            "java.security.auth.login.config",
            "/etc/my logins.conf",
        ),
    ] {
        assert_eq!(
            config.security_of(listener).get(key),
            Some(value),
            "{listener} {key}"
        );
    }
    assert_eq!(
        ["SSL", "SASL_SSL"].map(|it| config.max_connections_of(it)),
        [Some(7), None]
    );

    let dynamic = overrides(&["listener.name.ssl.ssl.keystore.location=new"]);
    let properties = config
        .with_dynamic(&Overrides::new(), &dynamic)
        .security_of("SSL");
    assert_eq!(properties.get("ssl.keystore.location"), Some("new"));
}

#[test]
fn a_sasl_listener_demands_certificates_only_by_its_own_setting_and_says_so() {
    let loaded = secured("ssl.client.auth=required", &[]);
    let demand =
        |listener| loaded.config.security_of(listener).get("ssl.client.auth") == Some("required");
    assert_eq!(["SSL", "SASL_SSL"].map(demand), [true, false]);
    assert_says(
        only_warning(&loaded),
        &["listener.name.sasl_ssl.ssl.client.auth"],
    );
}

#[test]
fn a_setting_that_protects_nothing_is_warned_of() {
    let listeners = "listeners=OPEN://:1,SSL://:2,VOTERS://:3\ncontroller.listener.names=VOTERS\n\
        listener.security.protocol.map=OPEN:PLAINTEXT,SSL:SSL,VOTERS:SASL_SSL";
    for (setting, cause) in [
        ("listener.name.open.ssl.client.auth=required", "PLAINTEXT"),
        ("listener.name.ssl.sasl.enabled.mechanisms=PLAIN", "is SSL"),
        ("ssl.client.auth=required", "listener.name.voters."),
        ("super.users=User:admin", "authorizer.class.name"),
        (
            "allow.everyone.if.no.acl.found=false",
            "authorizer.class.name",
        ),
    ] {
        let loaded = start(&format!("{listeners}\n{setting}"), &[]);
        let key = setting.split('=').next().unwrap();
        assert_says(only_warning(&loaded), &[key, cause]);
    }
}

#[test]
fn a_key_that_is_pasted_below_its_setting_is_refused_and_not_repeated() {
    let file = "ssl.keystore.key=\n-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----";
    let message = refusal(file, &[]);
    assert_says(&message, &["line 2", "PEM"]);
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn a_password_is_taken_as_written_and_shown_nowhere() {
    let file = "ssl.key.password='hunter2 #1'\nlistener.name.ssl.ssl.keystore.password=hunter2";
    let Loaded { config, notices } = secured(file, &[]);
    let properties = config.security_of("SSL");
    assert_eq!(properties.get("ssl.key.password"), Some("'hunter2 #1'"));
    let descriptions = config.describe();
    let shown = format!("{config:?} {notices:?} {properties:?} {descriptions:?}");
    assert!(!shown.contains("hunter2"));
    let own = descriptions
        .iter()
        .find(|it| it.name == "listener.name.ssl.ssl.keystore.password");
    assert!(own.is_some_and(|it| it.sensitive && it.source == Source::Static));
}

#[test]
fn security_that_would_be_missing_stops_the_start() {
    for setting in [
        "listener.name.sssl.ssl.client.auth=required",
        "listener.name.ssl.principal.builder.class=com.example.Builder",
        "listener.name.sasl_ssl.plain.sasl.server.callback.handler.class=com.example.Ldap",
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=hunter2",
        "listener.name.ssl.ssl.client.auth=yes",
        "sasl.enabled.mechanisms=PLAIN,OAUTHBEARER",
        "sasl.kerberos.service.name=kafka",
        "delegation.token.secret.key=hunter2",
        "ssl.engine.factory.class=com.example.Engine",
        "ssl.keystore.type=PKCS11",
        "ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----",
        "max.connections.per.ip.overrides=10.0.0.1",
        "max.connection.creation.rate=10",
        "security.inter.broker.protocol=SASL_PLAINTEXT",
        "security.inter.broker.protocol=SASL_SSL\ninter.broker.listener.name=SSL",
    ] {
        let message = refusal(&format!("{LISTENERS}{setting}"), &[]);
        assert_says(&message, &[setting.split('=').next().unwrap()]);
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn security_changes_at_run_time_only_for_one_listener_of_one_broker() {
    let config = secured("", &[]).config;
    for (scope, name, is_allowed) in [
        (
            Scope::ThisBroker,
            "listener.name.ssl.ssl.keystore.location",
            true,
        ),
        (
            Scope::EveryBroker,
            "listener.name.ssl.ssl.keystore.location",
            false,
        ),
        (
            Scope::ThisBroker,
            "listener.name.SSL.ssl.keystore.location",
            false,
        ),
        (Scope::ThisBroker, "ssl.keystore.location", false),
        (
            Scope::ThisBroker,
            "sasl.mechanism.inter.broker.protocol",
            false,
        ),
        (
            Scope::ThisBroker,
            "listener.name.ssl.connections.max.reauth.ms",
            false,
        ),
        (
            Scope::EveryBroker,
            "listener.name.ssl.max.connections",
            true,
        ),
    ] {
        let edit = Edit::from_wire(name, Edit::SET, Some("1")).unwrap();
        let outcome = scope.edit(&config, &Overrides::new(), &[edit]);
        assert_eq!(outcome.is_ok(), is_allowed, "{name}: {outcome:?}");
    }
}

#[test]
fn a_controller_listener_is_not_taken_for_plaintext_beside_secured_ones() {
    let file = "listeners=SSL://:1,CONTROLLER://:2\ncontroller.listener.names=CONTROLLER";
    assert_says(&refusal(file, &[]), &["CONTROLLER needs a protocol"]);
}

#[test]
fn acls_bind_everyone_but_super_users_once_there_is_an_authorizer() {
    const AUTHORIZER: &str =
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let address = [10, 1, 2, 3].into();
    let subject = |settings: &[&str], user| {
        let config = BrokerConfig::from_overrides(settings).unwrap();
        config.subject(&Principal::user(user), address)
    };
    let bound = |user, is_open| Some(Subject::new(&Principal::user(user), address, is_open));

    let settings = [AUTHORIZER, "super.users= User:root ;User:CN=node,O=corp;"];
    assert_eq!(subject(&settings, "root"), None);
    assert_eq!(subject(&settings, "CN=node,O=corp"), None);
    assert_eq!(subject(&settings, "CN=node"), bound("CN=node", false));
    assert_eq!(subject(&[], "alice"), None);
    let open = [AUTHORIZER, "allow.everyone.if.no.acl.found=true"];
    assert_eq!(subject(&open, "alice"), bound("alice", true));
}

#[test]
fn settings_that_would_not_protect_as_meant_stop_the_start() {
    for setting in [
        "authorizer.class.name=com.example.Ranger",
        "super.users=admin",
        "super.users=User:a, User:b",
    ] {
        assert!(
            BrokerConfig::from_overrides(&[setting]).is_err(),
            "{setting}"
        );
    }
}
