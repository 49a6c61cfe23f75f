//! What one listener offers to those who log in, and the users that its settings name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use regex::Regex;
use subtle::ConstantTimeEq;

use super::{Credential, Decoy, Mechanism, ScramEdit, ScramHash, ScramUsers, jaas};
use crate::security::{Properties, ReadFile, SetupError};

const SCRAM_USERS: &str = "corelog.scram.users";
const LIFETIME: &str = "connections.max.reauth.ms";

pub struct Realm {
    /// Each with how long a login by it lasts. Zero is for good.
    pub(super) mechanisms: BTreeMap<Mechanism, Duration>,
    /// The digest of each password, so that a comparison does not show its length.
    plain_users: HashMap<String, Vec<u8>>,
    scram_users: ScramUsers,
    decoy: Decoy,
    pub frame_size_max: usize,
}

/// What a password was found to fit. It tells later whether the user still has that password.
pub struct Proof {
    pub mechanism: Mechanism,
    verifier: Vec<u8>,
}

impl Realm {
    pub fn new(properties: &Properties, decoy: &Decoy, read: ReadFile) -> Result<Self, SetupError> {
        let unusable = || {
            format!(
                "sasl.enabled.mechanisms must name only {}",
                Mechanism::CHOICES
            )
        };
        let (mut mechanisms, mut plain_users) = (BTreeMap::new(), HashMap::new());
        for name in properties.list("sasl.enabled.mechanisms") {
            let mechanism = Mechanism::named(name).ok_or_else(unusable)?;
            let own = format!("{}.{LIFETIME}", name.to_lowercase());
            let key = properties.get(&own).map_or(LIFETIME, |_| &own);
            mechanisms.insert(mechanism, properties.milliseconds(key));
            // SCRAM takes no users from them, but must not pass over a module of another kind.
            let modules = jaas::modules(properties, mechanism, read)?;
            if mechanism == Mechanism::Plain {
                plain_users = users_of(&modules)?;
            }
        }
        if mechanisms.is_empty() {
            return Err(unusable().into());
        }
        let frame_size_max = properties.number("sasl.server.max.receive.size");
        Ok(Self {
            mechanisms,
            plain_users,
            scram_users: parse_scram_users(properties.get(SCRAM_USERS).unwrap_or_default(), decoy)?,
            decoy: decoy.clone(),
            frame_size_max: frame_size_max.unwrap_or_default() as usize,
        })
    }

    /// The SCRAM users alone, whatever mechanisms `properties` enable.
    pub fn of_scram_users(properties: &Properties) -> Result<Self, SetupError> {
        let (decoy, mechanisms) = (Decoy::random(), ScramHash::ALL.map(Mechanism::Scram));
        Ok(Self {
            mechanisms: mechanisms.map(|it| (it, Duration::ZERO)).into(),
            plain_users: HashMap::new(),
            scram_users: parse_scram_users(
                properties.get(SCRAM_USERS).unwrap_or_default(),
                &decoy,
            )?,
            decoy,
            frame_size_max: 0,
        })
    }

    /// Checks a password that came by another way than SASL. This takes milliseconds, and as many
    /// for an unknown user. Of the mechanisms that it fits, the proof names the strongest.
    pub fn prove(&self, user: &str, password: &str, stored: &ScramUsers) -> Option<Proof> {
        let fits = |mechanism: &&Mechanism| match **mechanism {
            Mechanism::Plain => self.has_password(user, password),
            Mechanism::Scram(hash) => self.credential(user, hash, stored).fits(hash, password),
        };
        let mechanism = *self.mechanisms.keys().rev().find(fits)?;
        let verifier = self.verifier(user, mechanism, stored)?;
        (!password.is_empty()).then_some(Proof {
            mechanism,
            verifier,
        })
    }

    /// False once the user is deleted or has another password.
    pub fn upholds(&self, user: &str, proof: &Proof, stored: &ScramUsers) -> bool {
        self.offers(proof.mechanism)
            && self.verifier(user, proof.mechanism, stored).as_ref() == Some(&proof.verifier)
    }

    fn verifier(&self, user: &str, mechanism: Mechanism, stored: &ScramUsers) -> Option<Vec<u8>> {
        match mechanism {
            Mechanism::Plain => self.plain_users.get(user).cloned(),
            Mechanism::Scram(hash) => Some(self.credential(user, hash, stored).stored_key),
        }
    }

    pub fn offers(&self, mechanism: Mechanism) -> bool {
        self.mechanisms.contains_key(&mechanism)
    }

    /// Whether anyone can log in by a mechanism without a stored credential.
    pub fn has_own_users(&self, mechanism: Mechanism) -> bool {
        match mechanism {
            Mechanism::Plain => !self.plain_users.is_empty(),
            Mechanism::Scram(hash) => self.scram_users.to_edits().any(|it| it.hash == hash),
        }
    }

    pub(super) fn has_password(&self, user: &str, password: &str) -> bool {
        let given = ScramHash::Sha256.digest(password.as_bytes());
        let known = self.plain_users.get(user);
        let is_equal: bool = known.unwrap_or(&given).ct_eq(&given).into();
        is_equal & known.is_some()
    }

    /// A stored credential counts before one from the settings. Everyone costs a decoy's time.
    pub(super) fn credential(
        &self,
        user: &str,
        hash: ScramHash,
        stored: &ScramUsers,
    ) -> Credential {
        let decoy = self.decoy.credential(user, hash);
        let real = stored.get(user, hash).or(self.scram_users.get(user, hash));
        real.map_or(&decoy, |credential| credential).clone()
    }
}

fn users_of(modules: &[jaas::Module]) -> Result<HashMap<String, Vec<u8>>, SetupError> {
    let mut users = HashMap::new();
    for module in modules.iter().filter(|it| it.is_for(Mechanism::Plain)) {
        for (key, password) in &module.options {
            if let Some(user) = key.strip_prefix("user_") {
                let digest = ScramHash::Sha256.digest(password.as_bytes());
                users.entry(user.to_owned()).or_insert(digest);
            }
        }
    }
    if users.is_empty() {
        return Err(
            "PLAIN has no users: give the PlainLoginModule options like \
                    user_alice=\"password\", in sasl.jaas.config or in the KafkaServer section of \
                    the JAAS file"
                .into(),
        );
    }
    Ok(users)
}

/// Reads what `kafka-storage format --add-scram` takes. Each user gets the salt of its decoy.
fn parse_scram_users(mut text: &str, decoy: &Decoy) -> Result<ScramUsers, SetupError> {
    const VALUE: &str = r#"(?:"([^"]+)"|([^,\]"]+))"#;
    let syntax = format!(r"^([\w-]+)=\[name={VALUE},\s*password={VALUE}\][\s,;]*");
    let syntax = Regex::new(&syntax).expect("the pattern is valid");
    let mut users = ScramUsers::default();
    while !text.is_empty() {
        let parts = syntax.captures(text).map(|parts| parts.extract());
        let parts =
            parts.map(|(all, [name, user, word])| (all, Mechanism::named(name), user, word));
        let Some((all, Some(Mechanism::Scram(hash)), user, password)) = parts else {
            let form = "SCRAM-SHA-256=[name=admin,password=secret]";
            return Err(format!("write each of {SCRAM_USERS} as {form}, or with 512").into());
        };
        let Credential {
            salt, iterations, ..
        } = decoy.credential(user, hash);
        let salted = hash.salt_password(password, &salt, iterations);
        users.apply(&ScramEdit {
            user: user.into(),
            hash,
            credential: Some(Arc::new(Credential::new(hash, &salted, &salt, iterations))),
        });
        text = &text[all.len()..];
    }
    Ok(users)
}
