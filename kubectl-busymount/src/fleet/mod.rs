//! `check` and `preflight`: every node's findings, and the manifests behind them.

mod row;
mod text;

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde::Serialize;
use tracer_model::overview::Overview;
use tracer_model::{Printable, State};

pub use self::row::{NodeState, Row};
use crate::agents::{Agents, on_each};
use crate::api::objects::Pod;
use crate::api::{Api, Filter, Resource};
use crate::manifests::{Fix, Fixes, KubeletDirectories, Level, Owners, is_allowed, private_mounts};
use crate::output::{Progress, SCHEMA};
use crate::volumes::Volumes;

/// For more nodes than this, one list of all pods is cheaper than one for each.
const FEW_NODES: usize = 20;

pub struct Preflight {
    pub kubelet: KubeletDirectories,
    /// Whether a latent risk fails it.
    pub strict: bool,
}

#[derive(Serialize)]
pub struct Fleet {
    schema: u32,
    /// The worst first.
    pub nodes: Vec<Row>,
    pub manifests: Vec<Fix>,
    /// The least that is trouble.
    #[serde(skip)]
    threshold: NodeState,
}

/// A pod's mount that has brought copies in.
struct Holding {
    container: Printable,
    mount_path: String,
    level: Level,
}

/// By the pod's namespace and name.
type Holdings = HashMap<(String, String), Vec<Holding>>;

impl Fleet {
    /// `flags` go into the advised commands.
    pub async fn survey(
        api: &Api,
        agents: &Agents,
        nodes: &[&str],
        preflight: Option<Preflight>,
        flags: &str,
    ) -> Result<Self> {
        let (mut rows, mut holdings) = (BTreeMap::new(), Holdings::new());
        let ask = async |node| agents.check(api, node).await;
        on_each(nodes, ask, |node, overview| {
            if let Ok(overview) = &overview {
                add_holdings(overview, &mut holdings);
            }
            rows.insert(node, Row::new(node, agents.on(node).ok(), overview));
        })
        .await;

        let mut fleet = Self {
            schema: SCHEMA,
            nodes: rows.into_values().collect(),
            manifests: Vec::new(),
            threshold: match &preflight {
                Some(it) if it.strict => NodeState::Latent,
                Some(_) => NodeState::AtRisk,
                None => NodeState::Broken,
            },
        };
        if fleet.nodes.iter().any(|row| !row.findings.is_empty()) {
            let volumes = Volumes::list(api).await?;
            fleet
                .nodes
                .iter_mut()
                .for_each(|it| it.name_claims(&volumes));
        }
        let fixes = fleet
            .read_pods(api, &holdings, preflight.map(|it| it.kubelet))
            .await?;
        fleet.manifests = fixes.finish(api, &mut Owners::default(), flags).await;
        let threshold = fleet.threshold;
        (fleet.nodes).sort_by_key(|row| {
            std::cmp::Reverse((row.state >= threshold, row.is_unsure(), row.state))
        });
        Ok(fleet)
    }

    /// With kubelet's directories, it also looks for latent risks.
    async fn read_pods(
        &mut self,
        api: &Api,
        holdings: &Holdings,
        mut kubelet: Option<KubeletDirectories>,
    ) -> Result<Fixes> {
        let rows = self.nodes.iter().enumerate();
        let rows = rows.filter(|(_, row)| kubelet.is_some() || !row.findings.is_empty());
        let places: HashMap<_, _> = rows.map(|(place, row)| (row.name.clone(), place)).collect();
        let selectors = if places.len() > FEW_NODES {
            vec![None]
        } else {
            places
                .keys()
                .map(|node| Some(format!("spec.nodeName={node}")))
                .collect()
        };
        let (mut fixes, mut progress, mut count) = (Fixes::default(), Progress::start(), 0);
        let mut take = |pod: Pod| {
            count += 1;
            progress.update(format_args!("read {count} pods"));
            let Some(&node) = places
                .get(&pod.spec.node_name)
                .filter(|_| !pod.status.has_ended())
            else {
                return;
            };
            let held = holdings.get(&(pod.metadata.namespace.clone(), pod.metadata.name.clone()));
            let may_be_latent = kubelet.is_some() && !is_allowed(&pod.metadata.annotations);
            if let Some(kubelet) = &mut kubelet {
                kubelet.learn_from(&pod.spec);
            }
            for (mount, _) in private_mounts(&pod.spec) {
                let held = held.into_iter().flatten();
                let held = held.filter(|it| mount.is_at(&it.container, &it.mount_path));
                let level = held.map(|it| it.level).max();
                if let Some(level) = level.or(may_be_latent.then_some(Level::Latent)) {
                    fixes.add(&pod, mount, level, node);
                }
            }
        };
        for fields in &selectors {
            let filter = Filter {
                fields: fields.as_deref(),
                ..Filter::default()
            };
            api.each(Resource::PODS, filter, &mut take).await?;
        }
        if let Some(kubelet) = kubelet {
            // Only now are all of its directories known.
            fixes.retain(|mount, level| {
                level > Level::Latent || kubelet.have_volumes_at(&mount.host_path)
            });
            for node in fixes.nodes() {
                let state = &mut self.nodes[node].state;
                if *state == NodeState::Ok {
                    *state = NodeState::Latent;
                }
            }
        }
        Ok(fixes)
    }

    fn in_trouble(&self) -> impl Iterator<Item = &Row> {
        self.nodes.iter().filter(|row| row.state >= self.threshold)
    }

    /// Those that show no trouble, and may have some.
    fn unsure(&self) -> impl Iterator<Item = &Row> {
        (self.nodes.iter()).filter(|row| row.state < self.threshold && row.is_unsure())
    }

    pub fn exit_code(&self) -> u8 {
        match (self.in_trouble().next(), self.unsure().next()) {
            (Some(_), _) => 1,
            (None, Some(_)) => 2,
            (None, None) => 0,
        }
    }
}

fn add_holdings(overview: &Overview, holdings: &mut Holdings) {
    let mut levels = BTreeMap::new();
    for finding in overview
        .findings
        .iter()
        .filter(|it| it.state >= State::AtRisk)
    {
        for &place in &finding.culprits {
            let Some(culprit) = overview.culprits.get(place) else {
                continue;
            };
            let level = Level::of(culprit, finding.is_stuck());
            let worst = levels.entry(place).or_insert(level);
            *worst = level.max(*worst);
        }
    }
    let found = levels.into_iter().filter_map(|(place, level)| {
        let culprit = overview.culprits.get(place)?;
        let ((namespace, pod), (container, mount_path)) =
            culprit.pod().zip(culprit.private_mount())?;
        let holding = Holding {
            container: container.clone(),
            mount_path,
            level,
        };
        Some(((namespace.to_string(), pod.to_string()), holding))
    });
    for (pod, holding) in found {
        holdings.entry(pod).or_default().push(holding);
    }
}
