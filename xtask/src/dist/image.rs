//! The container image, as an archive in the OCI image layout.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::{Value, json};

use super::{Binaries, VERSION, sha256, tar, tree};
use crate::{architecture::Architecture, host};

/// With several binaries, the image is an index, from which a runtime takes its own. The
/// plugin is what records Events.
pub fn build(binaries: &Binaries, plugins: &Binaries, archive: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let layout = scratch.path();
    let name = format!("localhost/busymount:{VERSION}");
    let (mut manifests, mut for_docker) = (Vec::new(), Vec::new());
    for (&architecture, binary) in binaries {
        let (manifest, config, layer) =
            store(layout, architecture, binary, plugins.get(&architecture))?;
        manifests.push(manifest);
        for_docker.push(json!({"Config": config.path, "Layers": [layer.path], "RepoTags": [name]}));
    }
    let mut entry = if let [only] = &manifests[..] {
        // Docker before 25 reads this alone. It has no way to choose an architecture.
        host::write(&layout.join("manifest.json"), json!(for_docker).to_string())?;
        only.clone()
    } else {
        let index = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.index.v1+json",
            "manifests": manifests,
        });
        Blob::store(layout, "index.v1+json", index.to_string().as_bytes())?.descriptor
    };
    entry["annotations"] = json!({
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name,
    });
    for (file, contents) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        (
            "index.json",
            json!({"schemaVersion": 2, "manifests": [entry]}),
        ),
    ] {
        host::write(&layout.join(file), contents.to_string())?;
    }
    tar(layout, archive)
}

/// Returns the descriptor of one architecture's manifest, its configuration and its layer.
fn store(
    layout: &Path,
    architecture: Architecture,
    binary: &Path,
    plugin: Option<&PathBuf>,
) -> Result<(Value, Blob, Blob)> {
    let scratch = tempfile::tempdir()?;
    let [root, layer] = ["root", "layer.tar"].map(|name| scratch.path().join(name));
    tree::lay_out_program(binary, &root)?;
    if let Some(plugin) = plugin {
        host::copy(plugin, &root.join("usr/bin/kubectl-busymount"))?;
    }
    tar(&root, &layer)?;

    // Whatever pushes the image compresses the layer.
    let layer = Blob::store(layout, "layer.v1.tar", &fs::read(layer)?)?;
    let architecture = architecture.to_string();
    let config = config(&architecture, &layer).to_string();
    let config = Blob::store(layout, "config.v1+json", config.as_bytes())?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config.descriptor,
        "layers": [layer.descriptor],
    });
    let manifest = manifest.to_string();
    let mut entry = Blob::store(layout, "manifest.v1+json", manifest.as_bytes())?.descriptor;
    entry["platform"] = json!({"architecture": architecture, "os": "linux"});
    Ok((entry, config, layer))
}

fn config(architecture: &str, layer: &Blob) -> Value {
    json!({
        "architecture": architecture,
        "os": "linux",
        "config": {
            "Entrypoint": ["/usr/bin/busymount"],
            "Cmd": ["run"],
            "Env": ["PATH=/usr/bin"],
            "ExposedPorts": {"10116/tcp": {}},
            "Labels": {
                "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
                "org.opencontainers.image.title": "busymount",
                "org.opencontainers.image.version": VERSION,
            },
        },
        "rootfs": {"type": "layers", "diff_ids": [layer.descriptor["digest"]]},
        "history": [{"created_by": "cargo xtask dist"}],
    })
}

struct Blob {
    path: String,
    descriptor: Value,
}

impl Blob {
    fn store(layout: &Path, kind: &str, contents: &[u8]) -> Result<Self> {
        let digest = sha256(contents);
        let path = format!("blobs/sha256/{digest}");
        host::write(&layout.join(&path), contents)?;
        let descriptor = json!({
            "mediaType": format!("application/vnd.oci.image.{kind}"),
            "digest": format!("sha256:{digest}"),
            "size": contents.len(),
        });
        Ok(Self { path, descriptor })
    }
}
