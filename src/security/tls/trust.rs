//! Judges the other end's certificate, by rustls's checks and three allowances that Java makes.
//! The usual guides to `keytool` and `openssl` lead to all three.
//!
//! - A certificate that is itself in the trust store needs no chain.
//! - One of X.509 version 1 counts if an authority in the trust store signed it directly.
//! - One without alternative host names is for the host of its common name.
//!
//! rustls lets any root sign, so only the trust store's authorities are given to it as roots.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::prelude::{ASN1Time, X509Certificate, X509Version, parse_x509_certificate};

use super::names;
use super::stores::Certificates;
use crate::security::SetupError;

#[derive(Debug)]
pub struct Trust {
    certificates: Certificates,
    /// Of them all. A client chooses its certificate by these.
    subjects: Vec<DistinguishedName>,
    roots: Arc<RootCertStore>,
    /// `None` without a root.
    clients: Option<Arc<dyn ClientCertVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
    own: Option<CertificateDer<'static>>,
}

impl Trust {
    pub fn new(certificates: Certificates) -> Result<Self, SetupError> {
        let subjects = as_roots(certificates.iter()).subjects();
        if subjects.is_empty() {
            return Err("the trust store has no well-formed certificate".into());
        }
        let authorities = certificates
            .iter()
            .filter(|it| parse_x509_certificate(it).is_ok_and(|(_, parsed)| is_authority(&parsed)));
        let (roots, provider) = (Arc::new(as_roots(authorities)), Arc::new(super::provider()));
        let algorithms = provider.signature_verification_algorithms;
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider).build();
        Ok(Self {
            certificates,
            subjects,
            roots,
            clients: clients.ok(),
            algorithms,
            own: None,
        })
    }

    /// A server that shows this end's own certificate has its key, whatever host that names.
    pub fn knowing_own(self, certificate: CertificateDer<'static>) -> Self {
        let own = Some(certificate);
        Self { own, ..self }
    }

    pub fn of_clients(self, mandatory: bool) -> Arc<dyn ClientCertVerifier> {
        Arc::new(OfClients {
            trust: self,
            mandatory,
        })
    }

    pub fn of_servers(self, checks_name: bool) -> Arc<dyn ServerCertVerifier> {
        Arc::new(OfServers {
            trust: self,
            checks_name,
        })
    }

    /// Whether a certificate is trusted without rustls's search for a chain.
    fn allows(&self, certificate: &CertificateDer, now: UnixTime) -> bool {
        let Ok((_, parsed)) = parse_x509_certificate(certificate) else {
            return false;
        };
        let now = ASN1Time::from_timestamp(now.as_secs() as i64);
        let is_old = parsed.version() == X509Version::V1;
        now.is_ok_and(|now| parsed.validity().is_valid_at(now))
            && (self.certificates.contains(certificate) || (is_old && self.has_issuer_of(&parsed)))
    }

    /// Only an authority without any limit on names counts, since none is checked here.
    fn has_issuer_of(&self, certificate: &X509Certificate) -> bool {
        let trusted = self.certificates.iter();
        let mut issuers = trusted.filter_map(|issuer| parse_x509_certificate(issuer).ok());
        let (signed, signature) = (&certificate.tbs_certificate, &certificate.signature_value);
        issuers.any(|(_, issuer)| {
            issuer.subject().as_raw() == certificate.issuer().as_raw()
                && is_authority(&issuer)
                && matches!(issuer.name_constraints(), Ok(None))
                && has_signed(
                    &issuer,
                    self.algorithms.all,
                    signed.as_ref(),
                    &signature.data,
                )
        })
    }

    fn check_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(old) = of_version_1(certificate) else {
            return verify_tls12_signature(message, certificate, signed, &self.algorithms);
        };
        let mut schemes = self.algorithms.mapping.iter();
        let is_valid = schemes.any(|(scheme, algorithms)| {
            *scheme == signed.scheme && has_signed(&old, algorithms, message, signed.signature())
        });
        (is_valid.then(HandshakeSignatureValid::assertion))
            .ok_or(CertificateError::BadSignature.into())
    }

    fn check_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(old) = of_version_1(certificate) else {
            return verify_tls13_signature(message, certificate, signed, &self.algorithms);
        };
        let key = old.public_key().raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }
}

fn as_roots<'a>(certificates: impl Iterator<Item = &'a CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.cloned());
    roots
}

/// Whether it may sign others. One of version 1 cannot say, and may if it is its own issuer.
fn is_authority(certificate: &X509Certificate) -> bool {
    if certificate.version() == X509Version::V1 {
        return certificate.subject().as_raw() == certificate.issuer().as_raw();
    }
    let usage = certificate.key_usage();
    certificate.is_ca() && usage.is_ok_and(|it| it.is_none_or(|it| it.value.key_cert_sign()))
}

fn of_version_1(certificate: &[u8]) -> Option<X509Certificate<'_>> {
    let (_, parsed) = parse_x509_certificate(certificate).ok()?;
    (parsed.version() == X509Version::V1).then_some(parsed)
}

fn has_signed(
    signer: &X509Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.public_key().subject_public_key.data;
    let mut outcomes = algorithms
        .iter()
        .map(|it| it.verify_signature(key, message, signature));
    outcomes.any(|outcome| outcome.is_ok())
}

/// The methods that both kinds of verifier have.
macro_rules! signature_checks {
    () => {
        signature_checks!(verify_tls12_signature => check_tls12_signature);
        signature_checks!(verify_tls13_signature => check_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms.supported_schemes()
        }
    };
    ($method:ident => $check:ident) => {
        fn $method(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.trust.$check(message, certificate, signed)
        }
    };
}

#[derive(Debug)]
struct OfClients {
    trust: Trust,
    mandatory: bool,
}

impl ClientCertVerifier for OfClients {
    fn client_auth_mandatory(&self) -> bool {
        self.mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.trust.subjects
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trust.allows(certificate, now) {
            return Ok(ClientCertVerified::assertion());
        }
        let clients = (self.trust.clients.as_ref()).ok_or(CertificateError::UnknownIssuer)?;
        clients.verify_client_cert(certificate, chain, now)
    }

    signature_checks!();
}

#[derive(Debug)]
struct OfServers {
    trust: Trust,
    checks_name: bool,
}

impl ServerCertVerifier for OfServers {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        host: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trust.own.as_deref() == Some(&**certificate) {
            return Ok(ServerCertVerified::assertion());
        }
        if !self.trust.allows(certificate, now) {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let (roots, algorithms) = (&self.trust.roots, self.trust.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
        }
        let is_implied = matches!(host, ServerName::DnsName(host) if names::implied_host(certificate)
            .is_some_and(|implied| implied.eq_ignore_ascii_case(host.as_ref())));
        if self.checks_name && !is_implied {
            if of_version_1(certificate).is_some() {
                return Err(CertificateError::NotValidForName.into());
            }
            verify_server_name(&ParsedCertificate::try_from(certificate)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}
