//! QEMU's command line, and the initramfs that goes with it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Result;

use super::{Machine, kernel::Kernel};
use crate::host::{self, Run, cache, debian::Archive, tool};

const QEMU: &str = "qemu-system-x86_64";

/// Scenarios refuse to run without `busymount.guest`. The second line only saves time: with fixed
/// addresses QEMU reuses the code that it has translated, which halves what a process costs.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 oops=panic busymount.guest \
    no_timer_check tsc=reliable mitigations=off cryptomgr.notests norandmaps";

pub fn prepare() -> Result<()> {
    tool(QEMU, "qemu-system-x86")?;
    tool("cpio", "cpio")?;
    busybox().map(drop)
}

/// The command that boots `machine`, keeping its files in `directory`.
pub fn command(machine: &Machine, kernel: Kernel, directory: &Path) -> Result<Command> {
    machine.prepare(kernel)?;
    let kernel = kernel.fetch()?;
    initramfs(&kernel, directory)?;

    // No guest outlives the command that started it, however that ends.
    let mut qemu = Command::new("setpriv");
    qemu.args(["--pdeathsig", "KILL", QEMU])
        .args(["-nodefaults", "-no-reboot", "-display", "none"])
        .args(["-m", &machine.memory_mib.to_string()])
        .args(["-smp", &machine.cpus.to_string()])
        .args(accelerator(machine))
        .args(["-serial", "file:console.log", "-serial", "stdio"])
        .args(["-initrd", "initramfs.cpio", "-kernel"])
        .arg(kernel.join("vmlinuz"))
        .arg("-append")
        .arg(format!("{KERNEL_ARGUMENTS} {}", machine.kernel_arguments));
    for disk in [machine.image.build()?, kernel.join("modules.img")] {
        let disk = escape(&disk);
        qemu.arg("-drive")
            .arg(format!("file={disk},format=raw,if=virtio,snapshot=on"));
    }
    let checkout = format!("{},readonly=on", escape(&host::checkout()));
    for (tag, path) in [("share", "share"), ("checkout", &checkout)] {
        qemu.arg("-virtfs").arg(format!(
            "local,mount_tag={tag},security_model=none,multidevs=remap,path={path}"
        ));
    }
    qemu.current_dir(directory)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(File::create(directory.join("qemu.log"))?);
    Ok(qemu)
}

fn escape(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

fn accelerator(machine: &Machine) -> Vec<&'static str> {
    if !machine.icount && has_kvm() {
        return vec!["-accel", "kvm", "-cpu", "host"];
    }
    // With a thread for each CPU, QEMU 7.2 crashes a kernel that patches its own code.
    let mut arguments = vec!["-accel", "tcg,thread=single", "-cpu", "max"];
    if machine.icount {
        arguments.extend(["-icount", "shift=0,sleep=off"]);
    }
    arguments
}

/// Some virtual machines have a `/dev/kvm` that no hardware stands behind.
fn has_kvm() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let mut flags = cpu.split_whitespace();
    flags.any(|flag| matches!(flag, "vmx" | "svm"))
        && File::options().write(true).open("/dev/kvm").is_ok()
}

fn busybox() -> Result<PathBuf> {
    let entry = cache::entry("busybox", "bookworm", |entry| {
        Archive::open("bookworm")?.unpack("busybox-static", entry)
    })?;
    Ok(entry.join("bin/busybox"))
}

fn initramfs(kernel: &Path, directory: &Path) -> Result<()> {
    let tree = directory.join("initramfs");
    host::write(&tree.join("init"), include_str!("../../guest/initramfs.sh"))?;
    host::copy(&busybox()?, &tree.join("busybox"))?;
    for module in host::files_below(&kernel.join("boot"))? {
        host::copy(
            &module,
            &tree.join(module.strip_prefix(kernel.join("boot"))?),
        )?;
    }
    Command::new("sh")
        .args(["-c", "ls | cpio --create --format=newc >../initramfs.cpio"])
        .current_dir(tree)
        .read()
        .map(drop)
}
