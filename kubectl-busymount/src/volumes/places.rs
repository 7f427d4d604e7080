//! Where the cluster has a volume, and whether any other node has it or is getting it.
//!
//! Ending a leaked filesystem writes to its disk, over whatever another node has stored there.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::{Volumes, without_portal};
use crate::api::objects::{Attachment, Node, PersistentVolume, Pod};
use crate::api::{self, Api, Filter, Resource};

/// What the cluster says of one volume.
#[derive(Default)]
pub struct Places {
    /// By node, whether it is being detached there.
    attachments: BTreeMap<String, bool>,
    /// The nodes whose status has it as attached.
    attached: BTreeSet<String>,
    /// Those whose kubelet has it mounted, or is about to.
    in_use: BTreeSet<String>,
    /// Whether Kubernetes would give it to a second node.
    is_shared: bool,
    pub users: Vec<User>,
    /// The nodes whose agents find it in use, if they have been asked.
    pub by_agents: BTreeSet<String>,
}

/// A pod that is not done with the volume's claim.
#[derive(Clone, Serialize)]
pub struct User {
    pub namespace: String,
    pub name: String,
    #[serde(skip)]
    pub uid: String,
    /// Empty until it is scheduled.
    pub node: String,
    pub started: bool,
    pub terminating: bool,
}

impl User {
    pub fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.metadata.namespace.clone(),
            name: pod.metadata.name.clone(),
            uid: pod.metadata.uid.clone(),
            node: pod.spec.node_name.clone(),
            started: pod.status.has_started(),
            terminating: pod.metadata.is_ending(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.started || self.terminating
    }
}

impl std::fmt::Display for User {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "pod {}/{}", self.namespace, self.name)
    }
}

/// By key, the places of the volumes that have it.
type Index<K> = HashMap<K, Vec<usize>>;

impl Places {
    /// One for each of `wanted`, as of now.
    pub async fn of(
        api: &Api,
        all: &Volumes,
        wanted: &[&PersistentVolume],
    ) -> Result<Vec<Self>, api::Error> {
        let mut found: Vec<_> = wanted.iter().map(|_| Self::default()).collect();
        if wanted.is_empty() {
            return Ok(found);
        }
        let (mut by_name, mut by_unique_name) = (Index::new(), Index::new());
        let mut by_claim = BTreeMap::<&str, Index<&str>>::new();
        for (place, volume) in wanted.iter().enumerate() {
            for twin in all.twins(volume) {
                let mut modes = twin.spec.access_modes.iter();
                found[place].is_shared |= modes.any(|mode| mode.ends_with("Many"));
                by_name.entry(&twin.metadata.name).or_default().push(place);
                if let Some(claim) = twin.claim_ref() {
                    let claims = by_claim.entry(&claim.namespace).or_default();
                    claims.entry(&claim.name).or_default().push(place);
                }
            }
            if let Some(name) = volume.unique_name() {
                by_unique_name.entry(name).or_default().push(place);
            }
        }
        for (namespace, claims) in by_claim {
            api.each(Resource::PODS, Filter::namespace(namespace), |pod: Pod| {
                // One that is being deleted ends before its volumes are unmounted.
                let may_have_it = !pod.status.has_ended() || pod.metadata.is_ending();
                for claim in pod.claims().filter(|_| may_have_it) {
                    for &place in claims.get(claim.as_str()).into_iter().flatten() {
                        found[place].users.push(User::of(&pod));
                    }
                }
            })
            .await?;
        }
        api.each(Resource::NODES, Filter::default(), |node: Node| {
            let places = |name: &String| {
                by_unique_name
                    .get(without_portal(name))
                    .into_iter()
                    .flatten()
            };
            for &place in node.status.volumes_in_use.iter().flat_map(places) {
                found[place].in_use.insert(node.metadata.name.clone());
            }
            let attached = node.status.volumes_attached.iter();
            for &place in attached.map(|it| &it.name).flat_map(places) {
                found[place].attached.insert(node.metadata.name.clone());
            }
        })
        .await?;
        // Last, since they are the first to change when a volume moves.
        api.each(
            Resource::ATTACHMENTS,
            Filter::default(),
            |it: Attachment| {
                let name = Some(&it.spec.source.persistent_volume_name).filter(|it| !it.is_empty());
                let places = name.and_then(|name| by_name.get(name));
                for &place in places.into_iter().flatten() {
                    let node = it.spec.node_name.clone();
                    found[place]
                        .attachments
                        .insert(node, it.metadata.is_ending());
                }
            },
        )
        .await?;
        Ok(found)
    }

    /// The nodes that have it, by the cluster's account.
    pub fn nodes(&self) -> BTreeSet<&str> {
        let started = self.users.iter().filter(|it| it.started).map(|it| &it.node);
        let all = (self.attachments.keys().chain(&self.attached)).chain(&self.in_use);
        all.chain(started).map(String::as_str).collect()
    }

    /// Each sign that a node other than this one has the volume, or is getting it.
    pub fn other_than(&self, node: &str) -> Vec<String> {
        // The attach/detach controller keeps a pod elsewhere waiting only while it has the volume
        // attached here, and only if that is for one node at a time.
        let is_kept_here = !self.is_shared
            && match self.attachments.get(node) {
                Some(is_detaching) => !is_detaching,
                None => self.attached.contains(node),
            };
        let attachments = self.attachments.keys().filter(|it| *it != node);
        let attachments =
            attachments.map(|it| format!("the node {it} has a VolumeAttachment for it"));
        let listed = (self.attached.union(&self.in_use))
            .filter(|it| *it != node && !self.attachments.contains_key(*it))
            // A kubelet lists a volume as in use as soon as one of its pods waits for it.
            .filter(|it| self.attached.contains(*it) || !is_kept_here)
            .map(|it| format!("the node {it} lists it as attached or in use"));
        let users = self
            .users
            .iter()
            .filter(|it| !it.node.is_empty() && it.node != node);
        let users = users.filter_map(|user| match (user.started, is_kept_here) {
            (true, _) => Some(format!(
                "{user} has started with it on the node {}",
                user.node
            )),
            (false, false) => Some(format!(
                "{user} is starting on the node {}, and nothing keeps the volume from it",
                user.node
            )),
            (false, true) => None,
        });
        let by_agents = self.by_agents.iter().filter(|it| *it != node);
        let by_agents = by_agents.map(|it| format!("the agent on the node {it} finds it in use"));
        attachments
            .chain(listed)
            .chain(users)
            .chain(by_agents)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Multi-Attach: the volume is attached to `old`, and a pod waits for it on `new`.
    fn multi_attach() -> Places {
        Places {
            attachments: [("old".into(), false)].into(),
            attached: ["old".into()].into(),
            in_use: ["old".into(), "new".into()].into(),
            is_shared: false,
            by_agents: ["old".into()].into(),
            users: vec![User {
                namespace: "prod".into(),
                name: "db".into(),
                uid: String::new(),
                node: "new".into(),
                started: false,
                terminating: false,
            }],
        }
    }

    #[test]
    fn a_pod_that_the_controller_keeps_waiting_is_no_danger() {
        let mut places = multi_attach();
        assert_eq!(places.other_than("old"), [""; 0]);
        // As for kubelet's own plugins, which have no VolumeAttachments.
        places.attachments.clear();
        assert_eq!(places.other_than("old"), [""; 0]);
    }

    #[test]
    fn each_way_in_which_another_node_gets_it_is_seen() {
        let changes: [(fn(&mut Places), _); 7] = [
            (
                |it| _ = it.by_agents.insert("new".into()),
                "the agent on the node new",
            ),
            (
                |it| _ = it.attachments.insert("new".into(), false),
                "new has a VolumeAttachment",
            ),
            (|it| _ = it.attached.insert("new".into()), "new lists it"),
            (|it| it.users[0].started = true, "has started"),
            (|it| it.is_shared = true, "is starting"),
            (
                |it| _ = it.attachments.insert("old".into(), true),
                "is starting",
            ),
            (
                |it| (it.attachments, it.attached) = Default::default(),
                "is starting",
            ),
        ];
        for (change, words) in changes {
            let mut places = multi_attach();
            change(&mut places);
            let signs = places.other_than("old").join("; ");
            assert!(signs.contains(words), "{words}: {signs}");
        }
    }
}
