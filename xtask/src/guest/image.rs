//! Turns the description of a root disk into one.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use crate::{
    architecture::Architecture,
    host::{
        self, Run, as_root, as_root_in_namespaces, cache, conda,
        debian::{self, Variant},
        step,
    },
};

/// Arguments of `mke2fs`, up to the source directory. The oldest kernel must mount the result,
/// whatever the defaults of this machine's e2fsprogs.
pub(super) const EXT4: [&str; 6] = [
    "-q",
    "-t",
    "ext4",
    "-O",
    "none,ext_attr,filetype,extent,flex_bg,sparse_super,large_file,huge_file,dir_index",
    "-d",
];

/// A root disk: Debian bookworm and what is listed here. Any change builds a new one.
#[derive(Debug)]
pub struct Image {
    pub name: &'static str,
    pub init: Init,
    /// Debian packages, in groups so that images can share some.
    pub packages: &'static [&'static [&'static str]],
    pub chroots: &'static [Chroot],
    pub conda: &'static [Conda],
    /// Absolute paths and their contents. A file that starts with `#!` is executable.
    pub files: &'static [(&'static str, &'static str)],
    /// Commands for `sh -e`, run last, in a chroot of the image.
    pub setup: &'static [&'static str],
}

/// What runs as PID 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Init {
    /// A script that mounts the kernel's filesystems and starts udev.
    Script,
    /// systemd, which must be among the packages.
    Systemd,
}

/// Packages of another Debian release, unpacked below `path`.
#[derive(Debug)]
pub struct Chroot {
    pub path: &'static str,
    pub release: &'static str,
    pub packages: &'static [&'static str],
}

/// Programs of a conda-forge package, put in `/usr/local/bin`.
#[derive(Debug)]
pub struct Conda {
    pub package: &'static str,
    pub programs: &'static [&'static str],
}

impl Image {
    /// The path of the disk, which is built on first use.
    pub fn build(&self, architecture: Architecture) -> Result<PathBuf> {
        let name = format!("image-{}-{architecture}", self.name);
        ensure!(
            architecture.is_native() || self.conda.is_empty(),
            "the guest image `{}` has programs for this machine's architecture only",
            self.name
        );
        let entry = cache::entry(&name, &format!("{self:?}"), |entry| {
            // Before the minutes that the rest takes, since these may be out of reach.
            (self.conda.iter()).try_for_each(|it| conda::package(it.package).map(drop))?;
            host::install(&["e2fsprogs"])?;
            let (tree, disk) = (entry.join("tree"), entry.join("root.img"));
            self.unpack_debian(architecture, &tree)?;
            step(format_args!("Assembling the guest image `{}`", self.name));
            self.customise(&tree)?;
            if !architecture.is_native() {
                self.replace_programs(architecture, &tree)?;
            }
            // Made here, so that it belongs to the user and not to root.
            File::create(&disk)?.set_len(8 << 30)?;
            as_root("mke2fs").args(EXT4).args([&tree, &disk]).read()?;
            cache::remove_as_root(&tree)
        })?;
        Ok(entry.join("root.img"))
    }

    fn packages(&self) -> Vec<&'static str> {
        let mut packages = self.packages.concat();
        packages.sort_unstable();
        packages.dedup();
        packages
    }

    fn unpack_debian(&self, architecture: Architecture, tree: &Path) -> Result<()> {
        let native = Architecture::of_host()?;
        let system = debian::system("bookworm", native, Variant::Installed, &self.packages())?;
        untar(&system, tree, &[])?;
        self.chroots.iter().try_for_each(|chroot| {
            let Chroot {
                path,
                release,
                packages,
            } = chroot;
            let system = debian::system(release, architecture, Variant::Unpacked, packages)?;
            untar(&system, &below(tree, path), &[])
        })
    }

    /// This machine cannot run another architecture's package scripts. What they make is the same
    /// for all, so a system is set up natively, and the other's programs are then laid over it.
    fn replace_programs(&self, architecture: Architecture, tree: &Path) -> Result<()> {
        let packages = [&["?essential"][..], &self.packages()].concat();
        let system = debian::system("bookworm", architecture, Variant::Unpacked, &packages)?;
        untar(&system, tree, &["./etc", "./var", "*.rules"])
    }

    fn customise(&self, tree: &Path) -> Result<()> {
        let extras = tempfile::tempdir()?;
        for Conda { package, programs } in self.conda {
            let bin = conda::package(package)?.join("bin");
            for program in *programs {
                let installed = extras.path().join("usr/local/bin").join(program);
                host::copy(&bin.join(program), &installed)?;
            }
        }
        for (path, contents) in self.files {
            host::write(&below(extras.path(), path), contents)?;
        }
        for file in host::files_below(extras.path())? {
            let installed = tree.join(file.strip_prefix(extras.path())?);
            let executable = std::os::unix::fs::MetadataExt::mode(&file.metadata()?) & 0o100 != 0;
            as_root("install")
                .args(["-D", "--mode", if executable { "755" } else { "644" }])
                .args([file, installed])
                .run()?;
        }
        self.setup.iter().try_for_each(|command| {
            as_root_in_namespaces("chroot")
                .arg(tree)
                .args(["/bin/sh", "-ec", command])
                .read()
                .map(drop)
        })
    }
}

fn below(tree: &Path, absolute: &str) -> PathBuf {
    tree.join(absolute.trim_start_matches('/'))
}

fn untar(archive: &Path, tree: &Path, left_out: &[&str]) -> Result<()> {
    as_root("mkdir").arg("-p").arg(tree).run()?;
    // Not every machine lets root make device nodes, and the guest mounts its own /dev.
    as_root("tar")
        .args([
            "--extract",
            "--numeric-owner",
            "--keep-directory-symlink",
            "--exclude=./dev/*",
        ])
        .args(
            left_out
                .iter()
                .map(|pattern| format!("--exclude={pattern}")),
        )
        .arg("--file")
        .arg(archive)
        .arg("--directory")
        .arg(tree)
        .run()
}
