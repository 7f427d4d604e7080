//! Volumes as the cluster knows them, and the nodes that hold them.

mod locate;
mod places;
mod target;

use std::collections::HashMap;

use tracer_model::{Printable, Volume};

pub use self::locate::{is_trouble, locate};
pub use self::places::{Places, User};
pub use self::target::{Kind, Target, Wanted};
use crate::api::objects::{Csi, PersistentVolume};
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
    /// Its name in a node's `volumesAttached` and `volumesInUse`. Each plugin has a form of its own:
    /// see `GetVolumeName` in <https://github.com/kubernetes/kubernetes/tree/v1.34.0/pkg/volume>.
    fn unique_name(&self) -> Option<String> {
        let spec = &self.spec;
        let iscsi = spec.iscsi.as_ref().map(|it| {
            format!(
                "kubernetes.io/iscsi/{}:{}:{}",
                it.target_portal, it.iqn, it.lun
            )
        });
        let fibre_channel = spec.fc.as_ref().map(|it| match &it.target_wwns[..] {
            [] => format!("kubernetes.io/fc/[{}]", it.wwids.join(" ")),
            ports => format!("kubernetes.io/fc/[{}]:{}", ports.join(" "), it.lun),
        });
        spec.csi.as_ref().map(csi_name).or(iscsi).or(fibre_channel)
    }

    /// What an agent may know it by, the most exact first.
    pub fn agent_names(&self) -> Vec<String> {
        let (name, csi) = (&self.metadata.name, self.spec.csi.as_ref());
        let exact = csi.map(csi_name).into_iter().chain([format!("pv/{name}")]);
        exact.collect()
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

    /// `NAMESPACE/NAME`
    pub fn claim(&self) -> Option<Printable> {
        let claim = self.spec.claim_ref.as_ref()?;
        Some(api::inert(format_args!(
            "{}/{}",
            claim.namespace, claim.name
        )))
    }

    /// What this plugin's commands take for it.
    pub fn target(&self) -> String {
        match &self.spec.claim_ref {
            Some(claim) if api::is_name(&claim.name) && api::is_name(&claim.namespace) => {
                format!("pvc/{} -n {}", claim.name, claim.namespace)
            }
            _ => format!("pv/{}", self.metadata.name),
        }
    }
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
