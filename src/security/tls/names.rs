//! The names in a certificate. A subject is spelled as Java spells it, since ACLs and mapping
//! rules that were written for Kafka compare that text.

use x509_parser::der_parser::asn1_rs::Tag;
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;
use x509_parser::x509::{AttributeTypeAndValue, RelativeDistinguishedName};

/// The only attributes that RFC 2253 has a word for.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// By RFC 2253: `CN=alice,O=Shop`, the certificate's last part first.
pub fn subject(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    let part = |part: &RelativeDistinguishedName| Vec::from_iter(part.iter().map(spell)).join("+");
    let mut parts = Vec::from_iter(certificate.subject().iter().map(part));
    parts.reverse();
    Some(parts.join(","))
}

/// The subject's alternative names, each with its kind.
pub fn alternatives(certificate: &[u8]) -> Vec<String> {
    let Ok((_, certificate)) = parse_x509_certificate(certificate) else {
        return Vec::new();
    };
    let extension = certificate.subject_alternative_name().ok().flatten();
    let names = extension.iter().flat_map(|it| &it.value.general_names);
    names.map(ToString::to_string).collect()
}

/// The common name, which Java takes for the host's if no alternative name is one.
pub fn implied_host(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    let extension = certificate.subject_alternative_name().ok()?;
    let mut names = extension.iter().flat_map(|it| &it.value.general_names);
    if names.any(|name| matches!(name, GeneralName::DNSName(_))) {
        return None;
    }
    let common_name = certificate.subject().iter_common_name().last()?;
    common_name.as_str().ok().map(str::to_owned)
}

fn spell(attribute: &AttributeTypeAndValue) -> String {
    let id = attribute.attr_type().to_id_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == id);
    let (tag, bytes) = (attribute.attr_value().tag(), attribute.as_slice());
    let text = match tag {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            String::from_utf8(bytes.to_vec()).ok()
        }
        Tag::T61String => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => Some(
            encoding_rs::UTF_16BE
                .decode_without_bom_handling(bytes)
                .0
                .into(),
        ),
        _ => None,
    };
    let key = keyword.map_or(id.as_str(), |(_, keyword)| keyword);
    match keyword.and(text) {
        Some(text) => format!("{key}={}", escape(&text)),
        None => format!("{key}=#{}", hex::encode(der(tag.0 as u8, bytes))),
    }
}

fn escape(text: &str) -> String {
    let blank = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(blank).len()..text.trim_end_matches(blank).len();
    let spell = |(place, letter): (usize, char)| match letter {
        '\0' => "\\00".to_owned(),
        _ if ",=+<>#;\"\\".contains(letter) || !inner.contains(&place) => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    text.char_indices().map(spell).collect()
}

/// One value in the encoding of certificates and keys.
pub fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let digits = contents.len().to_be_bytes();
    let digits = &digits[contents.len().leading_zeros() as usize / 8..];
    match contents.len() {
        short @ ..0x80 => [&[tag, short as u8], contents].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], digits, contents].concat(),
    }
}
