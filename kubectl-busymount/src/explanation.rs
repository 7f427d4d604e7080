//! An agent's report, with what only the cluster knows: the claim, who waits, and whose the holders are.

use serde::Serialize;
use tracer_model::diagnosis::OTHER_NODE_WARNING;
use tracer_model::overview::{Finding, Overview};
use tracer_model::report::{Advice, Topic};
use tracer_model::text::{self, labelled};
use tracer_model::{Printable, Report};

use crate::api::Api;
use crate::api::objects::PersistentVolume;
use crate::manifests::{Fix, Fixes, HolderPod, Level, Owners};
use crate::volumes::{Places, User, is_trouble};

const MAX_LINES: usize = 5;
/// In a sentence of the node's advice, which ends with this command.
const AT_RISK: &str = "busymount release --at-risk ";

#[derive(Serialize)]
pub struct Explanation {
    pub node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    persistentvolume: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    claim: Option<Printable>,
    waiting: Vec<User>,
    /// Each sign that another node has the volume, or is getting it.
    elsewhere: Vec<String>,
    holders: Vec<HolderPod>,
    manifests: Vec<Fix>,
    /// As the node gave it.
    pub report: Report,
    /// What `release` takes for it.
    #[serde(skip)]
    target: String,
    /// Whether the manifests have every lasting fix that the report has.
    #[serde(skip)]
    has_all_fixes: bool,
}

impl Explanation {
    /// `flags` go into the advised commands.
    pub async fn new(
        api: &Api,
        owners: &mut Owners,
        node: String,
        report: Report,
        flags: &str,
    ) -> Self {
        let overview = Overview::of_reports([&report]);
        let is_stuck = overview.findings.iter().any(Finding::is_stuck);
        let mut holders = HolderPod::of_all(api, owners, overview.culprits.iter()).await;
        let (mut fixes, mut has_all_fixes) = (Fixes::default(), true);
        for culprit in &overview.culprits {
            let level = Level::of(culprit, is_stuck);
            let is_patched = holders
                .iter()
                .any(|it| it.add_fix(culprit, level, 0, &mut fixes));
            has_all_fixes &= is_patched || culprit.fix.is_none();
        }
        if is_trouble(&report) {
            holders.retain(|pod| {
                overview
                    .culprits
                    .iter()
                    .any(|it| pod.is(it) && !it.is_at_risk)
            });
        }
        // What is on a disk must be checked one by one, which the release of its node does.
        let is_disk = overview.findings.iter().any(|it| it.has_devices_above);
        let name = (!is_disk).then(|| format!(" {}", report.name().shell_word()));
        Self {
            target: format!("--node {node}{}", name.unwrap_or_default()),
            node,
            persistentvolume: None,
            claim: None,
            waiting: Vec::new(),
            elsewhere: Vec::new(),
            holders,
            manifests: fixes.finish(api, owners, flags).await,
            report,
            has_all_fixes,
        }
    }

    pub fn of_volume(&mut self, volume: &PersistentVolume, places: &Places) {
        self.persistentvolume = Some(volume.metadata.name.clone());
        (self.claim, self.target) = (volume.claim(), volume.target());
        self.waiting = places
            .users
            .iter()
            .filter(|it| it.is_waiting())
            .cloned()
            .collect();
        if self.report.device.is_some() {
            self.elsewhere = places.other_than(&self.node);
        }
    }

    pub fn of_pod(&mut self, pod: User) {
        self.waiting.push(pod);
    }

    /// `kubectl` and `own` are the flags for kubectl's commands, and for this plugin's.
    pub fn text(&self, kubectl: &str, own: &str) -> String {
        let waiting = self
            .waiting
            .iter()
            .map(|pod| match (pod.terminating, &*pod.node) {
                (true, node) => format!("{pod}, to end on the node {node}"),
                (false, "") => format!("{pod}, which has no node yet"),
                (false, node) => format!("{pod}, to start on the node {node}"),
            });
        let head = [
            labelled("Node", [&self.node]),
            labelled("Claim", &self.claim),
            labelled("Waiting", few(waiting.collect())),
            labelled(
                "Held by",
                few(self.holders.iter().map(ToString::to_string).collect()),
            ),
        ];
        let report = Report {
            advice: self.advice(kubectl, own),
            ..self.report.clone()
        };
        format!("{}\n\n{}", head.concat().join("\n"), text::report(&report))
    }

    /// The node's advice, in this plugin's commands where it has them.
    fn advice(&self, kubectl: &str, own: &str) -> Vec<Advice> {
        let release = format!("kubectl busymount release {}", self.target);
        let is_replaced = |it: &Advice| {
            it.topic == Topic::ForGood && self.has_all_fixes && !self.manifests.is_empty()
                // The agent's container lacks privileges that the release's pod has.
                || it.summary.starts_with("this process cannot apply")
                // Unlike the release, that does not look whether another node has the volume.
                || it.summary.starts_with("(ending the holders works too")
        };
        let mut advice = self.report.advice.clone();
        advice.retain(|it| !is_replaced(it));
        // The node says how to take a volume from its users. Nobody wants that for one in ordinary use.
        if self.persistentvolume.is_some() && !is_trouble(&self.report) {
            advice.retain(|it| it.topic == Topic::ForGood || it.summary.contains(AT_RISK));
        }
        let mut is_for_node = false;
        let can_release = advice
            .iter()
            .flat_map(|it| &it.commands)
            .any(|it| it.ends_with(" --apply"));
        for entry in &mut advice {
            if let Some((before, _)) = entry.summary.split_once(AT_RISK) {
                entry.summary = format!("{before}{release} --at-risk{own}");
            }
            if entry.summary.starts_with(OTHER_NODE_WARNING)
                && can_release
                && self.persistentvolume.is_some()
            {
                entry.summary += ". The cluster shows no other node with it now. The release asks again, and reads the disk";
                entry.commands.clear();
            }
            for command in &mut entry.commands {
                if command.starts_with("busymount release ") {
                    let apply = if command.ends_with(" --apply") {
                        " --apply"
                    } else {
                        ""
                    };
                    *command = format!("{release}{own}{apply}");
                } else if command.starts_with("kubectl ") {
                    *command += kubectl;
                } else {
                    is_for_node = true;
                }
            }
        }
        let step = |summary| Advice {
            topic: Topic::Now,
            summary,
            commands: Vec::new(),
        };
        if !self.elsewhere.is_empty() && self.would_write() {
            advice.retain(|it| matches!(it.topic, Topic::Why | Topic::Retry));
            advice.push(step(format!("{}. {CUT_OFF}", self.elsewhere.join("; "))));
            return advice;
        }
        if is_for_node {
            let last = advice
                .iter()
                .rposition(|it| !it.commands.is_empty())
                .unwrap_or(0);
            let note = step(format!(
                "(all but kubectl's commands are for root on the node {})",
                self.node
            ));
            advice.insert(
                last + 1,
                Advice {
                    topic: advice[last].topic,
                    ..note
                },
            );
        }
        advice.extend(self.manifests.iter().map(Fix::advice));
        advice
    }

    fn would_write(&self) -> bool {
        (self.report.advice.iter()).any(|it| it.summary.starts_with(OTHER_NODE_WARNING))
    }
}

/// What to do where another node has the volume.
pub const CUT_OFF: &str = "End no holder and do not reboot this node: either writes to the volume, and can \
    destroy what the other node has stored. Take a snapshot on the array, then cut this node off from the \
    volume, as docs/disk-check.md shows";

fn few(mut lines: Vec<String>) -> Vec<String> {
    let more = lines.len().saturating_sub(MAX_LINES);
    lines.truncate(MAX_LINES);
    lines.extend((more > 0).then(|| format!("and {more} more")));
    lines
}
