//! Which client certificates are admitted. rustls verifies the chain, and Go's rules decide which
//! entries of `client_ca_file` it may end in.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore,
    SignatureScheme,
};
use x509_cert::der::Decode as _;
use x509_cert::der::oid::db::rfc5280::{ANY_EXTENDED_KEY_USAGE, ID_KP_CLIENT_AUTH};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, SubjectAltName};
use x509_cert::{Certificate, Version};

#[derive(Debug)]
pub(super) struct Verifier {
    provider: Arc<CryptoProvider>,
    /// For all of the handshake but the chain.
    handshake: Arc<dyn ClientCertVerifier>,
    /// `client_ca_file`
    trusted: Vec<(CertificateDer<'static>, Certificate)>,
    /// `client_allowed_sans`
    names: Option<Vec<String>>,
    is_required: bool,
}

impl Verifier {
    pub fn new(
        trusted: Vec<CertificateDer<'static>>,
        names: Option<Vec<String>>,
        is_required: bool,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self> {
        let parsed = trusted
            .iter()
            .filter_map(|it| Some((it.clone(), parse(it).ok()?)));
        Ok(Self {
            trusted: parsed.collect(),
            handshake: trusting(trusted, &provider)
                .context("none of its certificates can be read")?,
            provider,
            names,
            is_required,
        })
    }

    fn verify_chain(
        &self,
        client: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        // A client may show one of them itself, as when it has signed its own.
        if let Some((_, pinned)) = self.trusted.iter().find(|(der, _)| der == client) {
            return Ok(check_dates(pinned, now).and_then(|()| check_purpose(pinned))?);
        }
        // rustls would take any of them for an authority, and for ever.
        let trusted = self.trusted.iter();
        let roots = trusted.filter(|(_, it)| is_authority(it) && check_dates(it, now).is_ok());
        let chains = trusting(roots.map(|(der, _)| der.clone()), &self.provider);
        let chains = chains.ok_or(CertificateError::UnknownIssuer)?;
        chains
            .verify_client_cert(client, intermediates, now)
            .map(drop)
    }
}

fn trusting(
    certificates: impl IntoIterator<Item = CertificateDer<'static>>,
    provider: &Arc<CryptoProvider>,
) -> Option<Arc<dyn ClientCertVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    builder.build().ok()
}

/// Version 1 has no extension to say so.
fn is_authority(certificate: &Certificate) -> bool {
    let fields = certificate.tbs_certificate();
    let constraints = fields.get_extension::<BasicConstraints>();
    fields.version() == Version::V1 || matches!(constraints, Ok(Some((_, it))) if it.ca)
}

fn check_purpose(certificate: &Certificate) -> Result<(), CertificateError> {
    let allows = |purpose| [ID_KP_CLIENT_AUTH, ANY_EXTENDED_KEY_USAGE].contains(purpose);
    match certificate
        .tbs_certificate()
        .get_extension::<ExtendedKeyUsage>()
    {
        Ok(None) => Ok(()),
        Ok(Some((_, purposes))) if purposes.0.iter().any(allows) => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

fn parse(certificate: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.tbs_certificate().validity();
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

fn alternative_names(certificate: &Certificate) -> Vec<String> {
    let found = certificate
        .tbs_certificate()
        .get_extension::<SubjectAltName>();
    let names = found
        .ok()
        .flatten()
        .into_iter()
        .flat_map(|(_, names)| names.0);
    let text = |name| match name {
        GeneralName::DnsName(text)
        | GeneralName::Rfc822Name(text)
        | GeneralName::UniformResourceIdentifier(text) => Some(text.to_string()),
        GeneralName::IpAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from));
            Some(address.ok()?.to_canonical().to_string())
        }
        _ => None,
    };
    names.filter_map(text).collect()
}

impl ClientCertVerifier for Verifier {
    fn verify_client_cert(
        &self,
        client: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify_chain(client, intermediates, now)?;
        if let Some(allowed) = &self.names {
            let names = alternative_names(&parse(client)?);
            if !names.iter().any(|name| allowed.contains(name)) {
                let cause = format!("client_allowed_sans has none of its names, {names:?}");
                return Err(OtherError(Arc::new(io::Error::other(cause))).into());
            }
        }
        Ok(ClientCertVerified::assertion())
    }

    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.handshake.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        client: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.handshake
            .verify_tls12_signature(message, client, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        client: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.handshake
            .verify_tls13_signature(message, client, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.handshake.supported_verify_schemes()
    }
}
