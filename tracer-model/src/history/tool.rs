//! The programs that remove devices.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Tool {
    Multipath,
    Multipathd,
    Dmsetup,
    Kpartx,
    Cryptsetup,
    Lvremove,
    Lvchange,
    Vgchange,
    Vgremove,
    Rbd,
    #[serde(rename = "rbd-nbd")]
    #[strum(serialize = "rbd-nbd")]
    RbdNbd,
    Mdadm,
    Zpool,
    Losetup,
    /// A program that asks device-mapper itself.
    Other,
}

impl Tool {
    pub fn named(program: &[u8]) -> Self {
        if program == b"multipathc" {
            return Self::Multipathd;
        }
        let mut tools = Self::VARIANTS.iter().copied();
        tools
            .find(|tool| tool.into_str().as_bytes() == program)
            .unwrap_or(Self::Other)
    }

    /// multipath-tools takes a map's idle partitions down with it, and flushes nothing else.
    pub fn is_multipath(self) -> bool {
        matches!(self, Self::Multipath | Self::Multipathd)
    }

    /// Whether the kernel accepts its removal of a held device, and finishes that when the last
    /// holder lets go. The device then stays, empty, for the next user.
    pub fn defers(self) -> bool {
        matches!(self, Self::Losetup | Self::RbdNbd)
    }
}
