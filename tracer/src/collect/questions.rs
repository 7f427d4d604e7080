//! `why` and `snapshot`. The agent and a lone command answer them with this same code.

use std::collections::{BTreeMap, BTreeSet};

use tracer_model::history::{FailedUnmount, History};
use tracer_model::{
    Clock, Detail, DeviceKey, DeviceNumber, Gap, Grace, Query, Report, Snapshot, Source, Subject,
    Unknown, diagnose, printable,
};

use super::census::{Finder, NodeSummary, Scope, host_name};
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

/// From [`Collector::snapshot_for_why`].
pub fn report_on(snapshot: &Snapshot, query: &Query, detail: Detail) -> Result<Report, Unknown> {
    (snapshot.subjects.first())
        .and_then(|&subject| diagnose(snapshot, subject, detail))
        .ok_or_else(|| Unknown::missed(query, &snapshot.census.gaps))
}

impl Collector {
    pub fn why(
        &mut self,
        query: &Query,
        detail: Detail,
        background: &Background,
    ) -> Result<Report, Unknown> {
        let mut snapshot = self.snapshot_for_why(query, detail, background)?;
        self.wait_out_reloads(&mut snapshot.census);
        report_on(&snapshot, query, detail)
    }

    pub fn snapshot_for_why(
        &mut self,
        query: &Query,
        detail: Detail,
        background: &Background,
    ) -> Result<Snapshot, Unknown> {
        let subject = self.find(query, background.history)?;
        Ok(self.answer_in(Scope::Users, vec![subject], detail, background))
    }

    /// Of these subjects, or with none, of all that may be in trouble. Reloads are not waited out.
    pub fn snapshot_of(
        &mut self,
        queries: &[Query],
        background: &Background,
    ) -> Result<Snapshot, Unknown> {
        let asked = queries
            .iter()
            .map(|it| Ok((it.text.clone(), self.find(it, background.history)?)));
        let mut asked: BTreeMap<_, _> = asked.collect::<Result<_, _>>()?;
        let (all, gaps) = if queries.is_empty() {
            let summary = self.settled_summary(true);
            let mut all = subjects(&self.stuck_suspects(&summary, background.history));
            all.extend(subjects(&self.doubtful(&self.staged(&summary))));
            all.extend(self.further_suspects(&summary, background.history));
            all.sort_unstable();
            all.dedup();
            (all, summary.gaps)
        } else {
            let all: BTreeSet<_> = asked.values().copied().collect();
            (all.into_iter().collect(), BTreeSet::new())
        };
        let devices = asked
            .iter()
            .filter_map(|(word, it)| Some((word.clone(), it.device()?)));
        let asked_as = devices.collect();
        asked.retain(|_, subject| subject.device().is_none());
        let mut snapshot = self.answer_in(Scope::Snapshot, all, Detail::All, background);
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
            has_others: queries.is_empty(),
            asked_as,
            others_asked_as: asked,
            ..snapshot
        })
    }

    /// All that a plan needs to know of these devices and filesystems.
    pub fn snapshot_for_release(
        &mut self,
        subjects: Vec<Subject>,
        background: &Background,
    ) -> Snapshot {
        self.sysfs.refresh();
        self.answer_in(Scope::Release, subjects, Detail::Grouped, background)
    }

    /// What the agent knows of each mount of these devices and filesystems, for a release's own census.
    pub fn history_for_release(
        &mut self,
        devices: &[DeviceKey],
        filesystems: &[DeviceNumber],
        background: &Background,
    ) -> Snapshot {
        self.sysfs.refresh();
        let mut all = subjects(devices);
        if !filesystems.is_empty() {
            let (sources, query) = (self.sources(), Query::new(b""));
            let finder = Finder::new(&sources, &query);
            all.extend(filesystems.iter().filter_map(|&it| finder.numbered(it)));
        }
        self.answer_in(Scope::Holders, all, Detail::All, background)
    }

    /// The numbers by which another process knows those of the subjects that are filesystems.
    pub fn filesystem_numbers(&self, subjects: &[Subject]) -> Vec<DeviceNumber> {
        let layout = &self.kernel.layout;
        let ids: Vec<_> = subjects.iter().filter_map(|it| it.filesystem()).collect();
        let rows = self
            .kernel
            .rows(&ids, [layout.superblock_device])
            .into_iter()
            .flatten();
        rows.map(|[number]| DeviceNumber::from_kernel(number.u32()))
            .collect()
    }

    pub(super) fn answer_in(
        &mut self,
        scope: Scope,
        subjects: Vec<Subject>,
        detail: Detail,
        background: &Background,
    ) -> Snapshot {
        let devices: Vec<_> = subjects.iter().filter_map(|it| it.device()).collect();
        let mut census = self.census(&subjects, scope);
        // Which of its mounts are blocked is part of the answer on a device, a filesystem or a directory.
        let blocked = background.history.repeated_unmounts().filter(|it| {
            let mut examined = census
                .examined
                .keys()
                .filter_map(|&id| census.mounts.get(id));
            census.filesystems.contains_key(&it.filesystem)
                || examined.any(|mount| mount.id == it.id)
        });
        let mut blocked: Vec<_> = blocked
            .map(FailedUnmount::subject)
            .filter(|it| !subjects.contains(it))
            .take(BATCH)
            .collect();
        if scope.has_users() && !blocked.is_empty() {
            blocked.splice(..0, subjects.iter().copied());
            census = self.census(&blocked, scope);
        }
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
        snapshot.gaps.extend(background.history.gap());
        self.name(snapshot, detail)
    }

    pub(super) fn settled_summary(&mut self, in_full: bool) -> NodeSummary {
        let mut summary = self.summarise(in_full);
        for _ in 1..SUMMARIES {
            if !summary.gaps.is_empty() {
                summary = self.summarise(in_full);
            }
        }
        summary
    }
}
