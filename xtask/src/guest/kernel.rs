//! Debian's kernels, each with a disk of its modules and what an initramfs needs.

use std::{
    collections::HashMap,
    fmt, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::host::{self, Run, cache, debian::Archive, step, tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kernel {
    #[value(name = "5.10")]
    Linux5_10,
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
    #[value(name = "7.3")]
    Linux7_3,
}

/// The modules that a guest can load, by the start of their path. What they need comes along.
const MODULES: &[&str] = &[
    "arch/x86/crypto/",
    "block/",
    "crypto/",
    "drivers/block/",
    "drivers/md/",
    "drivers/net/dummy",
    "drivers/net/tun",
    "drivers/net/veth",
    "drivers/net/virtio_net",
    "drivers/nvme/",
    "drivers/scsi/device_handler/",
    "drivers/scsi/scsi_debug",
    "drivers/scsi/sd_mod",
    "drivers/scsi/sg.",
    "drivers/target/loopback/",
    "drivers/target/target_core",
    "fs/autofs/",
    "fs/binfmt_misc",
    "fs/btrfs/",
    "fs/configfs/",
    "fs/erofs/",
    "fs/exfat/",
    "fs/f2fs/",
    "fs/fat/",
    "fs/fuse/",
    "fs/isofs/",
    "fs/nfs/",
    "fs/nfsd/",
    "fs/nls/",
    "fs/overlayfs/",
    "fs/quota/",
    "fs/squashfs/",
    "fs/xfs/",
    "lib/",
    "net/bridge/",
    "net/ipv4/netfilter/",
    "net/ipv6/netfilter/",
    "net/netfilter/",
    "net/unix/",
];

/// What mounting the root disk and the shares takes. Some kernels have some of them built in.
const BOOT_MODULES: &[&str] = &[
    "virtio_pci",
    "virtio_blk",
    "crc32c_generic",
    "ext4",
    "9pnet_virtio",
    "9p",
];

impl Kernel {
    pub const ALL: &[Self] = &[
        Self::Linux5_10,
        Self::Linux6_1,
        Self::Linux6_12,
        Self::Linux7_3,
    ];

    fn debian_release(self) -> &'static str {
        match self {
            Self::Linux5_10 => "bullseye",
            Self::Linux6_1 => "bookworm",
            Self::Linux6_12 => "trixie",
            Self::Linux7_3 => "trixie-backports",
        }
    }

    /// A directory with `vmlinuz`, `modules.img`, and in `boot/` the boot modules in loading order.
    pub fn fetch(self) -> Result<PathBuf> {
        let release = self.debian_release();
        let recipe = format!("{release} {MODULES:?} {BOOT_MODULES:?}");
        cache::entry(&format!("linux-{self}"), &recipe, |entry| {
            step(format_args!("Fetching Linux {self} from Debian {release}"));
            let tree = entry.join("tree");
            let version = unpack(&Archive::open(release)?, &tree)?;
            if !version.starts_with(&format!("{self}.")) {
                step(format_args!("Debian {release} has moved on to {version}"));
            }
            arrange(&tree, &version, entry)?;
            Ok(fs::remove_dir_all(tree)?)
        })
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Unpacks the release's current kernel, and returns its `uname -r`.
fn unpack(archive: &Archive, tree: &Path) -> Result<String> {
    let dependencies = archive.dependencies("linux-image-amd64")?;
    let version = dependencies
        .iter()
        .find_map(|package| package.strip_prefix("linux-image-"))
        .context("linux-image-amd64 depends on no kernel")?;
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

fn arrange(tree: &Path, version: &str, entry: &Path) -> Result<()> {
    let first_of = |paths: [String; 2]| {
        let found = paths.iter().map(|p| tree.join(p)).find(|p| p.exists());
        found.with_context(|| format!("the kernel's packages have none of {paths:?}"))
    };
    let packaged = first_of(["usr/lib", "lib"].map(|lib| format!("{lib}/modules/{version}")))?;
    let vmlinuz = first_of([
        format!("boot/vmlinuz-{version}"),
        format!("usr/lib/modules/{version}/vmlinuz"),
    ])?;
    host::copy(&vmlinuz, &entry.join("vmlinuz"))?;

    let mut modules = Modules::below(&packaged.join("kernel"))?;
    for name in BOOT_MODULES {
        modules.take(name)?;
    }
    for (position, path) in modules.taken.iter().enumerate() {
        host::copy(path, &entry.join(format!("boot/{position:02}.ko")))?;
    }
    for name in modules.names_under(&packaged.join("kernel"), MODULES) {
        modules.take(&name)?;
    }

    let pruned = tree.join("pruned");
    let disk = pruned.join("lib/modules");
    let lists = [
        "modules.builtin",
        "modules.builtin.modinfo",
        "modules.order",
    ];
    for path in modules
        .taken
        .into_iter()
        .chain(lists.map(|list| packaged.join(list)))
    {
        host::copy(
            &path,
            &disk.join(version).join(path.strip_prefix(&packaged)?),
        )?;
    }
    tool("depmod", "kmod")?
        .arg("--basedir")
        .arg(&pruned)
        .arg(version)
        .read()?;
    tool("mke2fs", "e2fsprogs")?
        .args(super::image::EXT4)
        .args([&disk, &entry.join("modules.img")])
        .arg("512M")
        .read()
        .map(drop)
}

/// A choice among a kernel's modules, in which each comes after those that it needs.
struct Modules {
    left: HashMap<String, PathBuf>,
    taken: Vec<PathBuf>,
}

impl Modules {
    fn below(directory: &Path) -> Result<Self> {
        let left = host::files_below(directory)?
            .into_iter()
            .filter_map(|path| Some((path.file_prefix()?.to_str()?.replace('-', "_"), path)))
            .collect();
        Ok(Self {
            left,
            taken: Vec::new(),
        })
    }

    fn names_under(&self, directory: &Path, prefixes: &[&str]) -> Vec<String> {
        let wanted = |path: &Path| {
            let path = path
                .strip_prefix(directory)
                .unwrap_or(path)
                .to_string_lossy();
            prefixes.iter().any(|prefix| path.starts_with(prefix))
        };
        let chosen = self.left.iter().filter(|(_, path)| wanted(path));
        chosen.map(|(name, _)| name.clone()).collect()
    }

    fn take(&mut self, name: &str) -> Result<()> {
        let Some(mut path) = self.left.remove(&name.replace('-', "_")) else {
            return Ok(());
        };
        // An emulated CPU would spend longer on decompressing a module than on loading it.
        if path.extension().is_some_and(|extension| extension == "xz") {
            tool("unxz", "xz-utils")?.arg(&path).run()?;
            path.set_extension("");
        }
        let needs = tool("modinfo", "kmod")?
            .args(["--field", "depends"])
            .arg(&path)
            .read()?;
        for need in needs.trim().split(',') {
            self.take(need)?;
        }
        self.taken.push(path);
        Ok(())
    }
}
