//! Finds the nodes that hold a volume. After a forced detach, only the node itself still knows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tracer_model::remote::{Question, Reply};
use tracer_model::{Report, State};

use super::{Places, Volumes};
use crate::agents::{Agent, Agents, Silence, on_each};
use crate::api::objects::{Named, PersistentVolume};
use crate::api::{Api, Filter, Resource};

pub struct Sighting {
    pub node: String,
    pub report: Report,
}

/// Whether it is stuck or broken.
pub fn is_trouble(report: &Report) -> bool {
    report.state >= State::Leaked || !report.faults.is_empty() || !report.failed_unmounts.is_empty()
}

pub struct Located<'a> {
    pub volume: &'a PersistentVolume,
    pub places: Places,
    /// The worst first.
    pub sightings: Vec<Sighting>,
}

/// Also returns the nodes that could have had a part in it, and gave no answer.
pub async fn locate<'a>(
    api: &Api,
    agents: &Agents,
    volumes: &'a [PersistentVolume],
    all: bool,
) -> Result<(Vec<Located<'a>>, BTreeMap<String, Silence>)> {
    let wanted: Vec<_> = volumes.iter().collect();
    let places = Places::of(api, &Volumes::list(api).await?, &wanted).await?;
    let mut search = Search {
        api,
        agents,
        all,
        located: (volumes.iter().zip(places))
            .map(|(volume, places)| Located {
                volume,
                places,
                sightings: Vec::new(),
            })
            .collect(),
        silent: BTreeMap::new(),
    };
    let known: Vec<BTreeSet<String>> = (search.located.iter())
        .map(|it| it.places.nodes().into_iter().map(str::to_owned).collect())
        .collect();
    let nodes: BTreeSet<_> = known.iter().flatten().map(String::as_str).collect();
    let is_known = |place: usize, node: &str| known[place].contains(node);
    search.ask(&Vec::from_iter(nodes), false, is_known).await;

    let mut sightings = search.located.iter().flat_map(|it| &it.sightings);
    if !volumes.is_empty() && !sightings.any(|it| is_trouble(&it.report)) {
        let nodes: Vec<Named> = api.list(Resource::NODES, Filter::default()).await?;
        let nodes: Vec<_> = nodes.iter().map(|it| it.metadata.name.as_str()).collect();
        search
            .ask(&nodes, true, |place, node| !is_known(place, node))
            .await;
    }
    for it in &mut search.located {
        (it.sightings).sort_by(|a, b| (b.report.state, &a.node).cmp(&(a.report.state, &b.node)));
    }
    Ok((search.located, search.silent))
}

struct Search<'a, 'b> {
    api: &'b Api,
    agents: &'b Agents,
    all: bool,
    located: Vec<Located<'a>>,
    silent: BTreeMap<String, Silence>,
}

impl Search<'_, '_> {
    /// Asks each node about the volumes that `is_due` there, by their places.
    async fn ask(
        &mut self,
        nodes: &[&str],
        only_if_troubled: bool,
        is_due: impl Fn(usize, &str) -> bool,
    ) {
        let (api, agents, all) = (self.api, self.agents, self.all);
        let volumes: Vec<_> = self.located.iter().map(|it| it.volume).collect();
        let work = async |node| {
            let (mut found, mut due) = (
                Vec::new(),
                volumes
                    .iter()
                    .enumerate()
                    .filter(|it| is_due(it.0, node))
                    .peekable(),
            );
            if due.peek().is_none() {
                return Ok(found);
            }
            let agent = agents.on(node)?;
            let status = if only_if_troubled {
                agent.ask_port(api, &Question::Status).await?
            } else {
                None
            };
            if matches!(
                status,
                Some(Reply::Status {
                    stuck: 0,
                    faults: 0
                })
            ) {
                return Ok(found);
            }
            for (place, volume) in due {
                found.extend(
                    report_on(api, agent, volume, all)
                        .await?
                        .map(|it| (place, it)),
                );
            }
            Ok(found)
        };
        on_each(nodes, work, |node, found| match found {
            Ok(found) => {
                for (place, report) in found {
                    let node = node.to_owned();
                    self.located[place]
                        .sightings
                        .push(Sighting { node, report });
                }
            }
            Err(silence) => drop(self.silent.insert(node.to_owned(), silence)),
        })
        .await;
    }
}

async fn report_on(
    api: &Api,
    agent: &Agent,
    volume: &PersistentVolume,
    all: bool,
) -> Result<Option<Report>, Silence> {
    let exact = volume.agent_names().into_iter().map(|name| (name, true));
    for (target, is_exact) in exact.chain(volume.bare_names().map(|name| (name, false))) {
        match agent.ask(api, &Question::Why { target, all }).await? {
            Reply::Report(report) if report.volume.as_ref().is_some_and(|it| volume.is(it)) => {
                return Ok(Some(*report));
            }
            // A filesystem that several volumes share has the name of none.
            Reply::Report(report) if is_exact && report.device.is_none() => {
                return Ok(Some(*report));
            }
            Reply::Report(_) | Reply::Absent(_) => {}
            // A bare name may be the start of several others.
            Reply::Failed(_) if !is_exact => {}
            other => return Err(Silence::instead(other)),
        }
    }
    Ok(None)
}
