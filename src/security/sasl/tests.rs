//! SCRAM against its RFC's example, JAAS as people write it, and both ends of a login.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::scram::{Challenge, Claim};
use super::*;
use crate::security::{Principal, Properties, SetupError};

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
const SCRAM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";

/// The example of RFC 7677.
mod rfc {
    pub const CLIENT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    pub const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    pub const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
    pub const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    pub const CHALLENGE: &str =
        "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
    pub const LAST: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                            p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
    pub const VERIFIER: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
}

fn challenge(first: &str) -> Option<(Challenge, String)> {
    let (hash, salt) = (ScramHash::Sha256, STANDARD.decode(rfc::SALT).unwrap());
    let credential = Credential::new(
        hash,
        &hash.salt_password("pencil", &salt, 4096),
        &salt,
        4096,
    );
    Challenge::new(hash, first, rfc::SERVER_NONCE, |_| credential)
}

/// The last message of a client that knows the password, and begins it with `opening`.
fn proving(opening: &str) -> String {
    let (hash, salt) = (ScramHash::Sha256, STANDARD.decode(rfc::SALT).unwrap());
    let key = hash.sign(&hash.salt_password("pencil", &salt, 4096), b"Client Key");
    let transcript = format!("{},{},{opening}", &rfc::FIRST[3..], rfc::CHALLENGE);
    let signature = hash.sign(&hash.digest(&key), transcript.as_bytes());
    let proof = Vec::from_iter(key.iter().zip(signature).map(|(a, b)| a ^ b));
    format!("{opening},p={}", STANDARD.encode(proof))
}

#[test]
fn both_ends_of_scram_say_what_the_rfc_says() {
    let (server, answer) = challenge(rfc::FIRST).unwrap();
    assert_eq!(answer, rfc::CHALLENGE);
    assert_eq!(server.verify(rfc::LAST).unwrap(), rfc::VERIFIER);

    let (client, first) = Claim::new(ScramHash::Sha256, "user", rfc::CLIENT_NONCE.into());
    let proof = client.prove(rfc::CHALLENGE, "pencil").unwrap();
    assert_eq!(
        [&first, &proof.message, &proof.verifier],
        [rfc::FIRST, rfc::LAST, rfc::VERIFIER]
    );
}

#[test]
fn a_nonce_may_have_the_clients_part_twice_and_nothing_else() {
    let (server, _) = challenge(rfc::FIRST).unwrap();
    let (own, other) = (rfc::CLIENT_NONCE, rfc::SERVER_NONCE);
    for (opening, is_admitted) in [
        (format!("c=biws,r={own}{other}"), true),
        (format!("c=biws,r={own}{own}{other}"), true),
        (format!("c=biws,r=x{own}{other}"), false),
        (format!("c=biws,r={own}{other}x"), false),
        (format!("c=biws,r={own}"), false),
        (format!("c=eSws,r={own}{other}"), false),
    ] {
        assert_eq!(
            server.verify(&proving(&opening)).is_some(),
            is_admitted,
            "{opening}"
        );
    }
    let (signed, proof) = rfc::LAST.rsplit_once("p=").unwrap();
    let proof = STANDARD.decode(proof).unwrap();
    for wrong in [&[][..], &proof[..31], &[&proof[..], &[0]].concat()] {
        assert_eq!(
            server.verify(&format!("{signed}p={}", STANDARD.encode(wrong))),
            None
        );
    }
}

#[test]
fn scram_refuses_what_it_does_not_offer() {
    assert_eq!(
        challenge("n,a=a=2Cb=3D,n=a=2Cb=3D,r=x,more=1")
            .unwrap()
            .0
            .user,
        "a,b="
    );
    for first in [
        "",
        "n,,n=user",
        "p=tls-unique,,n=user,r=x",
        "n,a=admin,n=user,r=x",
        "n,,m=needed,n=user,r=x",
        "n,,n=user,r=x,tokenauth=true",
    ] {
        assert!(challenge(first).is_none(), "{first}");
    }
    let (client, _) = Claim::new(ScramHash::Sha256, "user", "mine".into());
    for weak in [
        "r=other,s=AA==,i=4096",
        "r=mine+,s=AA==,i=1",
        "r=mine+,s=AA==,i=999999999",
    ] {
        assert!(client.prove(weak, "pencil").is_none(), "{weak}");
    }
}

fn realm_of(settings: &[(&str, &str)], file: &[u8], decoy: &Decoy) -> Result<Realm, SetupError> {
    let mut properties = Properties::from_iter([
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("sasl.server.max.receive.size", "1000"),
        ("listener.name", "outside"),
        ("java.security.auth.login.config", "logins.conf"),
    ]);
    settings
        .iter()
        .for_each(|(key, value)| properties.set(key, value));
    Realm::new(&properties, decoy, &|_| Ok(file.to_vec()))
}

fn from_file(file: &str) -> Result<Realm, SetupError> {
    realm_of(&[], file.as_bytes(), &Decoy::random())
}

#[test]
fn a_jaas_file_is_read_however_it_was_saved() {
    let file = format!(
        "# users\nClient {{ com.example.Other optional; }};\n/* for\nbrokers */ KafkaServer{{\n\
         \t{PLAIN}\n  user_alice = \"a;{{//\\\"é\\\\\" // hers\n user_bob='b b' user_eve=word;\n{SCRAM};}}"
    );
    let utf16 = Vec::from_iter(
        format!("\u{feff}{file}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    let texts = [
        file.replace('\n', "\r\n"),
        file.replace('\n', "\r"),
        format!("\u{feff}{file};\n\n"),
    ];
    for saved in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let realm = realm_of(&[], &saved, &Decoy::random()).unwrap();
        for (user, password) in [("alice", "a;{//\"é\\"), ("bob", "b b"), ("eve", "word")] {
            assert!(realm.has_password(user, password), "{user}");
            assert!(!realm.has_password(user, "") && !realm.has_password("nobody", password));
        }
    }
}

#[test]
fn the_most_specific_jaas_configuration_is_the_only_one_that_counts() {
    let module = |user| format!("{PLAIN} user_{user}=\"secret\";");
    let for_all = format!("KafkaServer {{ {} }};", module("all"));
    let both = format!(
        "{for_all} outside.KafkaServer {{ {} }};",
        module("listener")
    );
    let (own, bare) = (module("mechanism"), module("bare"));
    let settings = [
        ("sasl.jaas.config", &*bare),
        ("plain.sasl.jaas.config", &*own),
    ];
    for (settings, file, expected) in [
        (&settings[..], &*both, "mechanism"),
        (&settings[..1], &both, "listener"),
        (&settings[..1], &for_all, "all"),
        (&settings[..1], "", "bare"),
    ] {
        let realm = realm_of(settings, file.as_bytes(), &Decoy::random()).unwrap();
        let mut users = vec!["mechanism", "listener", "all", "bare"];
        users.retain(|user| realm.has_password(user, "secret"));
        assert_eq!(users, [expected]);
    }
}

#[test]
fn a_flaw_in_a_jaas_file_is_named_by_its_line_and_never_by_its_text() {
    for (modules, cure) in [
        (format!("{PLAIN}\nuser_a=\"hunter2\"\n"), "`;` in line 3"),
        (
            format!("{PLAIN}\nuser_a=\"hunter2\n\";"),
            "quote that begins in line 2",
        ),
        (format!("{PLAIN}\nuser_a=“hunter2”;"), "straight quotes"),
        (format!("{PLAIN} user_a=my hunter2;"), "`=` in line 1"),
        (
            format!("{PLAIN} user_a=\"${{hunter2}}\";"),
            "the value itself",
        ),
        (
            format!("{PLAIN} username=\"a\" password=\"hunter2\";"),
            "no users",
        ),
        (format!("{PLAIN} user_a=\"hunter2\"; /*"), "comment"),
        (
            "com.example.Ldap required bind=\"hunter2\";".into(),
            "only login modules",
        ),
        ("hunter2 hunter2;".into(), "`required`"),
    ] {
        let message = from_file(&format!("KafkaServer {{ {modules} }};"))
            .err()
            .unwrap()
            .to_string();
        assert!(
            message.contains(cure) && !message.contains("hunter2"),
            "{message}"
        );
    }
}

fn full_realm(decoy: &Decoy) -> Realm {
    let settings = [
        (
            "sasl.enabled.mechanisms",
            "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        ),
        (
            "plain.sasl.jaas.config",
            &format!("{PLAIN} \"user_a,b\"=\"pa]ss\" user_c=\"pa]ss\";"),
        ),
        (
            "corelog.scram.users",
            "SCRAM-SHA-256=[name=\"a,b\",password=\"pa]ss\"], SCRAM-SHA-512=[name=\"a,b\",password=\"pa]ss\"]",
        ),
        ("connections.max.reauth.ms", "5000"),
        ("plain.connections.max.reauth.ms", "0"),
    ];
    realm_of(&settings, b"", decoy).unwrap()
}

/// What each end makes of a login, after `tamper` has had each of the client's frames.
fn converse(
    mut login: Login,
    realm: &Realm,
    (mechanism, user, password): (Mechanism, &str, &str),
    mut tamper: impl FnMut(&mut Vec<u8>),
) -> (Outcome, Option<Result<Progress, String>>) {
    let module = format!("{SCRAM} username=\"{user}\" password=\"{password}\";");
    let properties = [
        ("sasl.mechanism", mechanism.name()),
        ("sasl.jaas.config", &module),
    ];
    let no_files = |_: &_| Err(io::ErrorKind::NotFound.into());
    let account = Account::new(&Properties::from_iter(properties), &no_files).unwrap();
    let (mut introduction, mut progress) = Introduction::start(Arc::new(account), 7);
    let door = Door {
        realm,
        stored_users: &ScramUsers::default,
        api_versions: &|_, _| None,
    };
    loop {
        let Progress::Send(mut frame) = progress else {
            panic!("the client is done before the server");
        };
        tamper(&mut frame);
        let Step { answer, outcome } = login.receive(frame.into(), &door);
        match (
            outcome,
            answer.map(|answer| introduction.receive(answer.into())),
        ) {
            (Outcome::Unfinished, Some(Ok(next))) => progress = next,
            ended => return ended,
        }
    }
}

#[test]
fn a_wrong_password_and_an_unknown_user_end_alike_by_every_mechanism() {
    let realm = full_realm(&Decoy::random());
    for mechanism in Mechanism::ALL {
        let attempt =
            |user, word| converse(Login::default(), &realm, (mechanism, user, word), |_| ());
        let (Outcome::Admitted(session), client) = attempt("a,b", "pa]ss") else {
            panic!("{mechanism:?} failed");
        };
        let lifetime = (mechanism != Mechanism::Plain).then_some(Duration::from_secs(5));
        assert_eq!(
            (session.principal, session.lifetime),
            (Principal::user("a,b"), lifetime)
        );
        assert_eq!(client, Some(Ok(Progress::Admitted { lifetime })));

        let [wrong, unknown] = [("a,b", "guess"), ("x,y", "pa]ss")].map(|(user, password)| {
            let (server, client) = attempt(user, password);
            (server, client.unwrap().unwrap_err().replace(user, ""))
        });
        assert_eq!(wrong, unknown);
        assert_eq!(
            wrong.0,
            Outcome::Refused(LoginError::Credentials(mechanism))
        );
    }
}

#[test]
fn a_second_login_must_be_of_the_same_user_by_the_same_mechanism() {
    let realm = full_realm(&Decoy::random());
    let attempt = |login, by, user| converse(login, &realm, (by, user, "pa]ss"), |_| ()).0;
    let Outcome::Admitted(first) = attempt(Login::default(), Mechanism::Plain, "a,b") else {
        panic!("the first login failed");
    };
    let again = |by, user| attempt(Login::renewing(first.clone()), by, user);
    assert_eq!(
        again(Mechanism::Plain, "a,b"),
        Outcome::Admitted(first.clone())
    );
    for (by, user) in [(Mechanism::Plain, "c"), (Mechanism::ALL[1], "a,b")] {
        assert_eq!(again(by, user), Outcome::Refused(LoginError::Changed));
    }
}

#[test]
fn no_damage_to_a_login_admits_anyone_without_the_password() {
    let (realm, mut random) = (full_realm(&Decoy::random()), fastrand::Rng::with_seed(9));
    for round in 0..600 {
        let mechanism = Mechanism::ALL[usize::from(round % 4 == 0)];
        let damage = |frame: &mut Vec<u8>| {
            let place = random.usize(..frame.len());
            match random.u8(..6) {
                0 => frame.truncate(place),
                1 => frame[place] = random.u8(..),
                2 => frame[place] = 0xFF,
                _ => {}
            }
        };
        let (outcome, _) = converse(
            Login::default(),
            &realm,
            (mechanism, "a,b", "a guess"),
            damage,
        );
        assert!(!matches!(outcome, Outcome::Admitted(_)), "round {round}");
    }
}

#[test]
fn a_decoy_is_steady_and_looks_like_the_work_of_kafkas_tools() {
    let hash = ScramHash::Sha512;
    let decoy = Decoy::random().resembling(&Credential::new(hash, b"salted", b"salt", 8192));
    let [one, other] = [full_realm(&decoy), full_realm(&decoy)];
    let shown = |realm: &Realm, user| {
        let credential = realm.credential(user, hash, &ScramUsers::default());
        (
            String::from_utf8(credential.salt).unwrap(),
            credential.iterations,
        )
    };
    for user in ["a,b", "nobody"] {
        let (salt, iterations) = shown(&one, user);
        assert!((20..=26).contains(&salt.len()) && salt.chars().all(|it| it.is_digit(36)));
        assert_eq!(iterations, 8192);
        assert_eq!(shown(&other, user), (salt, iterations));
        assert_ne!(
            shown(&full_realm(&Decoy::random()), user).0,
            shown(&one, user).0
        );
    }
    assert_ne!(shown(&one, "nobody"), shown(&one, "somebody"));
}
