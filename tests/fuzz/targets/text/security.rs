//! JAAS, both ends of a SASL login, principal rules, certificates' names and PEM.
//!
//! Nobody may be admitted without the password. No file is read: `read` is given the input.

use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use corelog::security::sasl::{
    Account, Decoy, Door, Introduction, Login, Outcome, Progress, Realm, ScramUsers,
};
use corelog::security::tls::{MappingRules, TlsServer};
use corelog::security::{Principal, Properties};
use rcgen::{CertificateParams, DnType, DnValue, KeyPair};

use super::settings::check_message;
use crate::targets::input::{Input, joined};

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const PASSWORD: &str = "sesame";
const MODULE: &str = r#"org.apache.kafka.common.security.plain.PlainLoginModule required
    username=alice password='sesame' user_alice="sesame" note="a\"\n;";"#;
const SCRAM_USERS: &str = r#"SCRAM-SHA-256=[name=alice,password=sesame],
    SCRAM-SHA-512=[name="alice",password="sesame"]"#;

static REALM: LazyLock<Realm> = LazyLock::new(|| {
    let properties = Properties::from_iter([
        ("sasl.enabled.mechanisms", &*MECHANISMS.join(",")),
        ("sasl.jaas.config", MODULE),
        ("corelog.scram.users", SCRAM_USERS),
        ("sasl.server.max.receive.size", "4096"),
    ]);
    Realm::new(&properties, &Decoy::random(), &no_file).unwrap()
});

static SERVER: LazyLock<TlsServer> = LazyLock::new(|| tls_server(&self_signed().1).unwrap());

fn no_file(_: &Path) -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::NotFound.into())
}

fn door() -> Door<'static> {
    Door {
        realm: &REALM,
        stored_users: &ScramUsers::default,
        api_versions: &|_, _| None,
    }
}

/// The setting that the text is for, and the text. The JAAS file's contents are the same text.
pub fn jaas(mut input: Input) {
    let key = input.pick(&[
        "sasl.jaas.config",
        "java.security.auth.login.config",
        "corelog.scram.users",
    ]);
    let properties = Properties::from_iter([
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.jaas.config", MODULE),
        (key, &input.text()),
    ]);
    let read = |_: &Path| Ok(input.0.to_vec());
    let realm = Realm::new(&properties, &Decoy::random(), &read).err();
    let account = Account::new(&properties, &read).err();
    realm.into_iter().chain(account).for_each(check_message);
}

pub fn jaas_texts() -> Vec<Vec<u8>> {
    let file = format!("\u{FEFF}/* a */ KafkaServer {{ // b\r\n{MODULE}\n}};\nClient {{ }};");
    let texts = [
        format!("\0{MODULE}"),
        format!("\x01{file}"),
        format!("\x02{SCRAM_USERS}"),
    ];
    texts.map(Vec::from).into()
}

/// A mechanism, and the bare tokens that follow a handshake of version 0.
pub fn tokens(mut input: Input) {
    let mechanism = input.pick(&MECHANISMS);
    let header = b"\0\x11\0\0\0\0\0\0\xFF\xFF";
    let length = (mechanism.len() as u16).to_be_bytes();
    let handshake = [&header[..], &length, mechanism.as_bytes()].concat();
    let mut login = Login::default();
    let outcome = login.receive(handshake.into(), &door()).outcome;
    assert_eq!(outcome, Outcome::Unfinished);
    for token in input.parts() {
        match login.receive(token.0.to_vec().into(), &door()).outcome {
            Outcome::Unfinished => {}
            Outcome::Admitted(_) => return assert!(token.text().ends_with(PASSWORD)),
            Outcome::Refused(cause) => return check_message(cause),
        }
    }
}

pub fn token_lists() -> Vec<Vec<u8>> {
    vec![
        format!("\0alice\0alice\0{PASSWORD}").into(),
        joined(["\x01n,a=alice,n=alice,r=abc,x=y", "c=biws,r=abc,p=AAAA"]),
        joined(["\x02y,,n=a=2Cb=3D,r=,tokenauth=false"]),
    ]
}

/// A whole login between both ends, in which one of the frames is patched.
pub fn conversation(mut input: Input) {
    let properties = [
        ("sasl.mechanism", input.pick(&MECHANISMS[..2])),
        ("sasl.jaas.config", MODULE),
    ];
    let account = Account::new(&Properties::from_iter(properties), &no_file).unwrap();
    let (patched, mut numbers) = (input.byte(), 0..);
    let mut carry = |mut frame: Vec<u8>| {
        if numbers.next() == Some(patched) {
            input.patch(&mut frame);
        }
        frame.into()
    };
    let mut login = Login::default();
    let (mut introduction, first) = Introduction::start(Arc::new(account), 0);
    let mut progress = Ok(first);
    while let Ok(Progress::Send(frame)) = progress {
        let step = login.receive(carry(frame), &door());
        if let Outcome::Admitted(session) = &step.outcome {
            assert_eq!(session.principal, Principal::user("alice"));
        }
        let Some(answer) = step.answer else { return };
        progress = introduction.receive(carry(answer));
        if step.outcome != Outcome::Unfinished {
            break;
        }
    }
    progress.err().into_iter().for_each(check_message);
}

pub fn conversations() -> Vec<Vec<u8>> {
    let patching = |frame| [0, 1].map(|mechanism| vec![mechanism, frame, 0, 0, 30, b'x']);
    (0..7).flat_map(patching).collect()
}

/// The rules, and a subject to apply them to.
pub fn principal_rules(mut input: Input) {
    match MappingRules::parse(&input.part().text()) {
        Ok(rules) => drop(rules.apply(&input.text())),
        Err(error) => check_message(error),
    }
}

pub fn rule_lists() -> Vec<Vec<u8>> {
    let rules = r"RULE:^CN=(.*?),O=(.*)$/$1\/$20\$/L, RULE:a/b/U,DEFAULT";
    vec![joined([rules, "CN=Alice,O=Shop"])]
}

/// A certificate, and its key and itself as PEM.
fn self_signed() -> (Vec<u8>, String) {
    let mut parameters = CertificateParams::new(["localhost".to_owned()]).unwrap();
    let subject = &mut parameters.distinguished_name;
    subject.push(DnType::OrganizationName, " Müller, Söhne + #1 ");
    subject.push(
        DnType::LocalityName,
        DnValue::BmpString("Köln".try_into().unwrap()),
    );
    subject.push(DnType::CustomDnType(vec![1, 2, 3]), "a@b");
    let key = KeyPair::generate().unwrap();
    let certificate = parameters.self_signed(&key).unwrap();
    let pem = key.serialize_pem() + &certificate.pem();
    (certificate.der().to_vec(), pem)
}

fn tls_server(pem: &str) -> Option<TlsServer> {
    let properties = Properties::from_iter([
        ("ssl.keystore.key", pem),
        ("ssl.truststore.certificates", pem),
        ("ssl.client.auth", "required"),
    ]);
    let server = TlsServer::new(&properties, &no_file);
    server.map_err(check_message).ok()
}

pub fn certificate(input: Input) {
    let principal = SERVER.principal_of(Some(&[input.0.into()]));
    principal.err().into_iter().for_each(check_message);
}

pub fn certificates() -> Vec<Vec<u8>> {
    vec![self_signed().0]
}

pub fn pem(input: Input) {
    if let Some(server) = tls_server(&input.text()) {
        let succession = server.check_succeeds(&SERVER, &Properties::default());
        succession.err().into_iter().for_each(check_message);
    }
}

pub fn pem_texts() -> Vec<Vec<u8>> {
    let (_, pem) = self_signed();
    vec![pem.replace('\n', "\\n").into(), pem.into()]
}
