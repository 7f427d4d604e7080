//! Volumes as the cluster knows them, and the nodes that hold them.

mod locate;
mod places;
mod target;

use std::collections::HashMap;

use tracer_model::{Printable, Volume, printable};

pub use self::locate::{Sighting, Survey, is_trouble, locate};
pub use self::places::{Places, User};
pub use self::target::{Kind, Target, Wanted};
use crate::api::objects::{Csi, PersistentVolume, Reference};
use crate::api::{self, Api, Filter, Resource};

fn csi_name(
    Csi {
        driver,
        volume_handle,
    }: &Csi,
) -> String {
    format!("kubernetes.io/csi/{driver}^{volume_handle}")
}

/// The name that a printable one stands for.
pub fn raw(name: &Printable) -> String {
    String::from_utf8_lossy(&name.to_bytes()).into_owned()
}

/// What an agent takes for this volume alone. A bare name could also be a device's, or the start of another's.
pub fn exact_name(volume: &Volume) -> Option<String> {
    match (
        &volume.driver,
        &volume.volume_handle,
        &volume.persistentvolume,
    ) {
        (Some(driver), Some(handle), _) => Some(csi_name(&Csi {
            driver: raw(driver),
            volume_handle: raw(handle),
        })),
        (.., name) => Some(format!("pv/{}", raw(name.as_ref()?))),
    }
}

impl PersistentVolume {
    /// Its name in a node's `volumesAttached` and `volumesInUse`, as [`without_portal`] leaves it. Each plugin
    /// has a form of its own: see `GetVolumeName` in <https://github.com/kubernetes/kubernetes/tree/v1.34.0/pkg/volume>.
    fn unique_name(&self) -> Option<String> {
        let spec = &self.spec;
        let iscsi = (spec.iscsi.as_ref()).map(|it| format!("{}:{}", it.iqn, it.lun));
        let fibre_channel = spec.fc.as_ref().map(|it| match &it.target_wwns[..] {
            [] => format!("kubernetes.io/fc/[{}]", it.wwids.join(" ")),
            ports => format!("kubernetes.io/fc/[{}]:{}", ports.join(" "), it.lun),
        });
        spec.csi.as_ref().map(csi_name).or(iscsi).or(fibre_channel)
    }

    /// What an agent may know it by, and nothing else.
    fn exact_names(&self) -> impl Iterator<Item = String> {
        let csi = self.spec.csi.as_ref().map(csi_name);
        csi.into_iter()
            .chain([format!("pv/{}", self.metadata.name)])
    }

    /// The first release of the agent knows only these.
    fn bare_names(&self) -> impl Iterator<Item = String> {
        let handle = self.spec.csi.as_ref().map(|it| it.volume_handle.clone());
        handle.into_iter().chain([self.metadata.name.clone()])
    }

    /// A handle outranks a name, which another volume may have taken since.
    pub fn is(&self, volume: &Volume) -> bool {
        match (&self.spec.csi, &volume.volume_handle) {
            (Some(csi), Some(handle)) => {
                raw(handle) == csi.volume_handle
                    && (volume.driver.as_ref()).is_none_or(|it| raw(it) == csi.driver)
            }
            _ => (volume.persistentvolume.as_deref()) == Some(&self.metadata.name),
        }
    }

    /// A volume still names a claim that has been deleted, whose name another may have by now.
    pub fn claim_ref(&self) -> Option<&Reference> {
        let is_bound = !["Available", "Released", "Failed"].contains(&self.status.phase.as_str());
        let claim = self.spec.claim_ref.as_ref();
        claim.filter(|it| is_bound && api::is_name(&it.namespace) && api::is_name(&it.name))
    }

    /// `NAMESPACE/NAME`
    pub fn claim(&self) -> Option<Printable> {
        let Reference {
            namespace, name, ..
        } = self.claim_ref()?;
        Some(printable(format!("{namespace}/{name}")))
    }

    /// What this plugin's commands take for it.
    pub fn target(&self) -> String {
        match self.claim_ref() {
            Some(claim) => format!("pvc/{} -n {}", claim.name, claim.namespace),
            None => format!("pv/{}", self.metadata.name),
        }
    }
}

/// An iSCSI target is the same through any of its portals.
fn without_portal(unique_name: &str) -> &str {
    let target = unique_name
        .strip_prefix("kubernetes.io/iscsi/")
        .and_then(|rest| {
            let start = [":iqn.", ":eui.", ":naa."]
                .iter()
                .find_map(|it| rest.find(it))?;
            Some(&rest[start + 1..])
        });
    target.unwrap_or(unique_name)
}

/// All of the cluster's persistent volumes.
#[derive(Default)]
pub struct Volumes {
    all: Vec<PersistentVolume>,
    /// Their places, by name and by handle.
    by_name: HashMap<String, Vec<usize>>,
}

impl Volumes {
    pub async fn list(api: &Api) -> Result<Self, api::Error> {
        Ok(Self::of(
            api.list(Resource::VOLUMES, Filter::default()).await?,
        ))
    }

    fn of(all: Vec<PersistentVolume>) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (place, volume) in all.iter().enumerate() {
            for name in volume.bare_names() {
                by_name.entry(name).or_default().push(place);
            }
        }
        Self { all, by_name }
    }

    pub fn find(&self, volume: Option<&Volume>) -> Option<&PersistentVolume> {
        let volume = volume?;
        let names = volume.persistentvolume.iter().chain(&volume.volume_handle);
        let places = names
            .filter_map(|name| self.by_name.get(&raw(name)))
            .flatten();
        places
            .map(|&place| &self.all[place])
            .find(|it| it.is(volume))
    }

    /// For one whose object has been deleted, what is known of that. Nodes and attachments may still name it.
    pub fn find_or_infer(&self, volume: Option<&Volume>) -> Option<PersistentVolume> {
        if let Some(found) = self.find(volume) {
            return Some(found.clone());
        }
        let (volume, mut inferred) = (volume?, PersistentVolume::default());
        inferred.metadata.name = raw(volume
            .persistentvolume
            .as_ref()
            .or(volume.volume_handle.as_ref())?);
        inferred.spec.csi =
            (volume.driver.as_ref().zip(volume.volume_handle.as_ref())).map(|(driver, handle)| {
                Csi {
                    driver: raw(driver),
                    volume_handle: raw(handle),
                }
            });
        Some(inferred)
    }

    /// This one, and any others that an administrator has made for the same storage.
    fn twins<'a>(
        &'a self,
        volume: &'a PersistentVolume,
    ) -> impl Iterator<Item = &'a PersistentVolume> {
        let unique = volume.unique_name();
        let others = self.all.iter().filter(move |other| {
            other.metadata.name != volume.metadata.name
                && match (&other.spec.csi, &volume.spec.csi) {
                    (None, None) => unique.is_some() && other.unique_name() == unique,
                    (theirs, ours) => theirs == ours,
                }
        });
        std::iter::once(volume).chain(others)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_iscsi_lun_is_one_volume_through_any_portal() {
        let iqn = "iqn.2025-01.com.example:array";
        let volumes = [
            ("a", "10.0.0.1", 0),
            ("b", "10.0.0.2:3260", 0),
            ("c", "10.0.0.1", 1),
        ]
        .map(|(name, portal, lun)| {
            let spec = json!({"iscsi": {"targetPortal": portal, "iqn": iqn, "lun": lun}});
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
        });
        let all = Volumes::of(volumes.into());

        let twins: Vec<_> = all.twins(&all.all[0]).map(|it| &it.metadata.name).collect();
        assert_eq!(twins, ["a", "b"]);
        let listed = format!("kubernetes.io/iscsi/[fd00::1]:3260:{iqn}:0");
        assert_eq!(all.all[0].unique_name().unwrap(), without_portal(&listed));
    }
}
