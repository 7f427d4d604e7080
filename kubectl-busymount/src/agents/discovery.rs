//! Finds the agents: the pods of any DaemonSet that runs busymount, by itself or as a sidecar.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::Agents;
use crate::api::objects::{Object, PodStatus};
use crate::api::{Api, Filter, Resource};

pub struct Agent {
    pub namespace: String,
    pub pod: String,
    /// `None` unless it is running.
    pub container_id: Option<String>,
    pub container: AgentContainer,
    /// As its DaemonSet has it now, which in an upgrade is newer.
    pub template: Rc<Template>,
}

pub type Template = Object<AgentPodSpec>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct DaemonSetSpec {
    selector: Selector,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentPodSpec {
    node_name: String,
    #[serde(rename = "hostPID")]
    host_pid: bool,
    containers: Vec<AgentContainer>,
    pub service_account_name: String,
    pub image_pull_secrets: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AgentContainer {
    pub name: String,
    pub image: String,
    args: Vec<String>,
    env: Vec<Variable>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
}

impl AgentPodSpec {
    /// An agent needs the node's processes. Whoever may not have those cannot pose as one either.
    pub fn agent(&self) -> Option<&AgentContainer> {
        let mut containers = self.containers.iter().filter(|_| self.host_pid);
        containers.find(|container| {
            let image = container.image.rsplit('/').next().unwrap_or_default();
            container.name == "busymount" || image.split([':', '@']).next() == Some("busymount")
        })
    }
}

impl AgentContainer {
    /// The variable that stands for a flag.
    pub fn variable_for(flag: &str) -> String {
        format!("BUSYMOUNT_{}", flag.replace(['.', '-'], "_").to_uppercase())
    }

    /// The value of `--FLAG`, or else of its variable. Those of a repeated flag are joined by commas.
    pub fn setting(&self, flag: &str) -> Option<String> {
        let (mut values, mut words) = (Vec::new(), self.args.iter());
        while let Some(word) = words.next() {
            match word.strip_prefix("--").and_then(|it| it.strip_prefix(flag)) {
                Some("") => values.extend(words.next().map(String::as_str)),
                rest => values.extend(rest.and_then(|it| it.strip_prefix('='))),
            }
        }
        if values.is_empty() {
            let name = Self::variable_for(flag);
            let variable = self.env.iter().rfind(|it| it.name == name);
            values.extend(variable.map(|it| it.value.trim()));
        }
        Some(values.join(",")).filter(|it| !it.is_empty())
    }
}

impl Agent {
    pub fn port(&self) -> Option<u16> {
        self.container.setting("reports.port")?.parse().ok()
    }
}

impl Agents {
    pub async fn find(api: &Api, namespace: Option<&str>) -> Result<Self> {
        let mut sets = Vec::new();
        let filter = Filter {
            namespace,
            ..Filter::default()
        };
        api.each(
            Resource::DAEMON_SETS,
            filter,
            |set: Object<DaemonSetSpec>| {
                if set.spec.template.spec.agent().is_some() {
                    sets.push(set);
                }
            },
        )
        .await?;
        if sets.is_empty() {
            bail!(
                "no DaemonSet {} runs busymount. Install the chart or the sidecar: \
                 helm install busymount deploy/helm/busymount -n busymount",
                namespace.map_or("in this cluster".to_owned(), |it| format!(
                    "in the namespace {it}"
                ))
            );
        }
        let mut agents = Self(BTreeMap::new());
        for set in sets {
            agents.add_pods_of(api, set).await?;
        }
        Ok(agents)
    }

    async fn add_pods_of(&mut self, api: &Api, set: Object<DaemonSetSpec>) -> Result<()> {
        let labels = set.spec.selector.match_labels.iter();
        let labels: Vec<_> = labels
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        let (labels, template) = (labels.join(","), Rc::new(set.spec.template));
        let filter = Filter {
            labels: Some(&labels),
            ..Filter::namespace(&set.metadata.namespace)
        };
        let add = |pod: Object<AgentPodSpec, PodStatus>| {
            let is_owned = (pod.metadata.controller()).is_some_and(|it| it.uid == set.metadata.uid);
            let Some(container) = pod.spec.agent().filter(|_| is_owned) else {
                return;
            };
            let mut statuses = pod.status.container_statuses.into_iter();
            let running =
                statuses.find(|it| it.name == container.name && it.state.running.is_some());
            let agent = Agent {
                namespace: pod.metadata.namespace,
                pod: pod.metadata.name,
                container_id: running.map(|it| it.container_id),
                container: container.clone(),
                template: template.clone(),
            };
            let rank = |it: &Agent| (it.container_id.is_some(), it.port().is_some());
            let node = pod.spec.node_name;
            if !node.is_empty() && self.0.get(&node).is_none_or(|it| rank(it) < rank(&agent)) {
                self.0.insert(node, agent);
            }
        };
        Ok(api.each(Resource::PODS, filter, add).await?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flag_beats_its_variable_however_it_is_written() {
        let container: AgentContainer = serde_json::from_value(json!({
            "args": ["run", "--at-risk.paths", "/a", "--at-risk.paths=/b", "--socket-like=x"],
            "env": [
                {"name": "BUSYMOUNT_AT_RISK_PATHS", "value": "/c"},
                {"name": "BUSYMOUNT_REPORTS_PORT", "value": " 10117\n"},
                {"name": "BUSYMOUNT_SOCKET", "value": ""},
            ],
        }))
        .unwrap();
        assert_eq!(container.setting("at-risk.paths").unwrap(), "/a,/b");
        assert_eq!(container.setting("reports.port").unwrap(), "10117");
        assert_eq!(container.setting("socket"), None);
    }

    #[test]
    fn an_agent_is_known_by_its_name_or_image_and_needs_the_nodes_processes() {
        for (host_pid, name, image, is_agent) in [
            (true, "busymount", "mirror/tracer:1", true),
            (true, "tracer", "mirror:5000/busymount@sha256:00", true),
            (true, "tracer", "busymount/other:1", false),
            (false, "busymount", "busymount", false),
        ] {
            let spec = json!({"hostPID": host_pid, "containers": [{"name": name, "image": image}]});
            let spec: AgentPodSpec = serde_json::from_value(spec).unwrap();
            assert_eq!(spec.agent().is_some(), is_agent, "{name} {image}");
        }
    }
}
