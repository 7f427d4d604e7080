//! The root disks that guests boot from.

use super::image::{Chroot, Conda, Image, Init};

pub const ALL: &[&Image] = &[&BASE, &POOLS, &NODE];

/// The storage stack and runc. Boots in seconds.
pub const BASE: Image = Image {
    name: "base",
    init: Init::Script,
    packages: &[STORAGE, SERVERS, TOOLS],
    chroots: &[
        Chroot {
            path: "/opt/multipath-tools/0.8.5",
            release: "bullseye",
            packages: MULTIPATH_CHROOT,
        },
        Chroot {
            path: "/opt/multipath-tools/0.11.1",
            release: "trixie",
            packages: MULTIPATH_CHROOT,
        },
    ],
    conda: &[],
    files: &[MULTIPATH_CONF, HOSTS],
    setup: &[
        BLANK_FILESYSTEMS,
        // These would run a program for every disk of every scenario.
        "rm -f /lib/udev/rules.d/*bcache*",
    ],
};

/// Ceph and ZFS, which are too large for every guest. Debian has ZFS's kernel module only as source.
pub const POOLS: Image = Image {
    name: "pools",
    packages: &[
        STORAGE,
        TOOLS,
        &["ceph-mon", "ceph-osd", "rbd-nbd", "zfs-fuse"],
    ],
    chroots: &[],
    setup: &[],
    ..BASE
};

/// A node as clusters have them: systemd, and the real runtimes.
pub const NODE: Image = Image {
    name: "node",
    init: Init::Systemd,
    packages: &[
        STORAGE,
        TOOLS,
        RUNTIMES,
        MONITORING,
        NETWORK_STORAGE,
        &["apache2-utils", "openssl", "rpm"],
    ],
    chroots: &[],
    conda: &[
        Conda {
            package: "kubernetes-node=1.34",
            programs: &["kubelet"],
        },
        Conda {
            package: "kubernetes-client=1.34",
            programs: &["kubectl"],
        },
        Conda {
            package: "kubernetes-helm=4",
            programs: &["helm"],
        },
        Conda {
            package: "nomad=1.11",
            programs: &["nomad"],
        },
    ],
    files: &[MULTIPATH_CONF, HOSTS],
    setup: &[
        BLANK_FILESYSTEMS,
        // Scenarios start the daemons that they need.
        "systemctl disable multipathd.service multipathd.socket containerd docker docker.socket",
        "systemctl disable iscsid.service iscsid.socket open-iscsi.service",
        "systemctl disable prometheus prometheus-alertmanager prometheus-node-exporter",
        "rm -f /etc/systemd/system/*.wants/podman* /etc/systemd/system/timers.target.wants/*",
        "rm -f /etc/systemd/system/*.wants/nfs* /etc/systemd/system/*.wants/rpcbind*",
        include_str!("../../guest/sleeper.sh"),
    ],
};

const STORAGE: &[&str] = &[
    "btrfs-progs",
    "cryptsetup-bin",
    "dmsetup",
    "dosfstools",
    "e2fsprogs",
    "fdisk",
    "fuse3",
    "kpartx",
    "lvm2",
    "mdadm",
    "mount",
    "multipath-tools",
    "squashfs-tools",
    "udev",
    "xfsprogs",
];

/// What serves a filesystem, or has the kernel hold one.
const SERVERS: &[&str] = &[
    "acct",
    "autofs",
    "bcache-tools",
    "bindfs",
    "netbase",
    "nfs-kernel-server",
    "quota",
];

const NETWORK_STORAGE: &[&str] = &["bindfs", "netbase", "nfs-kernel-server", "open-iscsi"];

const TOOLS: &[&str] = &[
    "bpftool",
    "busybox-static",
    "curl",
    "iproute2",
    "jq",
    "kmod",
    "libbpf-tools",
    "lsof",
    "procps",
    "psmisc",
    "runc",
    "strace",
    "util-linux",
];

const RUNTIMES: &[&str] = &[
    "apparmor",
    "containerd",
    "containernetworking-plugins",
    "dbus",
    "docker.io",
    "podman",
    "systemd",
    "systemd-sysv",
];

const MONITORING: &[&str] = &[
    "prometheus",
    "prometheus-alertmanager",
    "prometheus-node-exporter",
];

const MULTIPATH_CHROOT: &[&str] = &["base-files", "coreutils", "multipath-tools"];

const MULTIPATH_CONF: (&str, &str) = (
    "/etc/multipath.conf",
    r#"defaults {
    find_multipaths no
    user_friendly_names yes
}
blacklist {
    devnode "^vd"
}
"#,
);

const HOSTS: (&str, &str) = ("/etc/hosts", "127.0.0.1 localhost node\n");

/// Scenarios copy these, which costs an emulated CPU far less than `mkfs`.
const BLANK_FILESYSTEMS: &str = "mkdir -p /var/lib/blank && cd /var/lib/blank
    truncate -s 32M ext4 vfat && truncate -s 300M xfs
    mkfs.ext4 -q -b 4096 -E lazy_itable_init=0 ext4 && mkfs.vfat vfat && mkfs.xfs -q xfs
    fallocate --dig-holes ext4 && fallocate --dig-holes xfs";
