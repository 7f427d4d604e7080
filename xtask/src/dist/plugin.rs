//! The kubectl plugin: an archive for each architecture, and the manifest by which krew installs one.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::json;

use super::{Binaries, LICENCES, VERSION, sha256, tar};
use crate::host::{self, checkout};

/// `url` is where the archives will be served. Returns the files made in `output`.
pub fn package(binaries: &Binaries, url: &str, output: &Path) -> Result<Vec<PathBuf>> {
    let (mut files, mut platforms) = (Vec::new(), Vec::new());
    fs::create_dir_all(output)?;
    for (architecture, binary) in binaries {
        let scratch = tempfile::tempdir()?;
        let root = scratch.path();
        host::copy(binary, &root.join("kubectl-busymount"))?;
        // A link would do for kubectl, but krew unpacks no archive that has one.
        let script = checkout().join("deploy/kubernetes/complete.sh");
        host::copy(&script, &root.join("kubectl_complete-busymount"))?;
        for licence in LICENCES {
            host::copy(&checkout().join(licence), &root.join(licence))?;
        }
        let name = format!("kubectl-busymount-{VERSION}-linux-{architecture}.tar.gz");
        let archive = output.join(&name);
        tar(root, &archive)?;
        let installed = ["kubectl-busymount"].into_iter().chain(LICENCES);
        platforms.push(json!({
            "selector": {"matchLabels": {"os": "linux", "arch": architecture.to_string()}},
            "uri": format!("{}/{name}", url.trim_end_matches('/')),
            "sha256": sha256(&fs::read(&archive)?),
            "files": installed.map(|file| json!({"from": file, "to": "."})).collect::<Vec<_>>(),
            "bin": "kubectl-busymount",
        }));
        files.push(archive);
    }
    let manifest = json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "busymount"},
        "spec": {
            "version": format!("v{VERSION}"),
            "shortDescription": "Find and free volumes that are stuck on nodes",
            "description": "Says which node holds the volume that a pod waits for, which workload holds it \
                there, and frees it. Says whether a drain would stick, and lints manifests.",
            "caveats": "All commands but lint need the busymount agent on the nodes.",
            "platforms": platforms,
        },
    });
    // krew wants the file named after the plugin, and reads JSON as the YAML that it is.
    let path = output.join("busymount.yaml");
    host::write(&path, format!("{manifest:#}\n"))?;
    files.push(path);
    Ok(files)
}
