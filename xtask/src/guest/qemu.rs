//! QEMU's command line, and the initramfs that goes with it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Result;

use super::{Machine, kernel::Kernel};
use crate::{
    architecture::Architecture,
    host::{self, Run, cache, debian::Archive, tool},
};

/// Scenarios refuse to run without `busymount.guest`. The second line only saves time: with fixed
/// addresses QEMU reuses the code that it has translated, which halves what a process costs.
const KERNEL_ARGUMENTS: &str = "quiet panic=-1 oops=panic busymount.guest \
    no_timer_check tsc=reliable mitigations=off cryptomgr.notests norandmaps";

/// What differs between the architectures.
pub struct Board {
    package: &'static str,
    /// With a second serial port, which is QEMU's `output`.
    hardware: &'static str,
    emulated_cpu: &'static str,
    console: &'static str,
    /// The guest's name for the second port.
    pub output: &'static str,
}

impl Board {
    pub fn of(architecture: Architecture) -> Self {
        match architecture {
            Architecture::Amd64 => Self {
                package: "qemu-system-x86",
                hardware: "-serial chardev:output",
                // Each of these makes Linux choose code that QEMU is slow to emulate.
                emulated_cpu: "max,-erms,-fsrm,-la57,-avx,-avx2,-smap,-pku,-pks,-mpx",
                console: "ttyS0",
                output: "ttyS1",
            },
            Architecture::Arm64 => Self {
                package: "qemu-system-arm",
                hardware: "-machine virt,gic-version=3 -device pci-serial,chardev=output",
                emulated_cpu: "neoverse-n1",
                console: "ttyAMA0",
                output: "ttyS0",
            },
        }
    }
}

fn program(architecture: Architecture) -> String {
    format!("qemu-system-{}", architecture.machine())
}

pub fn prepare(architecture: Architecture) -> Result<()> {
    tool(&program(architecture), Board::of(architecture).package)?;
    tool("cpio", "cpio")?;
    busybox(architecture).map(drop)
}

/// The command that boots `machine`, with the `share.img` in `directory`, where it keeps its files.
pub fn command(machine: &Machine, kernel: Kernel, directory: &Path) -> Result<Command> {
    machine.prepare(kernel)?;
    let (architecture, kernel) = (kernel.architecture, kernel.fetch()?);
    let board = Board::of(architecture);
    initramfs(architecture, &kernel, directory)?;

    // No guest outlives the command that started it, however that ends.
    let mut qemu = Command::new("setpriv");
    qemu.args(["--pdeathsig", "KILL", &program(architecture)])
        .args(["-nodefaults", "-no-reboot", "-display", "none"])
        .args(["-m", &machine.memory_mib.to_string()])
        .args(["-smp", &machine.cpus.to_string()])
        .args(accelerator(machine, architecture))
        .args(["-serial", "file:console.log", "-chardev", "stdio,id=output"])
        .args(board.hardware.split(' '))
        .args(["-initrd", "initramfs.cpio", "-kernel"])
        .arg(kernel.join("vmlinuz"))
        .arg("-append")
        .arg(format!(
            "console={} {KERNEL_ARGUMENTS} {}",
            board.console, machine.kernel_arguments
        ));
    let root = machine.image.build(architecture)?;
    for disk in [root, kernel.join("modules.img"), "share.img".into()] {
        let disk = disk.to_string_lossy().replace(',', ",,");
        qemu.arg("-drive")
            .arg(format!("file={disk},format=raw,if=virtio,snapshot=on"));
    }
    qemu.current_dir(directory)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(File::create(directory.join("qemu.log"))?);
    Ok(qemu)
}

fn accelerator(machine: &Machine, architecture: Architecture) -> Vec<&'static str> {
    if !machine.icount && architecture.is_native() && has_kvm() {
        return vec!["-accel", "kvm", "-cpu", "host"];
    }
    // With a thread for each CPU, QEMU 7.2 crashes a kernel that patches its own code.
    let mut arguments = vec!["-accel", "tcg,thread=single", "-cpu"];
    if machine.icount {
        // Where instructions are counted, the guest should run those that a real processor would.
        arguments.extend(["max", "-icount", "shift=0,sleep=off"]);
    } else {
        arguments.push(Board::of(architecture).emulated_cpu);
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

fn busybox(architecture: Architecture) -> Result<PathBuf> {
    let entry = cache::entry(&format!("busybox-{architecture}"), "bookworm", |entry| {
        Archive::open("bookworm", architecture)?.unpack("busybox-static", entry)
    })?;
    Ok(entry.join("bin/busybox"))
}

fn initramfs(architecture: Architecture, kernel: &Path, directory: &Path) -> Result<()> {
    let tree = directory.join("initramfs");
    host::write(&tree.join("init"), include_str!("../../guest/initramfs.sh"))?;
    host::copy(&busybox(architecture)?, &tree.join("busybox"))?;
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
