//! `tls_server_config`: Go's names for versions, suites and curves, as a rustls server.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rustls::crypto::{CryptoProvider, SupportedKxGroup, ring};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoClientAuth;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};
use serde::Deserialize;

use super::client_certificates::Verifier;
use super::files::Files;

const VERSIONS: [&str; 4] = ["TLS10", "TLS11", "TLS12", "TLS13"];

/// Go takes these names. As there, they choose nothing: TLS 1.3 always has all three.
const TLS13_SUITES: [&str; 3] = [
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
];

/// Go has or had these, and rustls has none with CBC or without forward secrecy.
const OLD_SUITES: [&str; 8] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TlsSection {
    cert: Option<String>,
    cert_file: Option<String>,
    key: Option<String>,
    key_file: Option<String>,
    client_ca: Option<String>,
    client_ca_file: Option<String>,
    client_auth_type: Option<String>,
    client_allowed_sans: Option<Vec<String>>,
    min_version: Option<String>,
    max_version: Option<String>,
    cipher_suites: Option<Vec<String>>,
    prefer_server_cipher_suites: Option<bool>,
    curve_preferences: Option<Vec<String>>,
}

pub(super) struct Tls {
    pub server: Arc<ServerConfig>,
    pub needs_certificate: bool,
    pub needs_name: bool,
    /// What the file allows and the server does not offer.
    pub left_out: Vec<String>,
}

/// PEM text, and where the file has it.
struct Pem {
    origin: String,
    text: String,
}

impl TlsSection {
    /// A relative path starts at `directory`.
    pub fn build(self, directory: &Path, files: &mut Files) -> Result<Tls> {
        let mut left_out = Vec::new();
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is quick to build and small"
        )]
        let provider = Arc::new(CryptoProvider {
            cipher_suites: self.suites(&mut left_out).context("cipher_suites")?,
            kx_groups: self.curves(&mut left_out).context("curve_preferences")?,
            ..ring::default_provider()
        });
        let versions = self.versions(&mut left_out)?;
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(|_| anyhow!("cipher_suites has none that is supported: list one with ECDHE, and GCM or CHACHA20"))?;

        let mut pem = |field, text, file| Pem::find(field, text, file, directory, files);
        let authorities = pem(
            "client_ca",
            given(&self.client_ca),
            given(&self.client_ca_file),
        )?;
        let verifier = self.verifier(authorities, provider.clone())?;
        let needs_certificate = verifier.client_auth_mandatory();
        let chain = pem("cert", given(&self.cert), given(&self.cert_file))?;
        let chain =
            chain.context("cert_file is missing. For plain HTTP, remove the whole section")?;
        let certificates = chain.certificates()?;
        let key =
            pem("key", given(&self.key), given(&self.key_file))?.context("key_file is missing")?;
        let certified = CertifiedKey::from_der(certificates, key.key()?, &provider)
            .map_err(|error| unusable(&error, &chain, &key))?;
        let algorithm = certified.key.algorithm();
        ensure!(
            provider.cipher_suites.iter().any(|suite| {
                versions.contains(&suite.version())
                    && suite.usable_for_signature_algorithm(algorithm)
            }),
            "cipher_suites has none for an {algorithm:?} key"
        );
        let mut server = builder
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
        server.ignore_client_order = self.prefer_server_cipher_suites.unwrap_or(true);
        server.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        // A resumed session would skip the check of a certificate that has since expired.
        server.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        Ok(Tls {
            server: Arc::new(server),
            needs_certificate,
            needs_name: self.client_allowed_sans.is_some(),
            left_out,
        })
    }

    fn versions(
        &self,
        left_out: &mut Vec<String>,
    ) -> Result<Vec<&'static SupportedProtocolVersion>> {
        let known = |field: &str, name| {
            let found = VERSIONS.into_iter().find(|known| *known == name);
            found.with_context(|| format!("{field} must be one of {}", VERSIONS.join(", ")))
        };
        // The names sort as the versions do.
        let allowed = known("min_version", given(&self.min_version).unwrap_or("TLS12"))?
            ..=known("max_version", given(&self.max_version).unwrap_or("TLS13"))?;
        let mut versions = Vec::new();
        for name in VERSIONS.into_iter().filter(|name| allowed.contains(name)) {
            match name {
                "TLS12" => versions.push(&TLS12),
                "TLS13" => versions.push(&TLS13),
                older => left_out.push(older.to_owned()),
            }
        }
        ensure!(
            !versions.is_empty(),
            "min_version and max_version must allow TLS12 or TLS13: no other is supported"
        );
        Ok(versions)
    }

    fn suites(&self, left_out: &mut Vec<String>) -> Result<Vec<SupportedCipherSuite>> {
        let all = ring::DEFAULT_CIPHER_SUITES.iter().copied();
        let Some(names) = self.cipher_suites.as_ref().filter(|it| !it.is_empty()) else {
            return Ok(all.collect());
        };
        let (mut suites, for_tls12): (Vec<_>, Vec<_>) = all.partition(|it| it.tls13().is_some());
        for name in names {
            match (for_tls12.iter()).find(|it| it.suite().as_str() == Some(name)) {
                Some(suite) => suites.push(*suite),
                None if TLS13_SUITES.contains(&name.as_str()) => {}
                None if OLD_SUITES.contains(&name.as_str()) => left_out.push(name.clone()),
                None => bail!("{name:?} is not supported"),
            }
        }
        Ok(suites)
    }

    fn curves(&self, left_out: &mut Vec<String>) -> Result<Vec<&'static dyn SupportedKxGroup>> {
        let Some(names) = self.curve_preferences.as_ref().filter(|it| !it.is_empty()) else {
            return Ok(ring::DEFAULT_KX_GROUPS.to_vec());
        };
        let mut curves = Vec::new();
        for name in names {
            match name.as_str() {
                "X25519" => curves.push(ring::kx_group::X25519),
                "CurveP256" => curves.push(ring::kx_group::SECP256R1),
                "CurveP384" => curves.push(ring::kx_group::SECP384R1),
                "CurveP521" => left_out.push(name.clone()),
                _ => bail!("{name:?} is not supported. Write X25519, CurveP256 or CurveP384"),
            }
        }
        ensure!(
            !curves.is_empty(),
            "CurveP521 is not supported: add X25519, CurveP256 or CurveP384"
        );
        Ok(curves)
    }

    fn verifier(
        &self,
        authorities: Option<Pem>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ClientCertVerifier>> {
        let names = self.client_allowed_sans.clone();
        let is_required = match given(&self.client_auth_type).unwrap_or("NoClientCert") {
            "NoClientCert" if authorities.is_none() && names.is_none() => {
                return Ok(Arc::new(NoClientAuth));
            }
            "NoClientCert" => bail!(
                "client_ca_file and client_allowed_sans do nothing without \
                 client_auth_type: RequireAndVerifyClientCert"
            ),
            "RequireAndVerifyClientCert" => true,
            // A client with no certificate has none of the names.
            "VerifyClientCertIfGiven" => names.is_some(),
            other => bail!(
                "client_auth_type {other:?} is not supported. Write RequireAndVerifyClientCert, \
                 VerifyClientCertIfGiven or NoClientCert"
            ),
        };
        let authorities = authorities
            .context("client_ca_file is missing, and the system's authorities are not used")?;
        let verifier = Verifier::new(authorities.certificates()?, names, is_required, provider);
        Ok(Arc::new(verifier.context(authorities.origin)?))
    }
}

/// Templates leave a field that is not wanted empty.
#[expect(clippy::ref_option, reason = "it is only ever called on a field")]
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

fn unusable(error: &rustls::Error, chain: &Pem, key: &Pem) -> anyhow::Error {
    let (chain, key) = (&chain.origin, &key.origin);
    match error {
        rustls::Error::InconsistentKeys(_) => anyhow!("{key} is not the key of {chain}"),
        rustls::Error::InvalidCertificate(cause) => anyhow!(
            "{chain} is not supported ({cause}). It must be X.509 version 3, \
             as any with a subject alternative name is"
        ),
        _ => anyhow!(
            "{key} is not supported. Use RSA of 2048, 3072 or 4096 bits, Ed25519, \
             or ECDSA on P-256 or P-384 with its uncompressed public key"
        ),
    }
}

impl Pem {
    /// As in the toolkit, a file beats the text.
    fn find(
        field: &str,
        text: Option<&str>,
        file: Option<&str>,
        directory: &Path,
        files: &mut Files,
    ) -> Result<Option<Self>> {
        let Some(file) = file else {
            return Ok(text.map(|text| Self {
                origin: field.to_owned(),
                text: text.to_owned(),
            }));
        };
        ensure!(
            !file.contains("-----BEGIN"),
            "{field}_file takes a path. Put the text itself under {field}"
        );
        let path = directory.join(file);
        // The key's path is never shown, since people paste the key itself there, in base64 too.
        let origin = match field {
            "key" => "key_file".to_owned(),
            _ => format!("{field}_file {}", path.display()),
        };
        let text = files.read(&path).with_context(|| origin.clone())?;
        Ok(Some(Self { origin, text }))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let all =
            CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>();
        (all.ok().filter(|all| !all.is_empty()))
            .with_context(|| format!("{} has no whole certificate in PEM form", self.origin))
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>> {
        (PrivateKeyDer::from_pem_slice(self.text.as_bytes()).ok())
            .with_context(|| format!("{} has no unencrypted private key in PEM form", self.origin))
    }
}
