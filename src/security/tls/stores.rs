//! Keys and certificates out of PEM text, PKCS#12 and JKS.
//!
//! A store's first bytes tell its format, whatever `ssl.keystore.type` says. Java is as lenient
//! between JKS and PKCS#12, and `keytool` has long written the latter into files named `.jks`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use p12_keystore::{Pkcs12Archive, Pkcs12ImportPolicy, Pkcs12Limits};
use pkcs8::PrivateKeyInfoRef;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;

use super::names::der;
use crate::security::properties::{read_named, text_of};
use crate::security::{Properties, ReadFile, SetupError};

/// Where the Apache and Confluent images look for what `*_FILENAME` and `*_CREDENTIALS` name.
const IMAGE_SECRETS: &str = "/etc/kafka/secrets";

/// Debian's and Red Hat's bundles of public authorities.
const SYSTEM_BUNDLES: [&str; 2] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
];

const JKS_MAGIC: [u8; 4] = [0xFE, 0xED, 0xFE, 0xED];

/// Tags of DER.
const INTEGER: u8 = 0x02;
const BITS: u8 = 0x03;
const OCTETS: u8 = 0x04;
const SEQUENCE: u8 = 0x30;
const EXPLICIT: u8 = 0xA0;

pub type Certificates = Vec<CertificateDer<'static>>;

#[derive(Default)]
struct Contents {
    key: Option<PrivateKeyDer<'static>>,
    /// With a key, its chain. Otherwise all that are trusted.
    certificates: Certificates,
}

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Identity { key_password: Option<&'a str> },
    Trusted,
}

pub struct Stores<'a> {
    pub properties: &'a Properties,
    pub read: ReadFile<'a>,
}

impl Stores<'_> {
    /// This end's key and chain, if any are set.
    pub fn identity(&self) -> Result<Option<Arc<CertifiedKey>>, SetupError> {
        let key_password = self.password("ssl.key")?;
        let key_password = key_password.as_deref();
        let inline = ["ssl.keystore.key", "ssl.keystore.certificate.chain"];
        let store = self.open("ssl.keystore", &inline, Wanted::Identity { key_password })?;
        let certified = store.map(|(source, contents)| {
            certify(contents).map_err(|problem| format!("{source}: {problem}").into())
        });
        certified.transpose()
    }

    /// The certificates that this end trusts, if any are set.
    pub fn trusted(&self) -> Result<Option<Certificates>, SetupError> {
        let inline = ["ssl.truststore.certificates"];
        match self.open("ssl.truststore", &inline, Wanted::Trusted)? {
            Some((source, contents)) if contents.certificates.is_empty() => {
                Err(format!("{source}: it holds no certificate").into())
            }
            store => Ok(store.map(|(_, contents)| contents.certificates)),
        }
    }

    pub fn trusted_by_the_system(&self) -> Result<Certificates, SetupError> {
        let mut bundles = SYSTEM_BUNDLES.iter().map(|path| (self.read)(path.as_ref()));
        let bundle = bundles.find_map(Result::ok).ok_or(
            "this machine has no bundle of authorities: set ssl.truststore.location or \
             ssl.truststore.certificates",
        )?;
        Ok(read_pem(&text_of(&bundle), Wanted::Trusted)?.certificates)
    }

    /// A store's contents, after the words by which a message should name it.
    fn open(
        &self,
        store: &str,
        inline: &[&str],
        wanted: Wanted,
    ) -> Result<Option<(String, Contents)>, SetupError> {
        let texts = Vec::from_iter(inline.iter().filter_map(|key| self.properties.get(key)));
        let inline = inline.join(" and ");
        let (source, contents) = match (self.location(store), texts.is_empty()) {
            (None, true) => return Ok(None),
            (None, false) => (inline, read_pem(&texts.concat(), wanted)),
            (Some((setting, _)), false) => {
                return Err(format!("set either {setting} or {inline}, not both").into());
            }
            (Some((setting, path)), true) => {
                let file = read_named(self.read, &setting, &path)?;
                let password = self.password(store)?;
                let contents = match file.first() {
                    _ if file.starts_with(&JKS_MAGIC) => {
                        read_jks(&file, password.as_deref(), wanted)
                    }
                    Some(&SEQUENCE) => read_pkcs12(&file, &password.unwrap_or_default(), wanted),
                    _ => read_pem(&text_of(&file), wanted),
                };
                (format!("{path:?}, which {setting} names"), contents)
            }
        };
        let contents = contents.map_err(|problem| format!("{source}: {problem}"))?;
        Ok(Some((source, contents)))
    }

    fn location(&self, store: &str) -> Option<(String, PathBuf)> {
        let key = format!("{store}.location");
        let own = self.properties.get(&key).map(PathBuf::from);
        (own.map(|path| (key, path))).or_else(|| self.image_secret(&format!("{store}.filename")))
    }

    fn password(&self, of: &str) -> Result<Option<String>, SetupError> {
        if let Some(password) = self.properties.get(&format!("{of}.password")) {
            return Ok(Some(password.to_owned()));
        }
        let Some((variable, path)) = self.image_secret(&format!("{of}.credentials")) else {
            return Ok(None);
        };
        let file = read_named(self.read, &variable, &path)?;
        Ok(Some(text_of(&file).trim().to_owned()))
    }

    /// The variable for a key that only images have, and the file that it names.
    fn image_secret(&self, key: &str) -> Option<(String, PathBuf)> {
        let path = Path::new(IMAGE_SECRETS).join(self.properties.get(key)?);
        let variable = format!("KAFKA_{}", key.replace('.', "_").to_uppercase());
        Some((variable, path))
    }
}

fn certify(Contents { key, certificates }: Contents) -> Result<Arc<CertifiedKey>, &'static str> {
    let key = key.ok_or("it holds no private key")?;
    let first = certificates.first().ok_or("it holds no certificate")?;
    // rustls can compare the two only in certificates of X.509 version 3.
    let (_, parsed) = x509_parser::parse_x509_certificate(first)
        .map_err(|_| "its first certificate is malformed")?;
    let public = parsed.public_key();
    let key = with_public_point(&key, &public.subject_public_key.data).unwrap_or(key);
    let key = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|_| {
        "its key must be its certificate's, and RSA of 2048 to 4096 bits, ECDSA on P-256 or \
         P-384, or Ed25519"
    })?;
    if key.public_key().as_deref() != Some(public.raw) {
        return Err("its first certificate is not the one for its key");
    }
    Ok(Arc::new(CertifiedKey::new(certificates, key)))
}

/// Java stores a key on a curve without its public point, which ring demands and checks.
/// `None` for any other key.
fn with_public_point(key: &PrivateKeyDer, point: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let info = PrivateKeyInfoRef::try_from(key.secret_der()).ok()?;
    let [SEQUENCE, _, fields @ ..] = info.private_key.as_bytes() else {
        return None;
    };
    let (&size, scalar) = fields
        .strip_prefix(&[INTEGER, 1, 1, OCTETS])?
        .split_first()?;
    let point = der(EXPLICIT + 1, &der(BITS, &[&[0], point].concat()));
    let whole = der(SEQUENCE, &[fields, &point].concat());
    (scalar.len() == usize::from(size)).then(|| PrivateKeyDer::Sec1(whole.into()))
}

/// In a properties file or a variable, PEM loses its line ends or has `\n` for them.
fn read_pem(text: &str, wanted: Wanted) -> Result<Contents, String> {
    if !text.contains("-----BEGIN ") {
        return Err("it is not PEM, PKCS#12 or JKS".to_owned());
    }
    let mut contents = Contents::default();
    for block in text.split("-----BEGIN ").skip(1) {
        let parts = block
            .split_once("-----END ")
            .and_then(|(block, _)| block.split_once("-----"));
        let (label, body) = parts.ok_or("a PEM block has no END line")?;
        if body.contains("Proc-Type:") {
            return Err("its key has OpenSSL's old encryption: run `openssl pkcs8 -topk8`".into());
        }
        let body = body.replace("\\n", "").replace(char::is_whitespace, "");
        let bytes = (STANDARD.decode(body)).map_err(|_| "a PEM block is not base64")?;
        match (label, wanted) {
            ("CERTIFICATE", _) => contents.certificates.push(bytes.into()),
            ("ENCRYPTED PRIVATE KEY", Wanted::Identity { key_password }) => {
                let password = key_password.ok_or("its key is encrypted: set ssl.key.password")?;
                contents.key = Some(decrypt_key(&bytes, password)?);
            }
            ("PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY", Wanted::Identity { .. }) => {
                contents.key = Some(bytes.try_into().map_err(|_| "its key is malformed")?);
            }
            _ => {}
        }
    }
    Ok(contents)
}

/// Reads the key as the one entry of a PKCS#12 store. Only that library has `PBE-SHA1-3DES`,
/// which Kafka's users choose because Java cannot read what OpenSSL writes by default.
fn decrypt_key(encrypted: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, String> {
    const DATA: &[u8] = b"\x06\x09\x2A\x86\x48\x86\xF7\x0D\x01\x07\x01";
    const SHROUDED_KEY: &[u8] = b"\x06\x0B\x2A\x86\x48\x86\xF7\x0D\x01\x0C\x0A\x01\x02";
    const VERSION_3: &[u8] = &[INTEGER, 1, 3];
    let typed = |kind, value: &[u8]| der(SEQUENCE, &[kind, &der(EXPLICIT, value)[..]].concat());
    let data_of = |entry: Vec<u8>| typed(DATA, &der(OCTETS, &der(SEQUENCE, &entry)));
    let safes = data_of(data_of(typed(SHROUDED_KEY, encrypted)));
    let store = der(SEQUENCE, &[VERSION_3, &safes].concat());
    let archive =
        Pkcs12Archive::from_pkcs12_with_limits(&store, password, &Pkcs12Limits::default());
    let bag = archive.ok().and_then(|mut archive| archive.keys.pop());
    let bag = bag.ok_or("ssl.key.password does not open its key, which needs AES or 3DES")?;
    Ok(pkcs8_key(bag.key.as_der()))
}

fn read_pkcs12(file: &[u8], password: &str, wanted: Wanted) -> Result<Contents, String> {
    let unreadable = |cause| format!("its password is wrong, or it is no PKCS#12 store ({cause})");
    let owned = |certificate: &p12_keystore::Certificate| certificate.as_der().to_vec().into();
    if let Wanted::Trusted = wanted {
        let archive =
            Pkcs12Archive::from_pkcs12_with_limits(file, password, &Pkcs12Limits::default());
        let mut bags = archive.map_err(unreadable)?.certs;
        // Like Java, trust a key's own certificate and not the rest of its chain. OpenSSL
        // marks nothing as trusted, so a store without a key is trusted as a whole.
        if bags.iter().any(|bag| bag.local_key_id.is_some()) {
            bags.retain(|bag| bag.trusted || bag.local_key_id.is_some());
        }
        return Ok(Contents {
            key: None,
            certificates: bags.iter().map(|bag| owned(&bag.cert)).collect(),
        });
    }
    let store = p12_keystore::KeyStore::from_pkcs12(file, password, Pkcs12ImportPolicy::Strict);
    let store = store.map_err(unreadable)?;
    let contents = store.private_key_chain().map(|(_, chain)| Contents {
        key: Some(pkcs8_key(chain.key().as_der())),
        certificates: chain.certs().iter().map(owned).collect(),
    });
    Ok(contents.unwrap_or_default())
}

fn read_jks(file: &[u8], password: Option<&str>, wanted: Wanted) -> Result<Contents, String> {
    // The library checks the digest only after it has believed the lengths in the file, and
    // only for an ASCII password. As in Java, without a password nothing is checked.
    let (body, stored_digest) = file.split_last_chunk::<20>().ok_or("it is cut short")?;
    if let Some(password) = password {
        let signed = [&utf16(password.as_bytes()), &b"Mighty Aphrodite"[..], body].concat();
        if digest(&SHA1_FOR_LEGACY_USE_ONLY, &signed).as_ref() != stored_digest {
            return Err("its password is wrong, or it is damaged".to_owned());
        }
    }
    let mut store = jks::KeyStore::with_options(jks::KeyStoreOptions {
        ordered_aliases: true,
        case_exact_aliases: true,
        password_bytes: utf16,
        ..Default::default()
    });
    match store.load(file, &[]) {
        Ok(()) | Err(jks::KeyStoreError::InvalidDigest) => {}
        Err(cause) => return Err(format!("it is damaged ({cause})")),
    }
    let aliases = store.aliases();
    let Wanted::Identity { key_password } = wanted else {
        let own = |alias: &String| match store.get_trusted_certificate_entry(alias) {
            Ok(entry) => Some(entry.certificate),
            Err(_) => (store
                .get_private_key_entry_certificate_chain(alias)
                .ok()?
                .into_iter())
            .next(),
        };
        let certificates = aliases.iter().filter_map(own);
        return Ok(Contents {
            key: None,
            certificates: certificates.map(|it| it.content.into()).collect(),
        });
    };
    let password = password.ok_or("it needs ssl.keystore.password")?;
    let Some(alias) = aliases.iter().find(|it| store.is_private_key_entry(it)) else {
        return Ok(Contents::default());
    };
    let entry = store.get_private_key_entry(alias, key_password.unwrap_or(password).as_bytes());
    let entry = entry.map_err(|_| "ssl.key.password does not open its key")?;
    let chain = entry.certificate_chain.into_iter();
    Ok(Contents {
        key: Some(pkcs8_key(&entry.private_key)),
        certificates: chain.map(|it| it.content.into()).collect(),
    })
}

fn utf16(password: &[u8]) -> Vec<u8> {
    let password = String::from_utf8_lossy(password);
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

fn pkcs8_key(bytes: &[u8]) -> PrivateKeyDer<'static> {
    PrivatePkcs8KeyDer::from(bytes.to_vec()).into()
}
