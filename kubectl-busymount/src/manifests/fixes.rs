//! The manifests to fix, each with its patch.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Serialize;
use serde_json::{Value, json};
use tracer_model::overview::Culprit;
use tracer_model::report::{Advice, Topic};
use tracer_model::{printable, text};

use super::{Owner, Owners, PrivateMount, private_mounts};
use crate::api::Api;
use crate::api::objects::{Metadata, Pod};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Level {
    /// It has no copy yet, and takes one of every volume when its container next starts.
    Latent,
    AtRisk,
    Holding,
}

impl Level {
    /// Of a culprit in a finding that `is_stuck` or not.
    pub fn of(culprit: &Culprit, is_stuck: bool) -> Self {
        if is_stuck && !culprit.is_at_risk {
            Self::Holding
        } else {
            Self::AtRisk
        }
    }
}

/// Gathers the mounts at fault, one pod at a time. It keeps one pod of each controller.
#[derive(Default)]
pub struct Fixes(BTreeMap<String, (Metadata, Mounts)>);

/// Each with the worst that it does, and the nodes that have it, by whatever numbers the caller gives them.
type Mounts = BTreeMap<PrivateMount, (Level, BTreeSet<usize>)>;

#[derive(Serialize)]
pub struct Fix {
    pub owner: Rc<Owner>,
    pub level: Level,
    pub nodes: usize,
    pub mounts: Vec<PrivateMount>,
    /// A strategic merge patch, unless the owner's template has none of the mounts or cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl Fixes {
    pub fn add(&mut self, pod: &Pod, mount: PrivateMount, level: Level, node: usize) {
        let key = pod.metadata.controller().filter(|it| it.kind != "Node");
        let key = key.map_or(&pod.metadata.uid, |it| &it.uid).clone();
        let entry = self.0.entry(key);
        let (_, mounts) = entry.or_insert_with(|| (pod.metadata.clone(), Mounts::new()));
        let (worst, nodes) = mounts.entry(mount).or_insert((level, BTreeSet::new()));
        *worst = level.max(*worst);
        nodes.insert(node);
    }

    pub fn retain(&mut self, keep: impl Fn(&PrivateMount, Level) -> bool) {
        self.0.retain(|_, (_, mounts)| {
            mounts.retain(|mount, (level, _)| keep(mount, *level));
            !mounts.is_empty()
        });
    }

    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        let mounts = self.0.values().flat_map(|(_, mounts)| mounts.values());
        mounts.flat_map(|(_, nodes)| nodes).copied()
    }

    /// One for each owner, the worst first. `flags` go into the commands.
    pub async fn finish(self, api: &Api, owners: &mut Owners, flags: &str) -> Vec<Fix> {
        let mut by_owner = BTreeMap::<_, (_, Vec<_>)>::new();
        for (pod, mounts) in self.0.into_values() {
            let owner = owners.of(api, &pod).await;
            let entry = by_owner.entry(owner.to_string());
            entry.or_insert((owner, Vec::new())).1.extend(mounts);
        }
        let fixes = by_owner.into_values().map(|(owner, found)| {
            let level = found.iter().map(|(_, (level, _))| *level).max();
            let nodes: BTreeSet<_> = found.iter().flat_map(|(_, (_, nodes))| nodes).collect();
            let mounts: BTreeSet<_> = found.iter().map(|(mount, _)| mount.clone()).collect();
            let mounts = Vec::from_iter(mounts);
            let patch = patch(&owner, &mounts);
            Fix {
                command: patch.as_ref().map(|patch| command(&owner, patch, flags)),
                level: level.unwrap_or(Level::Latent),
                nodes: nodes.len(),
                owner,
                mounts,
                patch,
            }
        });
        let mut fixes: Vec<_> = fixes.collect();
        fixes.sort_by_key(|fix| std::cmp::Reverse(fix.level));
        fixes
    }
}

/// A patch would add a mount that the template lacks, such as one that a webhook puts in.
fn patch(owner: &Owner, mounts: &[PrivateMount]) -> Option<Value> {
    let mut lists = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (mount, _) in private_mounts(owner.template.as_ref()?) {
        if mounts
            .iter()
            .any(|it| it.is_at(&mount.container, &mount.mount_path))
        {
            let mut change =
                json!({"mountPath": mount.mount_path, "mountPropagation": "HostToContainer"});
            if mount.is_recursive_read_only {
                change["recursiveReadOnly"] = json!("Disabled");
            }
            let containers = lists.entry(mount.list).or_default();
            containers.entry(mount.container).or_default().push(change);
        }
    }
    let lists = lists.into_iter().map(|(list, containers)| {
        let containers = containers.into_iter();
        let containers =
            containers.map(|(name, mounts)| json!({"name": name, "volumeMounts": mounts}));
        (list.to_owned(), containers.collect::<Value>())
    });
    let pod = Some(lists.collect::<serde_json::Map<_, _>>()).filter(|it| !it.is_empty())?;
    let workload = json!({"spec": {"template": {"spec": pod}}});
    Some(if owner.kind == "CronJob" {
        json!({"spec": {"jobTemplate": workload}})
    } else {
        workload
    })
}

fn command(owner: &Owner, patch: &Value, flags: &str) -> String {
    format!(
        "kubectl patch {} {} -n {}{flags} -p {}",
        owner.kind.to_lowercase(),
        owner.name.shell_word(),
        owner.namespace,
        printable(patch.to_string()).shell_word()
    )
}

impl Fix {
    pub fn advice(&self) -> Advice {
        let mounts = self.mounts.iter().map(|it| {
            let (path, container) = (printable(&it.mount_path), printable(&it.container));
            format!("{path} (container {container})")
        });
        let owner = &self.owner;
        let mut sentences = vec![format!(
            "in {owner}, set mountPropagation: HostToContainer at {}",
            text::some_of(mounts, 5)
        )];
        if self.mounts.iter().any(|it| it.is_recursive_read_only) {
            sentences.push(
                "That rules out recursiveReadOnly, so the mounts below become writable".to_owned(),
            );
        }
        sentences.extend(match (&owner.managed_by, &owner.template, &self.patch) {
            (_, Some(_), None) => Some(
                "Its template has no such mount: replace its older pods, or change what adds the mount".to_owned(),
            ),
            (Some(manager), ..) => Some(format!("Make the change in {manager} too, which would undo it")),
            (None, None, _) => Some("Edit its manifest, and create it again".to_owned()),
            (None, Some(_), Some(_)) => None,
        });
        // The pod's end is the filesystem's too, with no look at who else has the volume.
        if self.level == Level::Holding {
            sentences.push(
                "Do that only once all its stuck volumes have been released: replacing its pods writes to them, even where another node has one"
                    .to_owned(),
            );
        }
        Advice {
            topic: Topic::ForGood,
            summary: sentences.join(". "),
            commands: self.command.iter().cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::objects::PodSpec;

    fn spec(mount: &Value) -> PodSpec {
        let sidecar = json!({"name": "side", "restartPolicy": "Always", "volumeMounts": [mount]});
        let volume = json!({"name": "host", "hostPath": {"path": "/"}});
        serde_json::from_value(json!({"initContainers": [sidecar], "volumes": [volume]})).unwrap()
    }

    fn patch_of(kind: &str, template: &Value) -> Option<Value> {
        let owner = Owner {
            kind: kind.into(),
            namespace: "ops".into(),
            name: "backup".into(),
            managed_by: None,
            template: Some(spec(template)),
        };
        let (mount, _) =
            private_mounts(&spec(&json!({"name": "host", "mountPath": "/host"}))).remove(0);
        patch(&owner, &[mount])
    }

    #[test]
    fn a_patch_goes_where_the_kind_has_its_pod_and_spells_the_path_as_that_does() {
        let mount = json!({"name": "host", "mountPath": "/host/", "recursiveReadOnly": "Enabled"});
        let patch = patch_of("CronJob", &mount).unwrap();
        assert_eq!(
            patch["spec"]["jobTemplate"]["spec"]["template"]["spec"],
            json!({"initContainers": [{"name": "side", "volumeMounts": [
                {"mountPath": "/host/", "mountPropagation": "HostToContainer", "recursiveReadOnly": "Disabled"},
            ]}]})
        );
    }

    #[test]
    fn a_template_that_is_mended_or_lacks_the_mount_gets_no_patch() {
        for mount in [
            json!({"name": "host", "mountPath": "/host", "mountPropagation": "HostToContainer"}),
            json!({"name": "host", "mountPath": "/other"}),
        ] {
            assert_eq!(patch_of("DaemonSet", &mount), None);
        }
    }
}
