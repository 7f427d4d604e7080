//! Debian's archive, used the same way from any release of Debian or Ubuntu.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{Run, as_root_in_namespaces, cache, install, step, write};
use crate::architecture::Architecture;

/// The package lists of one Debian release, kept apart from the machine's own.
pub struct Archive {
    state: TempDir,
    architecture: Architecture,
}

impl Archive {
    pub fn open(release: &str, architecture: Architecture) -> Result<Self> {
        Self::signed_by(release, architecture, &keyring()?)
    }

    fn signed_by(release: &str, architecture: Architecture, keyring: &Path) -> Result<Self> {
        let state = TempDir::new()?;
        write(
            &state.path().join("sources.list"),
            source(release, architecture, keyring)?,
        )?;
        write(&state.path().join("status"), "")?;
        fs::create_dir_all(state.path().join("lists/partial"))?;
        let archive = Self {
            state,
            architecture,
        };
        archive.apt("apt-get").arg("update").read()?;
        Ok(archive)
    }

    /// The names of the packages that `package` cannot do without.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listing = self.apt("apt-cache").args(["depends", package]).read()?;
        Ok(listing
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Depends: "))
            .map(str::to_owned)
            .collect())
    }

    /// Unpacks the files of `package` below `tree`.
    pub fn unpack(&self, package: &str, tree: &Path) -> Result<()> {
        let downloads = TempDir::new()?;
        self.apt("apt-get")
            .args(["download", package])
            .current_dir(&downloads)
            .read()?;
        for deb in fs::read_dir(&downloads)? {
            Command::new("dpkg-deb")
                .arg("--extract")
                .args([&deb?.path(), tree])
                .run()?;
        }
        Ok(())
    }

    fn apt(&self, program: &str) -> Command {
        let state = self.state.path().display();
        let mut apt = Command::new(program);
        apt.env("LC_ALL", "C");
        for option in [
            &format!("Dir::Etc::SourceList={state}/sources.list"),
            &format!("Dir::State::Lists={state}/lists"),
            &format!("Dir::State::status={state}/status"),
            &format!("Dir::Cache={state}"),
            &format!("APT::Architecture={}", self.architecture),
            "Dir::Etc::SourceParts=-",
            "Dir::Etc::PreferencesParts=-",
            "APT::Sandbox::User=root",
            "Acquire::Languages=none",
            "Acquire::Retries=3",
        ] {
            apt.args(["-o", option]);
        }
        apt
    }
}

/// How much of a system [`system`] makes.
#[derive(Clone, Copy, Debug)]
pub enum Variant {
    /// A configured system with the essential packages.
    Installed,
    /// Only the files of the named packages and their dependencies: enough for a chroot.
    Unpacked,
}

/// A tar archive of `release` with `packages`.
pub fn system(
    release: &str,
    architecture: Architecture,
    variant: Variant,
    packages: &[&str],
) -> Result<PathBuf> {
    let recipe = format!("{architecture} {variant:?} {packages:?}");
    let entry = cache::entry(&format!("debian-{release}"), &recipe, |entry| {
        let source = source(release, architecture, &keyring()?)?;
        step(format_args!(
            "Making a Debian {release} system for an {architecture} guest, with {}",
            packages.join(", ")
        ));
        mmdebstrap()?
            .arg(format!("--architectures={architecture}"))
            .arg(match variant {
                Variant::Installed => "--variant=essential",
                Variant::Unpacked => "--variant=extract",
            })
            .args(
                packages
                    .iter()
                    .map(|package| format!("--include={package}")),
            )
            .args(
                ["doc", "info", "locale", "man"]
                    .map(|unread| format!("--dpkgopt=path-exclude=/usr/share/{unread}/*")),
            )
            .args(["--aptopt=APT::Sandbox::User \"root\"", "--format=tar"])
            .args(["--aptopt=Acquire::Retries \"3\"", release, "-", &source])
            .stdout(File::create(entry.join("system.tar"))?)
            .read()
            .map(drop)
    })?;
    Ok(entry.join("system.tar"))
}

fn mmdebstrap() -> Result<Command> {
    install(&["mmdebstrap", "debian-archive-keyring"])?;
    let mut command = as_root_in_namespaces("mmdebstrap");
    command.arg("--mode=root");
    Ok(command)
}

fn source(release: &str, architecture: Architecture, keyring: &Path) -> Result<String> {
    let (keyring, mirror) = (keyring.display(), mirror()?);
    Ok(format!(
        "deb [arch={architecture} signed-by={keyring}] {mirror} {release} main"
    ))
}

/// Bookworm's keyring knows every release used here. Ubuntu's copy may be too old for trixie,
/// and serves only to verify this one.
fn keyring() -> Result<PathBuf> {
    const PACKAGE: &str = "debian-archive-keyring";
    const FILE: &str = "usr/share/keyrings/debian-archive-keyring.gpg";
    let entry = cache::entry("keyring", "bookworm", |entry| {
        install(&[PACKAGE])?;
        let installed = Path::new("/").join(FILE);
        Archive::signed_by("bookworm", Architecture::of_host()?, &installed)?.unpack(PACKAGE, entry)
    })?;
    Ok(entry.join(FILE))
}

/// The machine's own Debian mirror, or mmdebstrap's default where it has none.
fn mirror() -> Result<String> {
    let configured = Command::new("apt-get")
        .args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"])
        .read()
        .context("this needs Debian or Ubuntu")?;
    match configured.lines().find(|uri| uri.starts_with("http")) {
        Some(uri) => Ok(uri.to_owned()),
        None => default_mirror(),
    }
}

fn default_mirror() -> Result<String> {
    let entry = cache::entry("mirror", "default", |entry| {
        let empty = entry.join("empty");
        mmdebstrap()?
            .args(["--variant=extract", "--skip=update", "bookworm"])
            .arg(&empty)
            .read()?;
        let sources = fs::read_to_string(empty.join("etc/apt/sources.list"))?;
        let uri = sources
            .split_whitespace()
            .find(|word| word.starts_with("http"))
            .context("mmdebstrap named no mirror")?;
        write(&entry.join("uri"), uri)?;
        cache::remove_as_root(&empty)
    })?;
    Ok(fs::read_to_string(entry.join("uri"))?)
}
