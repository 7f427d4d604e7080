//! Finds the nodes that hold a volume. After a forced detach only the node itself still knows, so
//! every node is asked.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use tracer_model::remote::{Question, Reply};
use tracer_model::{Report, State};

use super::{Places, Volumes};
use crate::agents::{Agents, Silence, on_each};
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

/// Which nodes have some volumes, by their agents' account.
#[derive(Default)]
pub struct Survey {
    /// By the volume's name, each node with the worst state that it has there.
    found: HashMap<String, BTreeMap<String, State>>,
    pub silent: BTreeMap<String, Silence>,
}

impl Survey {
    pub async fn of(api: &Api, agents: &Agents, wanted: Vec<PersistentVolume>) -> Result<Self> {
        let mut survey = Self::default();
        if wanted.is_empty() {
            return Ok(survey);
        }
        let nodes: Vec<Named> = api.list(Resource::NODES, Filter::default()).await?;
        let nodes: Vec<_> = nodes.iter().map(|it| it.metadata.name.as_str()).collect();
        let wanted = Volumes::of(wanted);
        let ask = async |node| match agents.ask(api, node, &Question::Volumes).await? {
            Reply::Volumes { volumes, gaps } => Ok((volumes, gaps)),
            other => Err(Silence::instead(other)),
        };
        on_each(&nodes, ask, |node, answer| {
            let silence = answer.map_or_else(Some, |(volumes, gaps)| {
                for (volume, state) in volumes {
                    if let Some(known) = wanted.find(Some(&volume)) {
                        let nodes = survey.found.entry(known.metadata.name.clone()).or_default();
                        let worst = nodes.entry(node.to_owned()).or_insert(state);
                        *worst = state.max(*worst);
                    }
                }
                gaps.first()
                    .map(|gap| Silence::no_answer(format_args!("it could not see all, as {gap}")))
            });
            survey
                .silent
                .extend(silence.map(|it| (node.to_owned(), it)));
        })
        .await;
        Ok(survey)
    }

    fn nodes(&self, volume: &PersistentVolume) -> impl Iterator<Item = (&String, &State)> {
        self.found.get(&volume.metadata.name).into_iter().flatten()
    }

    /// A map that nothing has open does not count.
    pub fn users(&self, volume: &PersistentVolume) -> BTreeSet<String> {
        let used = self
            .nodes(volume)
            .filter(|(_, state)| **state != State::Free);
        used.map(|(node, _)| node.clone()).collect()
    }
}

pub struct Located<'a> {
    pub volume: &'a PersistentVolume,
    pub places: Places,
    /// The worst first.
    pub sightings: Vec<Sighting>,
}

/// Also returns the nodes that gave no whole answer.
pub async fn locate<'a>(
    api: &Api,
    agents: &Agents,
    volumes: &'a [PersistentVolume],
    all: bool,
) -> Result<(Vec<Located<'a>>, BTreeMap<String, Silence>)> {
    let survey = Survey::of(api, agents, volumes.to_vec()).await?;
    let wanted: Vec<_> = volumes.iter().collect();
    let places = Places::of(api, &Volumes::list(api).await?, &wanted).await?;
    // By node, the places of the volumes to ask about.
    let (mut located, mut due) = (Vec::new(), BTreeMap::<String, BTreeSet<usize>>::new());
    for (place, (volume, mut places)) in volumes.iter().zip(places).enumerate() {
        let by_objects = places
            .nodes()
            .into_iter()
            .filter(|&it| !survey.silent.contains_key(it));
        for node in by_objects.chain(survey.nodes(volume).map(|it| it.0.as_str())) {
            due.entry(node.to_owned()).or_default().insert(place);
        }
        places.by_agents = survey.users(volume);
        located.push(Located {
            volume,
            places,
            sightings: Vec::new(),
        });
    }
    let ask = async |node: &str| {
        let mut found = Vec::new();
        for &place in &due[node] {
            found.extend(
                report_on(api, agents, node, &volumes[place], all)
                    .await?
                    .map(|it| (place, it)),
            );
        }
        Ok(found)
    };
    let (nodes, mut silent): (Vec<_>, _) =
        (due.keys().map(String::as_str).collect(), survey.silent);
    on_each(&nodes, ask, |node, found| match found {
        Ok(found) => {
            for (place, report) in found {
                let node = node.to_owned();
                located[place].sightings.push(Sighting { node, report });
            }
        }
        Err(silence) => drop(silent.insert(node.to_owned(), silence)),
    })
    .await;
    for it in &mut located {
        (it.sightings).sort_by(|a, b| (b.report.state, &a.node).cmp(&(a.report.state, &b.node)));
    }
    Ok((located, silent))
}

async fn report_on(
    api: &Api,
    agents: &Agents,
    node: &str,
    volume: &PersistentVolume,
    all: bool,
) -> Result<Option<Report>, Silence> {
    let exact = volume.exact_names().map(|name| (name, true));
    for (target, is_exact) in exact.chain(volume.bare_names().map(|name| (name, false))) {
        match agents
            .ask(api, node, &Question::Why { target, all })
            .await?
        {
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
