//! For each holder inside the kernel: what it is called, and what makes it let go.

use std::sync::Arc;

use crate::census::KernelUser;
use crate::report::{Advice, Kernel};
use crate::{Printable, printable};

/// A flush within a second of the last, as any `exportfs` makes one, is put off for half a minute.
/// See `write_flush` in <https://github.com/torvalds/linux/blob/v6.12/net/sunrpc/cache.c>.
const FLUSH: &str = "sleep 2 && exportfs -f";
const BINFMT: &str = "/proc/sys/fs/binfmt_misc";
const LIO: &str = "/sys/kernel/config/target";
const NVMET: &str = "/sys/kernel/config/nvmet/subsystems";

/// Plain words around printable names.
fn text(words: &str) -> Printable {
    words.parse().unwrap_or_else(|_| printable(words))
}

fn word(path: &str) -> String {
    text(path).shell_word()
}

/// `file` is the one that it holds, if that is known.
pub fn describe(user: &Arc<KernelUser>, file: Option<Printable>) -> Kernel {
    let of_file = || file.as_deref().unwrap_or_default().to_owned();
    let (name, what) = match &**user {
        KernelUser::Nfsd { client, path, .. } => (format!("{client}:{path}"), "NFS export"),
        KernelUser::Lio { backstore, .. } => (backstore.to_string(), "LIO backstore"),
        KernelUser::Nvmet { subsystem, id } => {
            (format!("{subsystem}/{id}"), "NVMe target namespace")
        }
        KernelUser::Bcache { set: Some(set), .. } => (set.to_string(), "bcache cache set"),
        KernelUser::Bcache { disk, set: None } => (disk.to_string(), "bcache backing disk"),
        KernelUser::BinfmtMisc { entry } => (entry.to_string(), "binfmt_misc entry"),
        KernelUser::Acct => (of_file(), "process accounting to"),
        KernelUser::Quota { .. } => (of_file(), "quota file"),
    };
    let subsystem: &str = (&**user).into();
    Kernel {
        description: text(&format!("{what} {name} ({subsystem})")),
        subsystem: Some(subsystem.into()),
        name: Some(text(&name)),
        file,
        user: Some(user.clone()),
    }
}

pub(super) fn step(user: &KernelUser) -> Advice {
    match user {
        KernelUser::Nfsd {
            client,
            path,
            is_listed: true,
        } => Advice::now(
            "once no client has a file open, stop exporting it",
            [
                format!("exportfs -u {}", word(&format!("{client}:{path}"))),
                FLUSH.to_owned(),
            ],
        ),
        KernelUser::Nfsd {
            is_listed: false, ..
        } => Advice::now(
            "have the NFS server forget it. A client's next request can bring it back",
            [FLUSH.to_owned()],
        ),
        KernelUser::Lio { backstore, links } => {
            let unlink = links.iter().map(|link| {
                let (directory, _) = link.rsplit_once('/').unwrap_or_default();
                let [link, directory] =
                    [link.as_str(), directory].map(|it| word(&format!("{LIO}/{it}")));
                format!("rm {link} && rmdir {directory}")
            });
            let remove = format!("rmdir {}", word(&format!("{LIO}/core/{backstore}")));
            Advice::now(
                "once no initiator uses it, delete the backstore, with targetcli or like this",
                unlink.chain([remove]),
            )
        }
        KernelUser::Nvmet { subsystem, id } => Advice::now(
            "once no host uses it, disable the namespace",
            [format!(
                "echo 0 > {}",
                word(&format!("{NVMET}/{subsystem}/namespaces/{id}/enable"))
            )],
        ),
        KernelUser::Bcache { set: Some(set), .. } => Advice::now(
            "unregister the cache, which first writes its dirty data back",
            [format!(
                "echo 1 > {}",
                word(&format!("/sys/fs/bcache/{set}/unregister"))
            )],
        ),
        KernelUser::Bcache { disk, set: None } => Advice::now(
            "have bcache let go of it",
            [format!(
                "echo 1 > {}",
                word(&format!("/sys/class/block/{disk}/bcache/stop"))
            )],
        ),
        KernelUser::BinfmtMisc { entry } => Advice::now(
            "remove the entry. Programs that need its interpreter then no longer start",
            [
                format!("test -e {BINFMT}/status || mount -t binfmt_misc none {BINFMT}"),
                format!("echo -1 > {}", word(&format!("{BINFMT}/{entry}"))),
            ],
        ),
        KernelUser::Acct => Advice::now("turn process accounting off", ["accton off".to_owned()]),
        KernelUser::Quota { of, mount_point } => Advice::now(
            format!("turn {of} quotas off"),
            [format!(
                "quotaoff {} {}",
                word(&format!("--{of}")),
                mount_point.shell_word()
            )],
        ),
    }
}
