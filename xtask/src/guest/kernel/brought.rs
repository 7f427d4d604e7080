//! A kernel that the user brings: a .deb, an .rpm, a directory of these, or a directory that is
//! laid out as they are.

use std::{
    fmt::Write as _,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

use super::{Kernel, Source, modules};
use crate::{
    architecture::Architecture,
    host::{Run, cache, step, tool},
};

pub fn open(path: &Path) -> Result<Kernel> {
    let path = path.canonicalize()?;
    let packages = packages(&path)?;
    let inputs = if packages.is_empty() {
        modules::Installed::find(&path)?.files()?
    } else {
        packages.clone()
    };
    let mut recipe = modules::recipe();
    for input in inputs {
        let found = input.metadata()?;
        let (input, length, time) = (input.display(), found.len(), found.modified()?);
        write!(recipe, " {input} {length} {time:?}")?;
    }
    let entry = cache::entry("linux", &recipe, |entry| {
        step(format_args!("Unpacking the kernel in {}", path.display()));
        let tree = tempfile::tempdir_in(entry)?;
        for package in &packages {
            unpack(package, tree.path())?;
        }
        let root = if packages.is_empty() {
            &path
        } else {
            tree.path()
        };
        modules::arrange(root, entry)
    })?;
    // A command has few kernels, and keeps them to its end.
    Ok(Kernel {
        name: fs::read_to_string(entry.join("version"))?.leak(),
        architecture: architecture(&fs::read(entry.join("vmlinuz"))?)?,
        source: Source::Brought(Box::leak(entry.into_boxed_path())),
    })
}

fn is_package(path: &Path) -> bool {
    path.extension()
        .is_some_and(|end| end == "deb" || end == "rpm")
}

fn packages(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        ensure!(is_package(path), "it is no directory, .deb or .rpm");
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut packages = entries.collect::<Result<Vec<_>>>()?;
    packages.retain(|path| is_package(path));
    packages.sort();
    Ok(packages)
}

fn unpack(package: &Path, tree: &Path) -> Result<()> {
    let mut command;
    if package.extension().is_some_and(|end| end == "deb") {
        command = Command::new("dpkg-deb");
        command.arg("--extract").args([package, tree]);
    } else {
        command = tool("bsdtar", "libarchive-tools")?;
        command.arg("-xf").arg(package).arg("-C").arg(tree);
    }
    let unpacked = command.read().map(drop);
    unpacked.with_context(|| format!("cannot unpack {}", package.display()))
}

/// By the magic numbers of each boot protocol. QEMU itself unpacks an arm64 kernel from gzip.
fn architecture(vmlinuz: &[u8]) -> Result<Architecture> {
    let has = |offset: usize, magic: &[u8]| {
        let rest = vmlinuz.get(offset..);
        rest.is_some_and(|rest| rest.starts_with(magic))
    };
    if has(0x202, b"HdrS") {
        Ok(Architecture::Amd64)
    } else if has(0x38, b"ARM\x64") || has(0, b"\x1f\x8b") {
        Ok(Architecture::Arm64)
    } else {
        bail!("its vmlinuz is neither an x86-64 bzImage nor an arm64 Image, plain or in gzip")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host;

    #[test]
    fn a_kernel_is_known_by_its_header() {
        let with = |offset, magic: &[u8]| [&vec![0; offset], magic].concat();
        let known = |bytes: Vec<u8>| architecture(&bytes).ok();
        assert_eq!(known(with(0x202, b"HdrS")), Some(Architecture::Amd64));
        assert_eq!(known(with(0x38, b"ARM\x64")), Some(Architecture::Arm64));
        assert_eq!(known(with(0, b"\x7fELF")), None);
    }

    #[test]
    fn what_is_no_kernel_is_refused_with_the_reason() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path();
        let refusal = |path: &Path| open(path).unwrap_err().to_string();
        assert!(refusal(path).contains("no lib/modules/VERSION"));
        host::write(&path.join("lib/modules/1/modules.order"), "").unwrap();
        assert!(refusal(path).contains("no boot/vmlinuz-1"));
        host::write(&path.join("lib/modules/2/modules.order"), "").unwrap();
        assert!(refusal(path).contains("several kernels: 1, 2"));
        let file = path.join("lib/modules/1/modules.order");
        assert!(refusal(&file).contains("no directory, .deb or .rpm"));
    }
}
