//! The owners of a report's holders, and the patches for them.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde::Serialize;
use tracer_model::Printable;
use tracer_model::overview::Culprit;

use super::{Fixes, Level, Owner, Owners, private_mounts};
use crate::api::objects::Pod;
use crate::api::{self, Api, Resource};

/// Each takes a request.
const MAX_PODS: usize = 50;

#[derive(Serialize)]
pub struct HolderPod {
    pub namespace: Printable,
    pub name: Printable,
    pub owner: Rc<Owner>,
    #[serde(skip)]
    pub pod: Pod,
}

impl HolderPod {
    /// Those of the culprits that are pods of this cluster.
    pub async fn of_all<'a>(
        api: &Api,
        owners: &mut Owners,
        culprits: impl Iterator<Item = &'a Culprit>,
    ) -> Vec<Self> {
        let names: BTreeSet<_> = culprits.filter_map(Culprit::pod).collect();
        let mut found = Vec::new();
        for (namespace, name) in names
            .into_iter()
            .filter(|it| api::is_name(it.0))
            .take(MAX_PODS)
        {
            // The report stands without it.
            if let Ok(Some(pod)) = api.get::<Pod>(Resource::PODS, Some(namespace), name).await {
                found.push(Self {
                    namespace: namespace.clone(),
                    name: name.clone(),
                    owner: owners.of(api, &pod.metadata).await,
                    pod,
                });
            }
        }
        found
    }

    pub fn is(&self, culprit: &Culprit) -> bool {
        culprit.pod() == Some((&self.namespace, &self.name))
    }

    /// Returns whether its manifest has the culprit's bind.
    pub fn add_fix(&self, culprit: &Culprit, level: Level, node: usize, fixes: &mut Fixes) -> bool {
        let mut mounts = private_mounts(&self.pod.spec).into_iter();
        let found = culprit.private_mount().filter(|_| self.is(culprit));
        let found =
            found.and_then(|(container, path)| mounts.find(|it| it.0.is_at(container, &path)));
        found
            .map(|(mount, _)| fixes.add(&self.pod, mount, level, node))
            .is_some()
    }
}

/// `DaemonSet ops/backup (pod backup-x7k2p)`
impl std::fmt::Display for HolderPod {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        if self.owner.name == self.name {
            self.owner.fmt(out)
        } else {
            write!(out, "{} (pod {})", self.owner, self.name)
        }
    }
}
