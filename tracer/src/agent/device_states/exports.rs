//! The devices' states as the metrics show them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracer_model::{DeviceKey, State};

use super::{DeviceStates, Troubled};
use crate::agent::status::{Devices, HolderLabels, Stuck};

impl DeviceStates {
    pub fn exported(&mut self) -> Arc<Devices> {
        if self.exported.is_none() {
            let in_use: BTreeSet<_> = self
                .troubled
                .values()
                .flat_map(|troubled| &troubled.risky_namespaces)
                .collect();
            self.risks.keep(&in_use);
            self.exported = Some(Arc::new(self.count()));
        }
        self.exported.clone().unwrap_or_default()
    }

    fn confirmed<'a>(&'a self, troubled: &'a Troubled) -> impl Iterator<Item = &'a HolderLabels> {
        let serials = troubled.risky_namespaces.iter();
        serials.filter_map(|&serial| self.risks.confirmed(serial))
    }

    /// The state that metrics show.
    pub(super) fn state(&self, key: DeviceKey) -> State {
        let troubled = self.troubled.get(&key);
        let stuck = troubled.and_then(|troubled| troubled.stuck.as_ref());
        stuck.map_or_else(
            || {
                State::worst([
                    (State::InUse, self.held.get(&key) == Some(&true)),
                    (
                        State::AtRisk,
                        troubled.is_some_and(|troubled| self.confirmed(troubled).next().is_some()),
                    ),
                ])
            },
            Stuck::state,
        )
    }

    fn count(&self) -> Devices {
        let mut by_state = BTreeMap::new();
        for &key in self.held.keys() {
            *by_state.entry(self.state(key)).or_default() += 1;
        }
        let (at_risk, fixes) = self
            .risks
            .workloads(self.troubled.values().map(|it| &it.risky_namespaces));
        Devices {
            by_state,
            stuck: self.stuck(),
            maybe_leaked: self
                .troubled
                .values()
                .filter_map(|it| it.maybe_leaked.clone())
                .collect(),
            at_risk,
            fixes,
        }
    }

    /// Of the stuck devices in one stack, the lowest of the worst is the parent of the others.
    fn stuck(&self) -> Vec<Stuck> {
        let mut all: BTreeMap<_, _> = self
            .troubled
            .iter()
            .filter_map(|(&key, found)| Some((key, found.stuck.clone()?)))
            .collect();
        for troubled in self.troubled.values() {
            let Some(lower) = &troubled.stuck else {
                continue;
            };
            let uppers = troubled
                .above
                .iter()
                .filter_map(|key| self.troubled.get(key)?.stuck.as_ref());
            for upper in uppers {
                let (parent, child) = if upper.blocked && !lower.blocked {
                    (upper, lower)
                } else {
                    (lower, upper)
                };
                all.entry(child.info.key)
                    .and_modify(|found| found.parent = Some(parent.info.name.clone()));
            }
        }
        all.into_values().collect()
    }
}
