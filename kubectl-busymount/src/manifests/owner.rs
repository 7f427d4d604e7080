//! The object whose manifest a pod comes from.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tracer_model::{Printable, printable};

use crate::api::objects::{Metadata, Object, OwnerReference, PodSpec};
use crate::api::{Api, Resource};

const WORKLOADS: [(&str, &str, Resource); 7] = [
    ("apps/v1", "DaemonSet", Resource::DAEMON_SETS),
    (
        "apps/v1",
        "Deployment",
        Resource::of("apis/apps/v1", "deployments"),
    ),
    (
        "apps/v1",
        "ReplicaSet",
        Resource::of("apis/apps/v1", "replicasets"),
    ),
    (
        "apps/v1",
        "StatefulSet",
        Resource::of("apis/apps/v1", "statefulsets"),
    ),
    (
        "batch/v1",
        "CronJob",
        Resource::of("apis/batch/v1", "cronjobs"),
    ),
    ("batch/v1", "Job", Resource::JOBS),
    (
        "v1",
        "ReplicationController",
        Resource::core("replicationcontrollers"),
    ),
];

#[derive(Clone, Serialize)]
pub struct Owner {
    pub kind: Printable,
    pub namespace: String,
    pub name: Printable,
    /// What would undo a change that is made to it directly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<Printable>,
    /// The pods that it makes now. `None` if it could not be read, or cannot be changed.
    #[serde(skip)]
    pub template: Option<PodSpec>,
}

impl fmt::Display for Owner {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpec {
    template: Object<PodSpec>,
    job_template: Option<Box<Object<WorkloadSpec>>>,
}

/// Those that have been looked up, by the uid of a pod's controller.
#[derive(Default)]
pub struct Owners(HashMap<String, Rc<Owner>>);

impl Owners {
    /// The pod itself if it has none. An owner that cannot be read is only named.
    pub async fn of(&mut self, api: &Api, pod: &Metadata) -> Rc<Owner> {
        let named = |kind: &str, name: &str| Owner {
            kind: printable(kind),
            namespace: pod.namespace.clone(),
            name: printable(name),
            managed_by: None,
            template: None,
        };
        let first = match pod.controller() {
            Some(it) if it.kind == "Node" => return named("static Pod", &pod.name).into(),
            Some(it) => it,
            None => return named("Pod", &pod.name).into(),
        };
        if let Some(known) = self.0.get(&first.uid) {
            return known.clone();
        }
        let (mut owner, mut next) = (named(&first.kind, &first.name), Some(first.clone()));
        // A ReplicaSet's Deployment, or a Job's CronJob, is as far as it goes.
        for _ in 0..2 {
            let Some((reference, resource)) = next.take().and_then(with_resource) else {
                break;
            };
            owner = named(&reference.kind, &reference.name);
            let found = api
                .get(resource, Some(&pod.namespace), &reference.name)
                .await;
            let Ok(Some(Object::<WorkloadSpec> { metadata, spec, .. })) = found else {
                break;
            };
            next = metadata.controller().cloned();
            let helm = metadata
                .annotations
                .helm_release
                .map(|it| format!("the Helm release {it}"));
            let controller = next.as_ref().map(|it| format!("{} {}", it.kind, it.name));
            owner.managed_by = controller.or(helm).map(printable);
            let spec = spec
                .job_template
                .map_or(spec.template, |it| it.spec.template)
                .spec;
            owner.template = (resource != Resource::JOBS).then_some(spec);
        }
        self.0
            .entry(first.uid.clone())
            .or_insert(owner.into())
            .clone()
    }
}

fn with_resource(reference: OwnerReference) -> Option<(OwnerReference, Resource)> {
    let mut known = WORKLOADS.into_iter();
    let (.., resource) =
        known.find(|it| (it.0, it.1) == (&reference.api_version, &reference.kind))?;
    Some((reference, resource))
}
