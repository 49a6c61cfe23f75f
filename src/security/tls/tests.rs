//! Names, mapping rules, PEM, and whom each end trusts. Stores that `keytool` and `openssl`
//! made are in `tests/interop`.

use std::io;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    KeyUsagePurpose,
};

use super::*;

fn parameters(subject: &[(DnType, &str)], hosts: &[&str]) -> CertificateParams {
    let hosts = Vec::from_iter(hosts.iter().map(ToString::to_string));
    let mut parameters = CertificateParams::new(hosts).unwrap();
    parameters.distinguished_name = DistinguishedName::new();
    for (kind, value) in subject {
        parameters.distinguished_name.push(kind.clone(), *value);
    }
    parameters
}

/// Settings with a self-signed certificate, which is all that they trust.
fn self_signed(parameters: CertificateParams) -> Properties {
    let key = KeyPair::generate().unwrap();
    let certificate = parameters.self_signed(&key).unwrap().pem();
    Properties::from_iter([
        ("ssl.keystore.key", key.serialize_pem()),
        ("ssl.keystore.certificate.chain", certificate.clone()),
        ("ssl.truststore.certificates", certificate),
        ("ssl.client.auth", "required".into()),
    ])
}

fn named(name: &str, hosts: &[&str]) -> Properties {
    self_signed(parameters(&[(DnType::CommonName, name)], hosts))
}

fn no_files(_: &std::path::Path) -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::NotFound.into())
}

fn server(properties: &Properties) -> TlsServer {
    TlsServer::new(properties, &no_files).unwrap()
}

fn connects(client: &Properties, to: &Properties, host: &str) -> bool {
    let client = TlsClient::new(client, &no_files).unwrap();
    server(to).rehearse(&client, host).is_ok()
}

#[test]
fn a_subject_is_spelled_as_java_spells_it() {
    let email = DnType::CustomDnType(vec![1, 2, 840, 113_549, 1, 9, 1]);
    let subject = [
        (DnType::CountryName, "DE"),
        (DnType::OrganizationName, " Müller, Söhne + #1 "),
        (DnType::CommonName, "a=b\\c"),
        (email, "a@b"),
    ];
    let own = server(&self_signed(parameters(&subject, &[])));
    assert_eq!(
        own.principal_of(Some(&own.identity.cert)).unwrap().name(),
        r"1.2.840.113549.1.9.1=#0c03614062,CN=a\=b\\c,O=\ Müller\, Söhne \+ \#1\ ,C=DE"
    );
    assert_eq!(own.principal_of(None), Ok(Principal::anonymous()));
}

#[test]
fn the_first_rule_that_matches_a_whole_subject_names_the_user() {
    let rules = "RULE:^CN=(.*?),OU=Services.*$/$1/L,\n RULE:^CN=(.*?),OU=(.*?),O=x$/$1_at_$20/U, \
                 RULE:CN=a\\/(b)/\\$$1$7/, RULE:CN=/never/";
    let rules = MappingRules::parse(rules).unwrap();
    for (subject, name) in [
        ("CN=Orders,OU=Services,O=x", Some("orders")),
        ("CN=ann,OU=staff,O=x", Some("ANN_AT_STAFF0")),
        ("CN=a/b", Some("$b$7")),
        ("CN=stranger", None),
    ] {
        assert_eq!(rules.apply(subject).as_deref(), name);
    }
    let fallback = MappingRules::parse("RULE:x/y/,DEFAULT").unwrap();
    assert_eq!(fallback.apply("CN=a").as_deref(), Some("CN=a"));
    for flawed in [
        "default",
        "RULE:a/b",
        "RULE:a/b/X",
        "RULE:(/b/",
        "DEFAULT DEFAULT",
    ] {
        assert!(MappingRules::parse(flawed).is_err(), "{flawed}");
    }
}

#[test]
fn a_server_must_be_trusted_current_and_for_the_host_unless_that_check_is_off() {
    let mut own = named("node", &["broker.example", "10.0.0.1"]);
    assert!(connects(&own, &own, "broker.example") && connects(&own, &own, "10.0.0.1"));
    assert!(!connects(&own, &own, "node") && !connects(&own, &own, "10.0.0.2"));
    own.set("ssl.endpoint.identification.algorithm", "");
    assert!(connects(&own, &own, "10.0.0.2"));
    let mut stranger = named("node", &["broker.example"]);
    stranger.set("ssl.client.auth", "none");
    assert!(!connects(&own, &stranger, "broker.example"));

    let mut authority = parameters(&[(DnType::CommonName, "broker.example")], &[]);
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let as_openssl_makes_it = self_signed(authority.clone());
    assert!(connects(
        &as_openssl_makes_it,
        &as_openssl_makes_it,
        "broker.example"
    ));
    assert!(!connects(
        &as_openssl_makes_it,
        &as_openssl_makes_it,
        "other.example"
    ));
    authority.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let expired = self_signed(authority);
    assert!(!connects(&expired, &expired, "broker.example"));
}

#[test]
fn only_an_authority_in_the_trust_store_vouches_for_others() {
    use KeyUsagePurpose::{DigitalSignature, KeyCertSign};
    let authority = || IsCa::Ca(BasicConstraints::Unconstrained);
    for (is_ca, key_usages, vouches) in [
        (authority(), vec![], true),
        (authority(), vec![KeyCertSign], true),
        (authority(), vec![DigitalSignature], false),
        (IsCa::NoCa, vec![], false),
        (IsCa::ExplicitNoCa, vec![KeyCertSign], false),
    ] {
        let mut signer = parameters(&[(DnType::CommonName, "alice")], &[]);
        (signer.is_ca, signer.key_usages) = (is_ca, key_usages);
        let signer = CertifiedIssuer::self_signed(signer, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let signed = parameters(&[(DnType::CommonName, "node")], &[]).signed_by(&key, &signer);

        let mut node = named("node", &[]);
        let mut claimant = node.clone();
        claimant.set("ssl.keystore.key", &key.serialize_pem());
        claimant.set("ssl.keystore.certificate.chain", &signed.unwrap().pem());
        node.set("ssl.truststore.certificates", &signer.pem());
        assert_eq!(connects(&claimant, &node, "node"), vouches);
        assert_eq!(connects(&node, &claimant, "node"), vouches);
    }
}

#[test]
fn a_new_certificate_keeps_the_subject_and_the_hosts_unless_that_is_allowed() {
    let old = server(&named("node", &["a", "b"]));
    assert_eq!(
        server(&named("node", &["c", "b", "a"])).check_succeeds(&old, &Properties::default()),
        Ok(())
    );
    for (mut new, setting) in [
        (named("other", &["a", "b"]), "ssl.allow.dn.changes"),
        (named("node", &["a"]), "ssl.allow.san.changes"),
    ] {
        let refusal = server(&new).check_succeeds(&old, &new).unwrap_err();
        assert!(refusal.to_string().contains(setting), "{refusal}");
        new.set(setting, "true");
        assert_eq!(server(&new).check_succeeds(&old, &new), Ok(()));
    }
}

#[test]
fn pem_is_read_whatever_became_of_its_line_ends() {
    let own = named("node", &[]);
    for line_end in ["", " ", "\r\n", "\\n"] {
        let mut flattened = own.clone();
        for key in ["ssl.keystore.key", "ssl.keystore.certificate.chain"] {
            flattened.set(key, &own.get(key).unwrap().replace('\n', line_end));
        }
        assert!(connects(&own, &flattened, "node"), "{line_end:?}");
    }
}

#[test]
fn settings_that_give_no_tls_are_refused_with_their_cure() {
    let other = named("other", &[]);
    for (key, value, cure) in [
        ("ssl.keystore.key", "", "no private key"),
        (
            "ssl.keystore.key",
            other.get("ssl.keystore.key").unwrap(),
            "not the one for its key",
        ),
        ("ssl.keystore.certificate.chain", "", "no certificate"),
        ("ssl.keystore.location", "store.jks", "not both"),
        ("ssl.truststore.certificates", "", "whom to trust"),
        ("ssl.enabled.protocols", "TLSv1.1", "TLSv1.2 and TLSv1.3"),
        (
            "ssl.cipher.suites",
            "TLS_RSA_WITH_AES_128_CBC_SHA",
            "TLS_AES_128_GCM_SHA256",
        ),
    ] {
        let mut properties = named("node", &[]);
        properties.set(key, value);
        let refusal = TlsServer::new(&properties, &no_files).err().unwrap();
        assert!(refusal.to_string().contains(cure), "{refusal}");
    }
}

#[test]
fn a_file_that_is_no_store_is_refused_by_name() {
    let mut random = fastrand::Rng::with_seed(3);
    let properties = Properties::from_iter([
        ("ssl.keystore.location", "store.jks"),
        ("ssl.keystore.password", "hunter2"),
    ]);
    let starts: [&[u8]; 4] = [
        b"",
        b"\x30\x82",
        b"\xFE\xED\xFE\xED",
        b"-----BEGIN CERTIFICATE-----",
    ];
    for start in starts.repeat(50) {
        let mut file = vec![0; random.usize(..100)];
        random.fill(&mut file);
        let read = |_: &_| Ok([start, &file].concat());
        let refusal = TlsServer::new(&properties, &read)
            .err()
            .unwrap()
            .to_string();
        assert!(
            refusal.contains("store.jks") && !refusal.contains("hunter2"),
            "{refusal}"
        );
    }
}
