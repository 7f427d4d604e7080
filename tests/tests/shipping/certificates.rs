//! Certificates and password hashes, made by the tools that operators use.

use std::fmt;

use scenarios::{Scratch, sh};

pub const PASSWORD: &str = "swordfish";

/// A directory with the authority `ca`. Each certificate is `NAME.crt`, with `NAME.key`.
pub struct Certificates(Scratch);

impl Certificates {
    pub fn new() -> Self {
        let certificates = Self(Scratch::new());
        certificates.self_signed("ca");
        certificates
    }

    pub fn self_signed(&self, name: &str) {
        self.request(name, "");
    }

    pub fn issue(&self, name: &str, alternative_names: &str) {
        let extensions =
            format!("-addext subjectAltName={alternative_names} -addext basicConstraints=CA:FALSE");
        self.request(name, &format!("-CA ca.crt -CAkey ca.key {extensions}"));
    }

    /// With these options of `openssl req`.
    pub fn request(&self, name: &str, options: &str) {
        sh(format!(
            "cd {self}; openssl req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
             -subj /CN={name} -keyout {name}.key -out {name}.crt {options} 2>&1; chmod a+r {name}.key"
        ));
    }

    /// curl's options for showing one.
    pub fn shown(&self, name: &str) -> String {
        format!("--cert {self}/{name}.crt --key {self}/{name}.key")
    }

    /// The status of a request that trusts `ca`, or 0 if there was no answer.
    pub fn status(&self, url: &str, options: &str) -> u16 {
        let curl = format!("curl -s -o /dev/null -w '%{{http_code}}' --cacert {self}/ca.crt");
        sh(format!("{curl} {options} {url} || true"))
            .parse()
            .unwrap()
    }
}

impl fmt::Display for Certificates {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Of [`PASSWORD`].
pub fn password_hash() -> String {
    sh(format!("htpasswd -nbBC 4 '' {PASSWORD} | tr -d ':\\n'"))
}
