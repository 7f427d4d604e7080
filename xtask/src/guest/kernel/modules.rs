//! Makes a disk of the modules that scenarios load, and picks those that booting takes.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use crate::{
    guest::image::EXT4,
    host::{self, Run, tool},
};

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
    "drivers/scsi/iscsi_tcp",
    "drivers/scsi/scsi_debug",
    "drivers/scsi/sd_mod",
    "drivers/scsi/sg.",
    "drivers/target/iscsi/iscsi_target_mod",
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

/// What mounting the disks takes. Some kernels have some of them built in.
const BOOT_MODULES: &[&str] = &["virtio_pci", "virtio_blk", "crc32c_generic", "ext4"];

/// All that [`arrange`] depends on, beside the kernel.
pub fn recipe() -> String {
    format!("{MODULES:?} {BOOT_MODULES:?}")
}

/// The one kernel below a root directory.
pub struct Installed {
    version: String,
    vmlinuz: PathBuf,
    directory: PathBuf,
}

impl Installed {
    pub fn find(root: &Path) -> Result<Self> {
        let places = ["usr/lib/modules", "lib/modules"].map(|place| root.join(place));
        let entries = places.iter().flat_map(fs::read_dir).flatten().flatten();
        let versions: BTreeSet<_> = entries
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect();
        let version = match &Vec::from_iter(versions)[..] {
            [version] => version.clone(),
            [] => bail!(
                "it has no lib/modules/VERSION. If the kernel comes in several packages, \
                 name a directory with all of them"
            ),
            several => bail!("it has several kernels: {}", several.join(", ")),
        };
        let mut directories = places.iter().map(|place| place.join(&version));
        let directory = directories.find(|path| path.exists());
        let directory = directory.context("its modules have gone")?;
        let images = [
            root.join(format!("boot/vmlinuz-{version}")),
            directory.join("vmlinuz"),
        ];
        let vmlinuz = images.into_iter().find(|path| path.exists());
        let vmlinuz = vmlinuz.with_context(|| {
            format!("it has no boot/vmlinuz-{version}, and no vmlinuz beside its modules")
        })?;
        Ok(Self {
            version,
            vmlinuz,
            directory,
        })
    }

    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = host::files_below(&self.directory.join("kernel"))?;
        files.push(self.vmlinuz.clone());
        Ok(files)
    }
}

/// Fills `entry` from the kernel below `root`, which is only read.
pub fn arrange(root: &Path, entry: &Path) -> Result<()> {
    let Installed {
        version,
        vmlinuz,
        directory,
    } = Installed::find(root)?;
    host::copy(&vmlinuz, &entry.join("vmlinuz"))?;
    host::write(&entry.join("version"), &version)?;

    let pruned = tempfile::tempdir_in(entry)?;
    let disk = pruned.path().join("lib/modules");
    let mut modules = Modules::below(directory.join("kernel"), disk.join(&version).join("kernel"))?;
    for name in BOOT_MODULES {
        modules.take(name)?;
    }
    fs::create_dir(entry.join("boot"))?;
    for (position, path) in modules.taken.iter().enumerate() {
        host::copy(path, &entry.join(format!("boot/{position:02}.ko")))?;
    }
    for name in modules.names_under(MODULES) {
        modules.take(&name)?;
    }
    for list in ["builtin", "builtin.modinfo", "order"].map(|list| format!("modules.{list}")) {
        // Linux 4.18 has no `modules.builtin.modinfo`.
        if directory.join(&list).exists() {
            host::copy(&directory.join(&list), &disk.join(&version).join(list))?;
        }
    }
    tool("depmod", "kmod")?
        .arg("--basedir")
        .arg(pruned.path())
        .arg(version)
        .read()?;
    tool("mke2fs", "e2fsprogs")?
        .args(EXT4)
        .args([&disk, &entry.join("modules.img")])
        .arg("1G")
        .read()
        .map(drop)
}

/// A choice among a kernel's modules, in which each comes after those that it needs.
struct Modules {
    from: PathBuf,
    to: PathBuf,
    /// By name, each path below `from`.
    left: HashMap<String, PathBuf>,
    /// The copies.
    taken: Vec<PathBuf>,
}

impl Modules {
    fn below(from: PathBuf, to: PathBuf) -> Result<Self> {
        let named = |path: &PathBuf| {
            let name = path.file_prefix()?.to_str()?.replace('-', "_");
            Some((name, path.strip_prefix(&from).ok()?.to_owned()))
        };
        Ok(Self {
            left: host::files_below(&from)?.iter().filter_map(named).collect(),
            from,
            to,
            taken: Vec::new(),
        })
    }

    fn names_under(&self, prefixes: &[&str]) -> Vec<String> {
        let wanted = |path: &Path| {
            let path = path.to_string_lossy();
            prefixes.iter().any(|prefix| path.starts_with(prefix))
        };
        let chosen = self.left.iter().filter(|(_, path)| wanted(path));
        chosen.map(|(name, _)| name.clone()).collect()
    }

    fn take(&mut self, name: &str) -> Result<()> {
        let Some(relative) = self.left.remove(&name.replace('-', "_")) else {
            return Ok(());
        };
        let mut path = self.to.join(&relative);
        host::copy(&self.from.join(relative), &path)?;
        // An emulated CPU would spend longer on decompressing a module than on loading it.
        let unpacker = match path.extension().and_then(|end| end.to_str()) {
            Some("gz") => Some(tool("gunzip", "gzip")?),
            Some("xz") => Some(tool("unxz", "xz-utils")?),
            Some("zst") => Some(tool("unzstd", "zstd")?),
            _ => None,
        };
        if let Some(mut unpacker) = unpacker {
            let plain = unpacker.arg("--stdout").arg(&path);
            plain
                .stdout(fs::File::create(path.with_extension(""))?)
                .run()?;
            fs::remove_file(&path)?;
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
