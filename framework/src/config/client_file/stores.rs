//! Java's trust store and key store.

use std::fs::File;
use std::io::Read;

use regex_lite::Regex;

use super::{Property, Translation};

const MAX_STORE_BYTES: u64 = 16 << 20;
const TRUST: &str = "kafka.ssl.ca.location";
const IDENTITY: &str = "kafka.ssl.key.location";

/// A store's stated type says little: Java opens PKCS#12 as JKS, and keytool makes it under any name.
enum Store {
    Pem,
    Pkcs12(Vec<u8>),
}

impl Translation<'_> {
    pub(super) fn take_stores(&mut self) {
        self.take("ssl.truststore.type");
        self.take("ssl.keystore.type");
        self.take_trust_store();
        self.take_key_store();
        for (java, ours) in [
            ("ssl.truststore.certificates", "ssl.ca.pem"),
            ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
            ("ssl.keystore.key", "ssl.key.pem"),
        ] {
            if let Some(pem) = self.take(java) {
                self.set_property(&pem, ours, &with_line_breaks(&pem.value));
            }
        }
        let host_check = "ssl.endpoint.identification.algorithm";
        if let Some(off) = self.unread.get_mut(host_check).filter(|check| check.value.is_empty()) {
            off.value = "none".into();
        }
        // OpenSSL has other names for them, and its own choice is sound.
        if self.unread.get("ssl.cipher.suites").is_some_and(|suites| suites.value.contains("TLS_")) {
            self.pass_over(|name| name == "ssl.cipher.suites");
        }
    }

    fn take_trust_store(&mut self) {
        let password =
            self.take("ssl.truststore.password").map(|password| password.value).unwrap_or_default();
        let location = self.take("ssl.truststore.location");
        let Some(location) = location.filter(|_| !(self.is_settled)(TRUST)) else { return };
        match self.open(&location, TRUST) {
            Some(Store::Pem) => self.set_property(&location, "ssl.ca.location", &location.value),
            Some(Store::Pkcs12(bytes)) => match certificates_in(&bytes, &password) {
                Some(pem) => self.set_property(&location, "ssl.ca.pem", &pem),
                None => self.refuse(
                    &location,
                    TRUST,
                    "cannot be opened; check ssl.truststore.password or, if its ciphers are old, export it with \
                     `keytool -list -rfc -keystore FILE > ca.pem` and name that file",
                ),
            },
            None => {}
        }
    }

    fn take_key_store(&mut self) {
        let password = self.take("ssl.keystore.password");
        let location = self.take("ssl.keystore.location");
        let Some(location) = location.filter(|_| !(self.is_settled)(IDENTITY)) else { return };
        match self.open(&location, "kafka.ssl.keystore.location") {
            Some(Store::Pem) => {
                self.set_property(&location, "ssl.certificate.location", &location.value);
                self.set_property(&location, "ssl.key.location", &location.value);
            }
            Some(Store::Pkcs12(_)) => {
                self.set_property(&location, "ssl.keystore.location", &location.value);
                let from = password.as_ref().unwrap_or(&location);
                self.set(from, "kafka.ssl.keystore.password", password.as_ref().map_or("", |it| &it.value));
            }
            None => {}
        }
    }

    fn open(&mut self, location: &Property, key: &str) -> Option<Store> {
        let mut bytes = Vec::new();
        let read =
            File::open(&location.value).and_then(|file| file.take(MAX_STORE_BYTES).read_to_end(&mut bytes));
        let why = match (read, bytes.as_slice()) {
            (Err(error), _) => format!("cannot be read ({error}); correct its path"),
            (_, [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..]) => "is a JKS file, which only Java reads; \
                convert it with `keytool -importkeystore -srckeystore FILE -destkeystore store.p12 -deststoretype PKCS12`, \
                and name that file"
                .into(),
            _ if bytes.windows(10).any(|part| part == b"-----BEGIN") => return Some(Store::Pem),
            _ => return Some(Store::Pkcs12(bytes)),
        };
        self.refuse(location, key, &why);
        None
    }
}

/// librdkafka takes PKCS#12 only for the client's own key, so the certificates to trust go to it as PEM.
#[cfg(feature = "any-tls")]
fn certificates_in(store: &[u8], password: &str) -> Option<String> {
    let store = openssl::pkcs12::Pkcs12::from_der(store).ok()?;
    // The crate panics on a NUL.
    let parsed = store.parse2(Some(password).filter(|password| !password.contains('\0'))?).ok()?;
    let certificates = parsed.cert.into_iter().chain(parsed.ca.into_iter().flatten());
    let pem = certificates.map(|certificate| String::from_utf8(certificate.to_pem().ok()?).ok());
    pem.collect::<Option<String>>().filter(|pem| !pem.is_empty())
}

#[cfg(not(feature = "any-tls"))]
fn certificates_in(_store: &[u8], _password: &str) -> Option<String> {
    None
}

/// A property's lines are joined when it is read, and OpenSSL needs them apart.
fn with_line_breaks(pem: &str) -> String {
    let block = Regex::new(r"(-----BEGIN [A-Z ]+-----)([^-]*)(-----END [A-Z ]+-----)\s*")
        .expect("the expression is valid");
    let broken = block.replace_all(pem, |found: &regex_lite::Captures| {
        let digits = Vec::from_iter(found[2].chars().filter(|digit| !digit.is_whitespace()));
        let lines = Vec::from_iter(digits.chunks(64).map(String::from_iter));
        format!("{}\n{}\n{}\n", &found[1], lines.join("\n"), &found[3])
    });
    broken.into_owned()
}
