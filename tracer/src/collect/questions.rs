//! `why`, `check` and `snapshot`. The agent and a lone command answer them with this same code.

use std::collections::{BTreeMap, BTreeSet};

use tracer_model::history::History;
use tracer_model::{
    Check, Clock, Detail, DeviceKey, DeviceQuery, Gap, Grace, Report, Snapshot, Source, Subject,
    Unknown, diagnose, printable,
};

use super::census::{Scope, host_name};
use super::{BATCH, Collector, subjects};

/// How often the node is summarised before a gap is accepted.
const SUMMARIES: usize = 5;

/// What an answer rests on, besides the kernel. A question can change none of it.
pub struct Background<'a> {
    pub history: &'a History,
    pub grace: Option<Grace>,
    pub clock: Clock,
    /// Why there is no history, where there should be.
    pub gap: Option<Gap>,
}

impl Collector {
    pub fn why(
        &mut self,
        query: &DeviceQuery,
        detail: Detail,
        background: &Background,
    ) -> Result<Report, Unknown> {
        let key = self.find(query)?.key;
        let snapshot = self.answer_with(&[key], detail, background);
        diagnose(&snapshot, Subject::Device(key), detail)
            .ok_or_else(|| Unknown::missed(query, &snapshot.census.gaps))
    }

    pub fn check(&mut self, at_risk: bool, background: &Background) -> Check {
        let (suspects, mut gaps) = self.suspects(at_risk, background.history);
        gaps.extend(background.gap);
        let mut check = Check::new(at_risk, background.history.since.is_some(), gaps);
        for batch in suspects.chunks(BATCH) {
            check.add(&self.answer_with(batch, Detail::Grouped, background));
        }
        check
    }

    /// Of these devices, or with none, of all that may be in trouble.
    pub fn snapshot_of(
        &mut self,
        queries: &[DeviceQuery],
        background: &Background,
    ) -> Result<Snapshot, Unknown> {
        let asked_as = queries
            .iter()
            .map(|query| Ok((query.text.clone(), self.find(query)?.key)));
        let asked_as: BTreeMap<_, _> = asked_as.collect::<Result<_, _>>()?;
        let (devices, gaps) = if queries.is_empty() {
            self.suspects(true, background.history)
        } else {
            let keys: BTreeSet<_> = asked_as.values().copied().collect();
            (keys.into_iter().collect(), BTreeSet::new())
        };
        let mut snapshot = self.answer_in(Scope::Release, &devices, Detail::All, background);
        snapshot.gaps.extend(gaps);
        let system = rustix::system::uname();
        let source = Source {
            node: host_name(&self.kernel)
                .map_or_else(|| printable(system.nodename().to_bytes()), printable),
            kernel: printable(system.release().to_bytes()),
            architecture: printable(system.machine().to_bytes()),
            busymount: crate::VERSION.into(),
        };
        Ok(Snapshot {
            source,
            whole_node: queries.is_empty(),
            asked_as,
            ..snapshot
        })
    }

    /// All that a plan needs to know of these devices.
    pub fn snapshot_for_release(
        &mut self,
        devices: &[DeviceKey],
        background: &Background,
    ) -> Snapshot {
        self.sysfs.refresh();
        self.answer_in(Scope::Release, devices, Detail::Grouped, background)
    }

    /// What the agent knows of each of these devices' mounts, for a release's own census.
    pub fn history_for_release(
        &mut self,
        devices: &[DeviceKey],
        background: &Background,
    ) -> Snapshot {
        self.sysfs.refresh();
        self.answer_with(devices, Detail::All, background)
    }

    fn answer_with(
        &mut self,
        devices: &[DeviceKey],
        detail: Detail,
        background: &Background,
    ) -> Snapshot {
        self.answer_in(Scope::Holders, devices, detail, background)
    }

    fn answer_in(
        &mut self,
        scope: Scope,
        devices: &[DeviceKey],
        detail: Detail,
        background: &Background,
    ) -> Snapshot {
        let subjects = subjects(devices);
        let census = self.census(&subjects, scope);
        // A block volume's name is in the path of a bind of its node, which only a summary reads.
        // An agent has taken one already.
        let is_raw = |key| {
            census
                .devices
                .get(key)
                .is_some_and(|device| device.open_count > 0 && device.filesystems.is_empty())
        };
        if background.history.since.is_none() && devices.iter().any(is_raw) {
            let summary = self.node_summary();
            self.name_volumes(devices.iter().filter_map(|key| summary.devices.get(key)));
        }
        let mut snapshot = Snapshot::new(
            subjects,
            census,
            background.history,
            background.clock,
            detail,
        );
        snapshot.grace.clone_from(&background.grace);
        snapshot.gaps.extend(background.gap);
        self.name(snapshot, detail)
    }

    /// The devices that may be blocked or leaked, or `at_risk`, and why there may be more.
    fn suspects(&mut self, at_risk: bool, history: &History) -> (Vec<DeviceKey>, BTreeSet<Gap>) {
        let mut summary = self.node_summary();
        for _ in 1..SUMMARIES {
            if !summary.gaps.is_empty() {
                summary = self.node_summary();
            }
        }
        let refused = history.devices.iter().filter(|(_, past)| past.failures > 0);
        let refused = refused.filter_map(|(&number, _)| self.sysfs.by_number(number));
        let mut suspects: BTreeSet<_> = refused
            .filter(|info| !self.is_excluded(info))
            .map(|info| info.key)
            .collect();
        suspects.extend(self.orphans(&summary));
        if at_risk {
            suspects.extend(self.doubtful(&self.staged(&summary)));
        }
        (suspects.into_iter().collect(), summary.gaps)
    }
}
