//! The kernels that a guest can boot: Debian's, or one that the user brings.

mod brought;
mod modules;

use std::{
    fmt, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    architecture::Architecture::{self, Amd64, Arm64},
    host::{cache, debian::Archive, step},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    name: &'static str,
    pub architecture: Architecture,
    source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Debian {
        release: &'static str,
        flavour: &'static str,
    },
    /// Its entry in the cache.
    Brought(&'static Path),
}

impl Kernel {
    pub const LINUX_5_10: Self = Self::debian("5.10", Amd64, "bullseye", "amd64");
    pub const LINUX_6_1: Self = Self::debian("6.1", Amd64, "bookworm", "amd64");
    pub const LINUX_6_12: Self = Self::debian("6.12", Amd64, "trixie", "amd64");
    pub const LINUX_7_3: Self = Self::debian("7.3", Amd64, "trixie-backports", "amd64");
    pub const REAL_TIME: Self = Self::debian("6.12-rt", Amd64, "trixie", "rt-amd64");
    pub const ARM64_6_1: Self = Self::debian("6.1-arm64", Arm64, "bookworm", "arm64");
    pub const ARM64_6_12: Self = Self::debian("6.12-arm64", Arm64, "trixie", "arm64");

    pub const DEBIAN: &[Self] = &[
        Self::LINUX_5_10,
        Self::LINUX_6_1,
        Self::LINUX_6_12,
        Self::LINUX_7_3,
        Self::REAL_TIME,
        Self::ARM64_6_1,
        Self::ARM64_6_12,
    ];

    const fn debian(
        name: &'static str,
        architecture: Architecture,
        release: &'static str,
        flavour: &'static str,
    ) -> Self {
        Self {
            name,
            architecture,
            source: Source::Debian { release, flavour },
        }
    }

    /// The value of `--kernel`. A kernel that the user brings is unpacked, to see what it is.
    pub fn parse(argument: &str) -> Result<Self, String> {
        if let Some(known) = Self::DEBIAN.iter().find(|kernel| kernel.name == argument) {
            return Ok(*known);
        }
        if Path::new(argument).exists() {
            return brought::open(Path::new(argument)).map_err(|error| format!("{error:#}"));
        }
        let names: Vec<_> = Self::DEBIAN.iter().map(|kernel| kernel.name).collect();
        Err(format!(
            "no such file or directory, and not one of {}",
            names.join(", ")
        ))
    }

    pub fn is_brought(self) -> bool {
        matches!(self.source, Source::Brought(_))
    }

    /// A directory with `vmlinuz`, `modules.img`, and in `boot/` the boot modules in loading order.
    pub fn fetch(self) -> Result<PathBuf> {
        let (release, flavour) = match self.source {
            Source::Debian { release, flavour } => (release, flavour),
            Source::Brought(entry) => return Ok(entry.to_owned()),
        };
        let recipe = format!("{release} {}", modules::recipe());
        cache::entry(&format!("linux-{self}"), &recipe, |entry| {
            step(format_args!("Fetching Linux {self} from Debian {release}"));
            let tree = entry.join("tree");
            let version = unpack(&Archive::open(release, self.architecture)?, flavour, &tree)?;
            let series = self.name.split('-').next().unwrap_or_default();
            if !version.starts_with(&format!("{series}.")) {
                step(format_args!("Debian {release} has moved on to {version}"));
            }
            modules::arrange(&tree, entry)?;
            Ok(fs::remove_dir_all(tree)?)
        })
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name)
    }
}

/// Unpacks the release's current kernel, and returns its `uname -r`.
fn unpack(archive: &Archive, flavour: &str, tree: &Path) -> Result<String> {
    let dependencies = archive.dependencies(&format!("linux-image-{flavour}"))?;
    let version = dependencies
        .iter()
        .find_map(|package| package.strip_prefix("linux-image-"))
        .with_context(|| format!("linux-image-{flavour} depends on no kernel"))?;
    let image = format!("linux-image-{version}");
    archive.unpack(&image, tree)?;
    // Newer kernels are split over several packages.
    for part in archive.dependencies(&image)? {
        if part.ends_with(version) {
            archive.unpack(&part, tree)?;
        }
    }
    Ok(version.to_owned())
}
