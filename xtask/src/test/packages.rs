//! Packs what a guest has built, into its `/opt/dist`.

use std::{fs, path::Path};

use anyhow::Result;

use crate::{
    architecture::Architecture,
    cargo::{self, Programs},
    dist::{self, Binaries},
    guest::control_plane,
    host,
};

const AGENT: &str = "usr/local/bin/busymount";

/// Every package, for both architectures. The images go without the plugin, which is on `PATH`.
pub fn for_shipping(architecture: Architecture, root: &Path) -> Result<()> {
    control_plane::prepare()?;
    // With any suite, so that the crates get the features that they were built with.
    let other = Programs::build(Architecture::Arm64, &["platforms"])?;
    let binaries = [
        (architecture, root.join(AGENT)),
        (Architecture::Arm64, other.busymount()?.to_owned()),
    ];
    let output = root.join("opt/dist");
    let mut files = dist::package(&binaries.into(), &Binaries::new(), &output)?;
    files.push(dist::chart::package("localhost", &output)?);
    dist::write_checksums(&files, &output)?;
    host::copy(
        &cargo::plugin()?,
        &root.join("usr/local/bin/kubectl-busymount"),
    )
}

/// The image, without the plugin.
pub fn for_runtimes(architecture: Architecture, root: &Path) -> Result<()> {
    let agents = [(architecture, root.join(AGENT))].into();
    fs::create_dir_all(root.join("opt/dist"))?;
    dist::image::build(
        &agents,
        &Binaries::new(),
        &root.join("opt/dist/busymount.oci.tar"),
    )
}

/// The plugin's archive, and the image with the plugin in it.
pub fn for_cluster(architecture: Architecture, root: &Path) -> Result<()> {
    control_plane::prepare()?;
    let (output, plugins) = (
        root.join("opt/dist"),
        [(architecture, cargo::plugin()?)].into(),
    );
    dist::plugin::package(&plugins, "https://localhost", &output)?;
    let agents = [(architecture, root.join(AGENT))].into();
    dist::image::build(&agents, &plugins, &output.join("busymount.oci.tar"))
}
