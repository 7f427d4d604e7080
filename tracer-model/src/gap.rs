//! What could not be read. No answer that rests on a gap says "all clear" or "safe to release".

use serde::{Deserialize, Serialize};

/// Why something may be missing from a snapshot. It is displayed as half a sentence.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    #[strum(to_string = "the kernel refused a read of its memory")]
    Reader,
    #[strum(to_string = "a device's files in /sys could not be read")]
    Sysfs,
    #[strum(to_string = "a device that is in use is not listed in /sys/class/block")]
    UnlistedDevice,
    #[strum(to_string = "the list of processes kept changing")]
    Processes,
    #[strum(to_string = "a process's threads kept changing")]
    Threads,
    #[strum(to_string = "a process's mapped files kept changing")]
    Mappings,
    #[strum(to_string = "the list of filesystems kept changing")]
    Filesystems,
    #[strum(to_string = "the list of block devices kept changing")]
    Devices,
    #[strum(to_string = "a filesystem's mounts kept changing")]
    FilesystemMounts,
    #[strum(to_string = "the mounts below a mount kept changing")]
    ChildMounts,
    #[strum(to_string = "the binds of namespaces kept changing")]
    NamespaceBinds,
    #[strum(to_string = "the holders kept changing")]
    HoldersChanging,
    #[strum(to_string = "time ran out while the holders were changing")]
    OutOfTime,
    #[strum(to_string = "the swap files could not all be found")]
    SwapFiles,
    #[strum(
        to_string = "which namespaces are the node could not be told; name kubelet's or Nomad's with --node.mount-namespace"
    )]
    NodeNamespaces,
    #[strum(to_string = "the snapshot is of some targets only, and not of the whole node")]
    PartialSnapshot,
    #[strum(to_string = "a runtime's files did not answer in time, so names may be missing")]
    NamesLate,
    #[strum(
        to_string = "a runtime's files could not be read, so names may be missing (--log.level debug says which)"
    )]
    NamesUnreadable,
    #[strum(to_string = "a volume's name could not be read yet (--log.level debug says why)")]
    VolumeName,
    #[strum(to_string = "a holder exited, or changed its cgroup, before it could be named")]
    HolderLeft,
    #[strum(to_string = "an agent is there and gave no history")]
    AgentSilent,
    #[strum(to_string = "the mounts changed between the agent's census and this one")]
    AgentOutOfStep,
    #[strum(to_string = "the kernel's count of a mount's users could not be read")]
    MountCount,
    #[strum(
        to_string = "too much is mounted below it to look at all; ask about a path further down"
    )]
    TooManyMounts,
    #[strum(
        to_string = "this kernel has a structure that cannot be read; `busymount doctor` says what that hides"
    )]
    KernelLayout,
    #[strum(to_string = "so many processes use it that some are left out")]
    TooManyUsers,
    #[strum(
        to_string = "the agent's history is full, so who made the newest mounts and filesystems is not known"
    )]
    HistoryFull,
    #[strum(to_string = "the agent is still working through many failed unmounts; ask again")]
    UnmountsWaiting,
    #[strum(to_string = "so many mounts have refused an unmount that some are left out")]
    TooManyUnmounts,
}

impl Gap {
    /// Whether a device in trouble may go unnoticed. Only an agent knows which are blocked.
    pub fn may_hide_trouble(self) -> bool {
        !matches!(
            self,
            Self::HolderLeft | Self::AgentOutOfStep | Self::KernelLayout | Self::HistoryFull
        ) && !self.is_of_names()
    }

    /// Whether a user of a mount or file, or a mount below a directory, may go unnoticed.
    pub(crate) fn may_hide_users(self) -> bool {
        use Gap::{
            ChildMounts, FilesystemMounts, Filesystems, KernelLayout, Mappings, MountCount,
            Processes, Reader, Threads, TooManyUsers,
        };
        [
            ChildMounts,
            FilesystemMounts,
            Filesystems,
            KernelLayout,
            Mappings,
            MountCount,
            Processes,
            Reader,
            Threads,
            TooManyUsers,
        ]
        .contains(&self)
    }

    /// Whether reading other programs' files again may close it.
    pub(crate) fn is_of_names(self) -> bool {
        matches!(
            self,
            Self::NamesLate | Self::NamesUnreadable | Self::VolumeName
        )
    }
}
