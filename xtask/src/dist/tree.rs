//! The files that the packages install.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::LICENCES;
use crate::host::{self, Run, checkout};

const DOC: &str = "usr/share/doc/busymount";

/// Where each goes, and the arguments that make the binary print it.
const GENERATED: &[(&str, &str)] = &[
    (
        "usr/share/bash-completion/completions/busymount",
        "completions bash",
    ),
    (
        "usr/share/fish/vendor_completions.d/busymount.fish",
        "completions fish",
    ),
    (
        "usr/share/zsh/vendor-completions/_busymount",
        "completions zsh",
    ),
];

/// Where each goes, and its name in `deploy/systemd`.
const SERVICE: &[(&str, &str)] = &[
    ("etc/default/busymount", "busymount.default"),
    (
        "usr/lib/systemd/system/busymount.service",
        "busymount.service",
    ),
    ("usr/lib/sysusers.d/busymount.conf", "busymount.sysusers"),
];

/// The binary and its licences.
pub fn lay_out_program(binary: &Path, root: &Path) -> Result<()> {
    host::copy(binary, &root.join("usr/bin/busymount"))?;
    let doc = root.join(DOC);
    for licence in LICENCES {
        host::copy(&checkout().join(licence), &doc.join(licence))?;
    }
    let copyright = checkout().join("deploy/debian/copyright");
    host::copy(&copyright, &doc.join("copyright"))
}

/// All that a machine gets. `native` is run here, to write the manual and the completions.
pub fn lay_out(binary: &Path, native: &Path, root: &Path) -> Result<()> {
    lay_out_program(binary, root)?;
    for (path, arguments) in GENERATED {
        let text = Command::new(native).args(arguments.split(' ')).read()?;
        host::write(&root.join(path), text)?;
    }
    let pages = root.join("usr/share/man/man1");
    fs::create_dir_all(&pages)?;
    Command::new(native).arg("manual").arg(&pages).run()?;
    Command::new("gzip")
        .args(["--best", "--no-name", "--recursive"])
        .arg(pages)
        .run()?;
    for (path, name) in SERVICE {
        let source = checkout().join("deploy/systemd").join(name);
        host::copy(&source, &root.join(path))?;
    }
    // They keep their places, so that the links between them still lead somewhere.
    for directory in ["dashboards", "deploy", "docs"] {
        host::copy_below(&checkout().join(directory), &root.join(DOC).join(directory))?;
    }
    for page in ["CHANGELOG.md", "README.md", "SECURITY.md"] {
        host::copy(&checkout().join(page), &root.join(DOC).join(page))?;
    }
    Ok(())
}
