//! From whatever an operator has at hand to one device.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BATCH, Inspector, NODE_ROOT, paths};
use crate::census::{Census, DeviceInfo, DeviceKind, Scope};
use crate::identity::Volume;
use crate::kernel::DeviceNumber;
use crate::text::{printable, shortened};

const MAX_LENGTH: usize = 512;
const MAX_SUGGESTIONS: usize = 5;

/// A DEVICE argument. A path is looked up where it was typed, and the rest by whoever answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceQuery {
    text: String,
    at_path: Option<DeviceNumber>,
}

/// Why there is no report on what was named.
#[derive(Debug, thiserror::Error)]
pub enum Unknown {
    #[error(
        "no block device or volume is called \"{0}\". \
         `lsblk` lists the devices, and `busymount history` those that were stuck"
    )]
    Absent(String),
    #[error("no block device or volume is called \"{0}\". The nearest are: {1}")]
    Misspelt(String, String),
    #[error("\"{0}\" could be more than one device. Name one of these: {1}")]
    Ambiguous(String, String),
    #[error("cannot take a census of \"{0}\": {1}. Try again")]
    NoCensus(String, &'static str),
}

impl Unknown {
    /// For a device that was there a moment before `census`, and is not in it.
    pub fn missed_by(census: &Census, spelling: &DeviceQuery) -> Self {
        let text = spelling.text.clone();
        match census.gaps.first() {
            Some(gap) => Self::NoCensus(text, gap),
            None => Self::Absent(text),
        }
    }
}

impl DeviceQuery {
    pub fn of(word: &[u8]) -> Self {
        let on_node = word
            .starts_with(b"/")
            .then(|| (Some(NODE_ROOT.into()), word.to_vec()));
        let candidates = [(None, word.to_vec())].into_iter().chain(on_node);
        let at_path = word
            .contains(&b'/')
            .then(|| paths::device_at(candidates.collect()))
            .flatten();
        Self {
            text: shortened(&printable(word), MAX_LENGTH),
            at_path,
        }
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
        text == info.name
            || in_dev == info.sysfs_name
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
    fn is_wwid(&self, wwid: &str) -> bool {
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

impl Inspector {
    pub fn find(&mut self, spelling: &DeviceQuery) -> Result<Arc<DeviceInfo>, Unknown> {
        self.refresh();
        let mut found = self.listed(spelling);
        if found.is_empty() || !found.iter().all(|info| self.sysfs.is_current(info)) {
            let _ = self.sysfs.reload();
            found = self.listed(spelling);
        }
        if found.is_empty() {
            found = self.unlisted(spelling);
        }
        let text = spelling.text.clone();
        match &found[..] {
            [only] => Ok(only.clone()),
            [] => Err(match self.nearest(&text).join(", ") {
                nearest if nearest.is_empty() => Unknown::Absent(text),
                nearest => Unknown::Misspelt(text, nearest),
            }),
            several => {
                let several = several.iter().take(MAX_SUGGESTIONS);
                let names = several.map(|info| format!("{} ({})", info.node(), info.key.number));
                Err(Unknown::Ambiguous(
                    text,
                    names.collect::<Vec<_>>().join(", "),
                ))
            }
        }
    }

    /// The devices that fit best: a map's WWID is also that of each of its paths.
    fn listed(&self, spelling: &DeviceQuery) -> Vec<Arc<DeviceInfo>> {
        let has_wwid = |info: &DeviceInfo| {
            let mut ids = ["wwid", "device/wwid"]
                .into_iter()
                .filter_map(|name| self.sysfs.attribute(info, name));
            info.kind == DeviceKind::Disk && ids.any(|wwid| spelling.is_wwid(&wwid))
        };
        let tests: [&dyn Fn(&DeviceInfo) -> bool; 4] = [
            &|info| spelling.is_name_of(info),
            &|info| spelling.at_path == Some(info.key.number),
            &|info| spelling.is_id_of(info),
            &has_wwid,
        ];
        let mut tiers = tests.iter().map(|fits| {
            self.sysfs
                .all()
                .filter(|info| fits(info))
                .cloned()
                .collect::<Vec<_>>()
        });
        tiers.find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// Volumes, and devices that have gone from under their filesystems.
    fn unlisted(&mut self, spelling: &DeviceQuery) -> Vec<Arc<DeviceInfo>> {
        let summary = self.summary();
        self.name_volumes(summary.devices.values());
        let mut unnamed = self.orphans(&summary);
        unnamed.retain(|key| !self.volumes.contains_key(key));
        for batch in unnamed.chunks(BATCH) {
            self.census(batch, Scope::Holders);
        }
        let all = summary.devices.into_values().map(|device| device.info);
        all.filter(|info| spelling.fits(info, self.volumes.get(&info.key)))
            .collect()
    }

    fn nearest(&self, text: &str) -> Vec<String> {
        let text = text.rsplit('/').next().unwrap_or_default().to_lowercase();
        let of_devices = self
            .sysfs
            .all()
            .flat_map(|info| [Some(info.name.as_str()), info.wwid()])
            .flatten();
        let names = of_devices.chain(self.volumes.values().flat_map(Volume::names));
        let scored = names.map(|name| (strsim::jaro_winkler(&text, &name.to_lowercase()), name));
        let mut close: Vec<_> = scored.filter(|&(score, _)| score > 0.7).collect();
        close.sort_by(|a, b| b.0.total_cmp(&a.0));
        close
            .into_iter()
            .take(MAX_SUGGESTIONS)
            .map(|(_, name)| name.to_owned())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::census::DeviceKey;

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
        DeviceQuery {
            text: text.into(),
            at_path: None,
        }
        .fits(&info, None)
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
