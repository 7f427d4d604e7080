//! The processors that busymount runs on, by the name that each tool has for them.

use std::{env::consts::ARCH, fmt};

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];

    pub fn of_host() -> Result<Self> {
        let native = Self::ALL.into_iter().find(|found| found.is_native());
        native.with_context(|| format!("busymount has no probes for {ARCH}"))
    }

    pub fn is_native(self) -> bool {
        self.machine() == ARCH
    }

    /// As `uname`, Rust and QEMU call it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }
}

/// As Debian, OCI and Kubernetes call it.
impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}
