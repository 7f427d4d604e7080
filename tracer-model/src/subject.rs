//! What a question is about, and how an operator names it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::text::some_of;
use crate::{DeviceInfo, DeviceKey, DeviceNumber, Gap, MountId, ObjectId, Printable, Volume};

const MAX_QUERY: usize = 512;
const MAX_SUGGESTIONS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// Who holds this block device?
    Device(DeviceKey),
    /// What keeps this superblock alive?
    Filesystem(ObjectId),
    /// What stops the unmount of this mount of the filesystem?
    Mount { filesystem: ObjectId, id: MountId },
}

impl Subject {
    pub fn device(self) -> Option<DeviceKey> {
        match self {
            Self::Device(key) => Some(key),
            Self::Filesystem(_) | Self::Mount { .. } => None,
        }
    }
}

/// A DEVICE argument.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceQuery {
    pub text: Printable,
    /// The device at that path, where the argument was typed.
    pub at_path: Option<DeviceNumber>,
}

/// Why there is no report on what was named.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Unknown {
    #[error(
        "no block device or volume is called \"{0}\". \
         `lsblk` lists the devices, and `busymount history` those that were stuck"
    )]
    Absent(Printable),
    #[error("no block device or volume is called \"{0}\". The nearest are: {names}", names = listed(.1))]
    Misspelt(Printable, Vec<Printable>),
    #[error("\"{0}\" could be more than one device. Name one of these: {names}", names = listed(.1))]
    Ambiguous(Printable, Vec<Printable>),
    #[error("cannot take a census of \"{0}\": {1}. Try again")]
    NoCensus(Printable, Gap),
    #[error(
        "the snapshot has no device or volume called \"{0}\". It has: {names}. \
         `busymount snapshot DEVICE` on the node takes one of any device",
        names = listed(.1)
    )]
    NotInSnapshot(Printable, Vec<Printable>),
}

fn listed(names: &[Printable]) -> String {
    if names.is_empty() {
        "none".to_owned()
    } else {
        some_of(names, MAX_SUGGESTIONS)
    }
}

impl Unknown {
    /// For a device that a census with these gaps did not find.
    pub fn missed(query: &DeviceQuery, gaps: &BTreeSet<Gap>) -> Self {
        match gaps.first() {
            Some(&gap) => Self::NoCensus(query.text.clone(), gap),
            None => Self::Absent(query.text.clone()),
        }
    }
}

impl DeviceQuery {
    pub fn new(word: &[u8]) -> Self {
        Self {
            text: Printable::within(word, MAX_QUERY),
            at_path: None,
        }
    }

    /// The devices that fit best: a map's WWID is also that of each of its paths.
    pub fn best<'a>(
        &self,
        devices: &(impl Iterator<Item = &'a Arc<DeviceInfo>> + Clone),
    ) -> Vec<&'a Arc<DeviceInfo>> {
        let tests: [&dyn Fn(&DeviceInfo) -> bool; 3] = [
            &|info| self.is_name_of(info),
            &|info| self.at_path == Some(info.key.number),
            &|info| self.is_id_of(info),
        ];
        let mut tiers = tests.iter().map(|fits| {
            devices
                .clone()
                .filter(|info| fits(info))
                .collect::<Vec<_>>()
        });
        tiers.find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// The one device that was found, if any. Several are an error.
    pub fn only(&self, found: &[&Arc<DeviceInfo>]) -> Result<Option<Arc<DeviceInfo>>, Unknown> {
        if let [] | [_] = found {
            return Ok(found.first().copied().cloned());
        }
        let names = found.iter().map(|info| {
            let number = format!("({})", info.key.number);
            Printable::join(&[&info.node(), &number.as_str().into()], " ")
        });
        Err(Unknown::Ambiguous(self.text.clone(), names.collect()))
    }

    /// Whether it is a name that the device has, or had, by itself or as a volume.
    pub fn fits(&self, info: &DeviceInfo, volume: Option<&Volume>) -> bool {
        self.is_name_of(info)
            || self.is_id_of(info)
            || volume.is_some_and(|volume| volume.answers_to(&self.text))
    }

    fn is_name_of(&self, info: &DeviceInfo) -> bool {
        let text = self.text.as_str();
        let in_dev = text.strip_prefix("/dev/").unwrap_or(text);
        info.name == text
            || info.sysfs_name == in_dev
            || info.is_map() && in_dev.strip_prefix("mapper/") == Some(&info.name)
            || text.parse() == Ok(info.key.number)
            || in_dev.split_once('/').is_some_and(|(group, volume)| {
                info.logical_volume() == Some((group.into(), volume.into()))
            })
    }

    /// udev's links are read by their names too: a container has none of them.
    fn is_id_of(&self, info: &DeviceInfo) -> bool {
        let id = self
            .text
            .strip_prefix("/dev/disk/by-id/")
            .unwrap_or(&self.text);
        let uuid = id.strip_prefix("dm-uuid-").unwrap_or(id);
        info.is_map() && id.strip_prefix("dm-name-") == Some(&info.name)
            || info
                .uuid
                .as_ref()
                .is_some_and(|own| own.eq_ignore_ascii_case(uuid))
            || info.wwid().is_some_and(|wwid| self.is_wwid(wwid))
    }

    /// An array shows an NAA id bare, sysfs with `naa.`, udev with `wwn-0x` and multipath with `3`.
    pub fn is_wwid(&self, wwid: &str) -> bool {
        let bare = |id: &str| {
            let id = id
                .trim_start_matches("/dev/disk/by-id/")
                .trim_start_matches("scsi-")
                .to_ascii_lowercase();
            let prefixes = ["naa.", "wwn-0x", "0x", "3"];
            prefixes
                .iter()
                .find_map(|prefix| id.strip_prefix(prefix))
                .unwrap_or(&id)
                .to_owned()
        };
        bare(&self.text) == bare(wwid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeviceKind;

    fn fits(text: &str, name: &str, uuid: &str, kind: DeviceKind) -> bool {
        let key = DeviceKey {
            number: DeviceNumber {
                major: 253,
                minor: 3,
            },
            generation: 1,
        };
        let info = DeviceInfo {
            key,
            name: name.into(),
            sysfs_name: "dm-3".into(),
            uuid: Some(uuid.into()),
            kind,
        };
        DeviceQuery::new(text.as_bytes()).fits(&info, None)
    }

    #[test]
    fn a_map_answers_to_each_of_its_names_and_to_no_other() {
        let is_map = |text| fits(text, "mpatha", "mpath-3600a09ff", DeviceKind::Multipath);
        for text in [
            "mpatha",
            "/dev/mapper/mpatha",
            "dm-3",
            "/dev/dm-3",
            "253:3",
            "3600A09FF",
            "600a09ff",
            "naa.600a09ff",
            "/dev/disk/by-id/wwn-0x600a09ff",
            "/dev/disk/by-id/scsi-3600a09ff",
            "/dev/disk/by-id/dm-name-mpatha",
            "/dev/disk/by-id/dm-uuid-mpath-3600a09ff",
        ] {
            assert!(is_map(text), "{text}");
        }
        for text in [
            "",
            "mpath",
            "/dev/mpatha",
            "dm-30",
            "253:30",
            "3600a09f",
            "3",
        ] {
            assert!(!is_map(text), "{text}");
        }
    }

    #[test]
    fn a_logical_volumes_hyphens_are_its_own() {
        let is_volume = |text| fits(text, "my--vg-data", "LVM-x", DeviceKind::Lvm);
        assert!(is_volume("my-vg/data") && is_volume("/dev/my-vg/data"));
        assert!(!is_volume("my/vg-data"));
    }
}
