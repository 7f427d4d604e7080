//! The life of a release's Job.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::manifest::DEADLINE;
use crate::api::objects::{Event, Metadata, Named, Pod};
use crate::api::{self, Api, Filter, Resource, inert};
use crate::output::note;

const POLL: Duration = Duration::from_millis(500);
const START_PATIENCE: Duration = Duration::from_mins(3);
const END_PATIENCE: Duration = Duration::from_mins(1);
/// No wait mends these.
const HOPELESS: [&str; 5] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

pub struct Job<'a> {
    api: &'a Api,
    metadata: Metadata,
}

impl<'a> Job<'a> {
    pub async fn create(api: &'a Api, namespace: &str, manifest: &Value) -> Result<Self> {
        match api.create(Resource::JOBS, namespace, manifest).await {
            Ok(Named { metadata, .. }) => Ok(Self { api, metadata }),
            Err(api::Error::Conflict(_)) => bail!(
                "another release is under way on this node, or was killed in the last {} minutes. \
                 Wait for it, or end it: kubectl delete job -n {namespace} {}",
                DEADLINE / 60,
                manifest["metadata"]["name"].as_str().unwrap_or_default()
            ),
            Err(error) => Err(error.into()),
        }
    }

    /// Waits until its pod runs, and returns that one's name.
    pub async fn pod(&self) -> Result<String> {
        let Metadata {
            namespace,
            name,
            uid,
            ..
        } = &self.metadata;
        // Kubernetes has set this label without a prefix for longest.
        let (labels, fields) = (
            format!("controller-uid={uid}"),
            format!("involvedObject.uid={uid},reason=FailedCreate"),
        );
        let (started, place) = (Instant::now(), Filter::namespace(namespace));
        while started.elapsed() < START_PATIENCE {
            sleep(POLL).await;
            let filter = Filter {
                labels: Some(&labels),
                ..place
            };
            let Some(pod) = self.api.list::<Pod>(Resource::PODS, filter).await?.pop() else {
                let filter = Filter {
                    fields: Some(&fields),
                    ..place
                };
                if let Some(event) = self
                    .api
                    .list::<Event>(Resource::EVENTS, filter)
                    .await?
                    .pop()
                {
                    bail!(
                        "the cluster does not admit the release's pod: {}. The namespace {namespace} must allow privileged pods",
                        inert(event.message)
                    );
                }
                continue;
            };
            let state = pod.status.container_statuses.first().map(|it| &it.state);
            if state.is_some_and(|it| it.running.is_some()) {
                return Ok(pod.metadata.name);
            }
            if let Some(waiting) = state
                .and_then(|it| it.waiting.as_ref())
                .filter(|it| HOPELESS.contains(&&*it.reason))
            {
                bail!(
                    "the release's pod cannot start: {}. --image names another image",
                    inert(&waiting.message)
                );
            }
            if pod.status.has_ended() {
                match &*pod.status.message {
                    "" => bail!(
                        "the release's pod ended at once, as it does if its image is too old. Name a newer one with --image"
                    ),
                    message => bail!("the node refused the release's pod: {}", inert(message)),
                }
            }
        }
        bail!(
            "the pod of the Job {namespace}/{name} did not start in {} minutes. See whether the node is ready, \
             and `kubectl get events -n {namespace}`",
            START_PATIENCE.as_secs() / 60
        )
    }

    /// Waits until it has gone, with its pod.
    pub async fn delete(&self) {
        let Metadata {
            namespace,
            name,
            uid,
            ..
        } = &self.metadata;
        let gone = async {
            self.api
                .delete(Resource::JOBS, namespace, name, uid)
                .await?;
            let is_left = |job: Option<Named>| job.is_some_and(|it| it.metadata.uid == *uid);
            while is_left(self.api.get(Resource::JOBS, Some(namespace), name).await?) {
                sleep(POLL).await;
            }
            Ok::<_, api::Error>(())
        };
        let problem = match tokio::time::timeout(END_PATIENCE, gone).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "its pod is slow to end".to_owned(),
        };
        note(format_args!(
            "the Job {namespace}/{name} is still there, and the cluster will delete it by itself: {problem}"
        ));
    }
}
