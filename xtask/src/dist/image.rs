//! The container image, as an archive in the OCI image layout.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::{Value, json};

use super::{VERSION, sha256, tar, tree};
use crate::host;

pub fn build(binary: &Path, architecture: &str, archive: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [root, layer, layout] =
        ["root", "layer.tar", "layout"].map(|name| scratch.path().join(name));
    tree::lay_out_program(binary, &root)?;
    tar(&root, &layer)?;

    // Whatever pushes the image compresses the layer.
    let layer = Blob::store(&layout, "layer.v1.tar", &fs::read(layer)?)?;
    let config = config(architecture, &layer).to_string();
    let config = Blob::store(&layout, "config.v1+json", config.as_bytes())?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config.descriptor,
        "layers": [layer.descriptor],
    });
    let manifest = manifest.to_string();
    let mut entry = Blob::store(&layout, "manifest.v1+json", manifest.as_bytes())?.descriptor;

    let name = format!("localhost/busymount:{VERSION}");
    entry["platform"] = json!({"architecture": architecture, "os": "linux"});
    entry["annotations"] = json!({
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name,
    });
    // Docker before 25 reads manifest.json alone.
    let for_docker = json!([{"Config": config.path, "Layers": [layer.path], "RepoTags": [name]}]);
    for (file, contents) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        (
            "index.json",
            json!({"schemaVersion": 2, "manifests": [entry]}),
        ),
        ("manifest.json", for_docker),
    ] {
        host::write(&layout.join(file), contents.to_string())?;
    }
    tar(&layout, archive)
}

/// deploy/Containerfile says the same.
fn config(architecture: &str, layer: &Blob) -> Value {
    json!({
        "architecture": architecture,
        "os": "linux",
        "config": {
            "Entrypoint": ["/usr/bin/busymount"],
            "Cmd": ["run"],
            "Env": ["PATH=/usr/bin"],
            "ExposedPorts": {"10116/tcp": {}},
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
