//! What to say, and on which object.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tracer_model::overview::{Finding, Overview};
use tracer_model::text::{counted, shortened, some_of};

use crate::api::objects::{PersistentVolume, Pod};
use crate::api::{self, Api, Resource};
use crate::manifests::{HolderPod, Owners};
use crate::volumes::{Places, Volumes};

/// The API server takes 1,024 bytes, and the command must fit after this.
const MAX_STORY: usize = 600;

/// From the first to be looked at to the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    WaitingPod,
    Node,
    Claim,
    Holder,
}

pub struct Notice {
    pub audience: Audience,
    /// Of the object.
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
    /// Tells it from the object's other notices.
    pub topic: String,
    pub node: String,
    pub message: String,
}

pub(super) async fn of(api: &Api, stuck: &BTreeMap<&str, Overview>) -> Result<Vec<Notice>> {
    if stuck.is_empty() {
        return Ok(Vec::new());
    }
    let all = Volumes::list(api).await?;
    let findings = stuck.values().flat_map(|it| &it.findings);
    let wanted: Vec<_> = findings
        .filter_map(|it| all.find(it.volume.as_ref()))
        .collect();
    let mut places = Places::of(api, &all, &wanted).await?.into_iter();
    let (mut notices, mut owners) = (Vec::new(), Owners::default());
    for (&node, overview) in stuck {
        let culprits = overview
            .findings
            .iter()
            .flat_map(|it| overview.holders_of(it));
        let holders = HolderPod::of_all(api, &mut owners, culprits).await;
        let scene = Scene {
            node,
            overview,
            holders: &holders,
        };
        for finding in &overview.findings {
            let volume = all.find(finding.volume.as_ref());
            let volume = volume.and_then(|it| Some((it, places.next()?)));
            notices.extend(match volume {
                Some((volume, places)) => scene.on_volume(finding, volume, &places),
                None => scene.on_waiters(api, finding).await,
            });
        }
        notices.push(scene.on_node(&all));
        notices.extend(holders.iter().map(|it| scene.on_holder(it)));
    }
    notices.sort_by_key(|it| it.audience);
    Ok(notices)
}

struct Scene<'a> {
    node: &'a str,
    overview: &'a Overview,
    holders: &'a [HolderPod],
}

impl Scene<'_> {
    fn notice(
        &self,
        audience: Audience,
        [namespace, name, uid]: [&str; 3],
        topic: &str,
        story: &str,
        command: &str,
    ) -> Notice {
        Notice {
            audience,
            namespace: (audience != Audience::Node).then(|| namespace.to_owned()),
            name: name.to_owned(),
            uid: uid.to_owned(),
            topic: format!("{} {topic}", self.node),
            node: self.node.to_owned(),
            message: format!(
                "{}. Run: kubectl busymount {command}",
                shortened(story, MAX_STORY)
            ),
        }
    }

    /// No pid is named, or each restart of a holder would be news.
    fn held_by<'a>(&'a self, findings: impl IntoIterator<Item = &'a Finding>) -> String {
        let culprits = findings
            .into_iter()
            .flat_map(|it| self.overview.holders_of(it));
        let names = culprits.map(|culprit| {
            let pod = self
                .holders
                .iter()
                .find(|it| it.is(culprit))
                .map(ToString::to_string);
            let workload = || culprit.holder.workload.as_ref().map(ToString::to_string);
            let command = || culprit.holder.command.as_ref().map(ToString::to_string);
            pod.or_else(workload)
                .or_else(command)
                .unwrap_or_else(|| culprit.holder.to_string())
        });
        let names: BTreeSet<_> = names.collect();
        if names.is_empty() {
            "what could not be found".to_owned()
        } else {
            some_of(names, 3)
        }
    }

    fn story(&self, what: &str, finding: &Finding) -> String {
        let why = self
            .overview
            .holders_of(finding)
            .find_map(|it| it.why.as_ref());
        let why = why.map(|it| format!(": {it}")).unwrap_or_default();
        let (state, holders) = (finding.state, self.held_by([finding]));
        format!(
            "{what} is {state} on the node {}, held by {holders}{why}",
            self.node
        )
    }

    fn on_volume(
        &self,
        finding: &Finding,
        volume: &PersistentVolume,
        places: &Places,
    ) -> Vec<Notice> {
        let name = &volume.metadata.name;
        let (story, command) = (
            self.story(&format!("Volume {name}"), finding),
            format!("why {}", volume.target()),
        );
        let notice = |audience, object| self.notice(audience, object, name, &story, &command);
        let waiting = places.users.iter().filter(|it| it.is_waiting());
        let waiting =
            waiting.map(|it| notice(Audience::WaitingPod, [&it.namespace, &it.name, &it.uid]));
        let claim = volume.claim_ref();
        let claim = claim.map(|it| notice(Audience::Claim, [&it.namespace, &it.name, &it.uid]));
        waiting.chain(claim).collect()
    }

    /// For a mount that is no claim's, such as a token's.
    async fn on_waiters(&self, api: &Api, finding: &Finding) -> Vec<Notice> {
        let mut notices = Vec::new();
        let pods = finding
            .waiting
            .iter()
            .filter_map(|it| it.namespace_and_pod());
        for (namespace, name) in pods.filter(|it| api::is_name(it.0)) {
            if let Ok(Some(pod)) = api.get::<Pod>(Resource::PODS, Some(namespace), name).await {
                let (object, command) = (
                    [namespace, name, &*pod.metadata.uid],
                    format!("why pod/{name} -n {namespace}"),
                );
                let story = self.story("The unmount of one of its volumes", finding);
                notices.push(self.notice(
                    Audience::WaitingPod,
                    object,
                    finding.subject.name(),
                    &story,
                    &command,
                ));
            }
        }
        notices
    }

    fn on_node(&self, volumes: &Volumes) -> Notice {
        let findings = &self.overview.findings;
        let names = findings.iter().map(|it| {
            let claim = volumes
                .find(it.volume.as_ref())
                .and_then(PersistentVolume::claim);
            claim.unwrap_or_else(|| it.subject.name().clone())
        });
        let story = format!(
            "Stuck here: {}. Held by {}",
            some_of(names, 5),
            self.held_by(findings)
        );
        // kubelet gives a node's name as its uid, and `kubectl describe` looks for that.
        self.notice(
            Audience::Node,
            ["", self.node, self.node],
            "",
            &story,
            &format!("check {}", self.node),
        )
    }

    fn on_holder(&self, holder: &HolderPod) -> Notice {
        let own = |finding| self.overview.holders_of(finding).find(|it| holder.is(it));
        let held: Vec<_> = self.overview.findings.iter().filter_map(own).collect();
        let fix = held.iter().find_map(|it| it.fix.as_ref());
        let story = format!(
            "This pod keeps {} from leaving the node {}. Do not delete it before that is released{}",
            counted(held.len(), "volume", "volumes"),
            self.node,
            fix.map(|it| format!(". For good, {it}"))
                .unwrap_or_default()
        );
        let object = [&*holder.namespace, &holder.name, &holder.pod.metadata.uid];
        self.notice(
            Audience::Holder,
            object,
            "",
            &story,
            &format!("check {}", self.node),
        )
    }
}
