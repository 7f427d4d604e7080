//! `--web.config.file`, in the format of Prometheus's exporter-toolkit:
//! <https://github.com/prometheus/exporter-toolkit/blob/master/docs/web-configuration.md>
//!
//! A field that cannot be honoured is refused by its name. No error shows a key or a hash.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Deserializer};

use super::files::Files;
use super::passwords::Users;
use super::tls::{Tls, TlsSection};

/// Those that may be set, each with the values that it is limited to, if any.
const HEADERS: [(&str, &[&str]); 5] = [
    ("Content-Security-Policy", &[]),
    ("Strict-Transport-Security", &[]),
    ("X-Content-Type-Options", &["nosniff"]),
    ("X-Frame-Options", &["deny", "sameorigin"]),
    ("X-XSS-Protection", &[]),
];

pub(super) struct Config {
    pub tls: Option<Tls>,
    pub users: Users,
    pub headers: HeaderMap,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    #[serde(deserialize_with = "even_if_empty")]
    tls_server_config: Option<TlsSection>,
    http_server_config: Option<HttpSection>,
    basic_auth_users: Option<BTreeMap<String, Option<String>>>,
    rate_limit: Option<RateLimitSection>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HttpSection {
    /// Either way the server offers HTTP/1.1, which every client that has HTTP/2 takes.
    #[serde(rename = "http2")]
    _http2: Option<bool>,
    headers: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RateLimitSection {
    interval: Option<String>,
    #[serde(rename = "burst")]
    _burst: Option<i64>,
}

/// Whoever wrote the section's name meant to have TLS.
fn even_if_empty<'de, D: Deserializer<'de>>(section: D) -> Result<Option<TlsSection>, D::Error> {
    Ok(Some(Option::deserialize(section)?.unwrap_or_default()))
}

impl Document {
    fn parse(text: &str) -> Result<Self> {
        // A snippet would put the lines around a mistake in the log.
        let options = serde_saphyr::options! { with_snippet: false };
        let documents: Vec<Option<Self>> = serde_saphyr::from_multiple_with_options(text, options)
            .map_err(|error| anyhow!("{}", without_values(&error.to_string())))?;
        let mut documents = documents.into_iter().flatten();
        let first = documents.next().unwrap_or_default();
        ensure!(
            documents.next().is_none(),
            "it has more than one YAML document"
        );
        Ok(first)
    }
}

impl Config {
    pub fn load(path: &Path, files: &mut Files) -> Result<Self> {
        let document = Document::parse(&files.read(path)?)?;
        let interval = document.rate_limit.and_then(|limit| limit.interval);
        ensure!(
            interval.is_none_or(|it| it.trim_end_matches(char::is_alphabetic) == "0"),
            "rate_limit is not supported: remove it"
        );
        let headers = document.http_server_config.and_then(|http| http.headers);
        let headers = headers.into_iter().flatten();
        let headers = headers.filter_map(|(name, value)| header(&name, &value?).transpose());
        let users = document.basic_auth_users.unwrap_or_default();
        let directory = path.parent().unwrap_or(path);
        let tls = (document.tls_server_config).map(|tls| tls.build(directory, files));
        Ok(Self {
            headers: (headers.collect::<Result<_>>()).context("http_server_config.headers")?,
            users: Users::new(users).context("basic_auth_users")?,
            tls: tls.transpose().context("tls_server_config")?,
        })
    }

    /// What a client is held to, by the field that asks for it.
    pub fn protections(&self) -> Vec<&'static str> {
        let tls = self.tls.as_ref();
        let all = [
            ("tls_server_config", tls.is_some()),
            (
                "client_auth_type",
                tls.is_some_and(|it| it.needs_certificate),
            ),
            ("client_allowed_sans", tls.is_some_and(|it| it.needs_name)),
            ("basic_auth_users", !self.users.is_empty()),
        ];
        let held = all.into_iter().filter(|(_, is_held)| *is_held);
        held.map(|(field, _)| field).collect()
    }
}

/// With no space after its colon, a field's value becomes part of its name.
fn without_values(message: &str) -> String {
    match message
        .split_once("unknown field `")
        .and_then(|(_, rest)| rest.split_once(':'))
    {
        Some((name, _)) if !name.contains('`') => format!("{name:?} needs a space after its colon"),
        _ => message.to_owned(),
    }
}

/// A blank one is not set.
fn header(name: &str, value: &str) -> Result<Option<(HeaderName, HeaderValue)>> {
    let Some((_, allowed)) = HEADERS.iter().find(|(known, _)| *known == name) else {
        let known = HEADERS.map(|(known, _)| known).join(", ");
        bail!("{name:?} cannot be set. These can: {known}");
    };
    let value = value.trim();
    if value.is_empty() {
        return Ok(None);
    }
    ensure!(
        allowed.is_empty() || allowed.contains(&value),
        "{name} must be {}",
        allowed.join(" or ")
    );
    // A folded YAML string keeps some of its line breaks.
    let value = (value.replace(['\r', '\n'], " ").parse())
        .with_context(|| format!("{name} has a control character"))?;
    Ok(Some((name.parse()?, value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: impl AsRef<[u8]>) -> Result<Config, String> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("web.yaml");
        std::fs::write(&path, text).unwrap();
        Config::load(&path, &mut Files::default()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_file_that_asks_for_nothing_protects_nothing() {
        for text in [
            "",
            "# nothing\n",
            "---\n",
            "basic_auth_users:\n---\n",
            "{}",
            "basic_auth_users:\nhttp_server_config:\n",
            "rate_limit: {interval: 0, burst: 5}",
            "rate_limit: {interval: 0s}\nhttp_server_config: {http2: no}",
        ] {
            assert_eq!(load(text).expect(text).protections(), [""; 0]);
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (text, named) in [
            ("tls_config: {}", "tls_config"),
            ("rate_limit:\n---\ntls_server_config:", "more than one"),
            ("tls_server_config:", "cert_file"),
            ("tls_server_config: {min_version: TLS13}", "cert_file"),
            (
                "tls_server_config: {cert_file: '', key_file: ''}",
                "cert_file",
            ),
            ("tls_server_config: {cert_file: gone.pem}", "gone.pem"),
            (
                "tls_server_config: {cert_file: /dev/zero}",
                "not a regular file",
            ),
            (
                "tls_server_config: {cert: words, key: words}",
                "cert has no",
            ),
            ("tls_server_config: {certfile: a}", "certfile"),
            ("tls_server_config: {min_version: TLS14}", "min_version"),
            (
                "tls_server_config: {min_version: TLS10, max_version: TLS11}",
                "max_version",
            ),
            (
                "tls_server_config: {cipher_suites: [TLS_INVENTED]}",
                "cipher_suites",
            ),
            (
                "tls_server_config: {max_version: TLS12, cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA]}",
                "cipher_suites",
            ),
            (
                "tls_server_config: {curve_preferences: [CurveP521]}",
                "curve_preferences",
            ),
            (
                "tls_server_config: {client_auth_type: RequireAnyClientCert}",
                "client_auth_type",
            ),
            (
                "tls_server_config: {client_auth_type: RequireAndVerifyClientCert}",
                "client_ca_file",
            ),
            ("tls_server_config: {client_ca: words}", "client_auth_type"),
            (
                "tls_server_config: {client_allowed_sans: [a]}",
                "client_auth_type",
            ),
            ("basic_auth_users: {ann: }", "ann"),
            (
                "basic_auth_users: {}\nbasic_auth_users: {}",
                "basic_auth_users",
            ),
            ("rate_limit: {interval: 1s, burst: 2}", "rate_limit"),
            ("http_server_config: {headers: {Server: a}}", "Server"),
            (
                "http_server_config: {headers: {X-Frame-Options: allow}}",
                "X-Frame-Options",
            ),
        ] {
            let error = load(text).err().expect(text);
            assert!(error.contains(named), "{text}: {error}");
        }
        let large = load(" ".repeat(2 << 20)).err().unwrap();
        assert!(large.contains("1 MiB"), "{large}");
    }

    #[test]
    fn no_error_shows_a_secret() {
        for text in [
            "basic_auth_users: {ann: hunter2}",
            "basic_auth_users: ann:hunter2",
            "basic_auth_users:\n  ann:hunter2\n",
            "basic_auth_users:\n- ann: hunter2\n",
            "basic_auth_users: {ann: hunter2}\n  oops: [",
            "basic_auth_users: {ann:hunter2}",
            "tls_server_config: {key: hunter2, oops: 1}",
            "tls_server_config: {key:\"hunter2\"}",
            r#"tls_server_config: {cert: "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", key_file: hunter2}"#,
        ] {
            let error = load(text).err().expect(text);
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_file_from_windows_is_read_alike() {
        let hash = bcrypt::hash("", 4).unwrap();
        let text = format!("\u{feff}basic_auth_users:\r\n  ann: {hash}\r\n");
        let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.into_bytes(), wide] {
            assert_eq!(load(bytes).unwrap().protections(), ["basic_auth_users"]);
        }
    }
}
