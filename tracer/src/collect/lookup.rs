//! From whatever an operator has at hand to one device.

use std::sync::Arc;

use tracer_model::{DeviceInfo, DeviceKind, DeviceQuery, Gap, Printable, Unknown, Volume};

use super::census::Scope;
use super::paths::{self, NODE_ROOT};
use super::{BATCH, Collector, subjects};

const MAX_SUGGESTIONS: usize = 5;

/// A DEVICE argument. A path is looked up where it was typed, and the rest by whoever answers.
pub fn query(word: &[u8]) -> DeviceQuery {
    let on_node = word
        .starts_with(b"/")
        .then(|| (Some(NODE_ROOT.into()), word.to_vec()));
    let candidates = [(None, word.to_vec())].into_iter().chain(on_node);
    let at_path = word
        .contains(&b'/')
        .then(|| paths::device_at(candidates.collect()))
        .flatten();
    DeviceQuery {
        at_path,
        ..DeviceQuery::new(word)
    }
}

impl Collector {
    pub fn find(&mut self, query: &DeviceQuery) -> Result<Arc<DeviceInfo>, Unknown> {
        self.sysfs.refresh();
        let mut found = self.listed(query);
        if found.is_empty() || !found.iter().all(|info| self.sysfs.is_current(info)) {
            self.sysfs.reload();
            found = self.listed(query);
        }
        match query.only(&found)? {
            Some(info) => Ok(info),
            None => self.unlisted(query),
        }
    }

    fn listed(&self, query: &DeviceQuery) -> Vec<&Arc<DeviceInfo>> {
        let has_wwid = |info: &&Arc<DeviceInfo>| {
            let mut ids = ["wwid", "device/wwid"]
                .into_iter()
                .filter_map(|name| self.sysfs.attribute(info, name));
            info.kind == DeviceKind::Disk && ids.any(|wwid| query.is_wwid(&wwid))
        };
        let devices = self.sysfs.all();
        let found = query.best(&devices);
        if found.is_empty() {
            devices.filter(has_wwid).collect()
        } else {
            found
        }
    }

    /// Volumes, and devices that have gone from under their filesystems.
    fn unlisted(&mut self, query: &DeviceQuery) -> Result<Arc<DeviceInfo>, Unknown> {
        let mut summary = self.node_summary();
        self.name_volumes(summary.devices.values());
        let mut unnamed = self.orphans(&summary);
        self.read_unread_volumes();
        unnamed.retain(|key| !self.learnt.volumes.get(key).is_some_and(Volume::has_a_name));
        for batch in unnamed.chunks(BATCH) {
            summary
                .gaps
                .extend(self.census(&subjects(batch), Scope::Holders).gaps);
        }
        summary
            .gaps
            .extend(self.has_unread_volumes().then_some(Gap::VolumeName));
        let all = summary.devices.values().map(|device| &device.info);
        let found: Vec<_> = all
            .filter(|info| query.fits(info, self.volume_of(info)))
            .collect();
        query
            .only(&found)?
            .ok_or_else(|| match self.nearest(&query.text) {
                nearest if nearest.is_empty() || !summary.gaps.is_empty() => {
                    Unknown::missed(query, &summary.gaps)
                }
                nearest => Unknown::Misspelt(query.text.clone(), nearest),
            })
    }

    fn nearest(&self, text: &str) -> Vec<Printable> {
        let text = text.rsplit('/').next().unwrap_or_default().to_lowercase();
        let of_devices = self
            .sysfs
            .all()
            .flat_map(|info| [Some(info.name.as_str()), info.wwid()])
            .flatten();
        let names = of_devices.chain(self.learnt.volumes.values().flat_map(Volume::names));
        let scored = names.map(|name| (strsim::jaro_winkler(&text, &name.to_lowercase()), name));
        let mut close: Vec<_> = scored.filter(|&(score, _)| score > 0.7).collect();
        close.sort_by(|a, b| b.0.total_cmp(&a.0));
        close
            .into_iter()
            .take(MAX_SUGGESTIONS)
            .flat_map(|(_, name)| name.parse())
            .collect()
    }
}
