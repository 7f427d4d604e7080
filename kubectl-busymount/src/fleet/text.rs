//! The text of `check` and `preflight`.

use std::collections::{BTreeMap, BTreeSet};

use tracer_model::printable;
use tracer_model::report::{Advice, Topic};
use tracer_model::text::{advice, counted, some_of};

use super::{Fleet, NodeState, Row};
use crate::manifests::{Fix, Level};

const MAX_COMMANDS: usize = 3;

impl Fleet {
    /// `flags` go into this plugin's commands.
    pub fn text(&self, is_wide: bool, flags: &str) -> String {
        let fixes: Vec<_> = self.manifests.iter().map(Fix::advice).collect();
        let paragraphs = [
            vec![self.verdict()],
            self.node_table(is_wide),
            self.caveats(),
            self.manifest_table(),
            advice(&[self.steps(flags), fixes].concat()),
        ];
        let paragraphs = paragraphs.iter().filter(|lines| !lines.is_empty());
        let paragraphs: Vec<_> = paragraphs.map(|lines| lines.join("\n") + "\n").collect();
        paragraphs.join("\n")
    }

    fn verdict(&self) -> String {
        let all = counted(self.nodes.len(), "node", "nodes");
        let is_preflight = self.threshold < NodeState::Broken;
        let (trouble, unsure) = (self.in_trouble().count(), self.unsure().count());
        let found = match (trouble, is_preflight) {
            (0, _) if unsure > 0 => return format!("Cannot tell for {unsure} of {all}"),
            (0, true) => format!("Nothing would hold up a drain of {all}"),
            (0, false) => format!("Nothing is stuck or broken on {all}"),
            (_, true) => format!("A drain can stick on {trouble} of {all}"),
            (_, false) => format!("Something is stuck or broken on {trouble} of {all}"),
        };
        let latent = self
            .manifests
            .iter()
            .filter(|it| it.level == Level::Latent)
            .count();
        match (unsure, latent) {
            (1.., _) => format!("{found}. Cannot tell for {unsure} more"),
            (0, 1..) if trouble == 0 => format!(
                "{found} now. {} will copy the volumes when its pods next start",
                counted(latent, "workload", "workloads")
            ),
            _ => found,
        }
    }

    fn node_table(&self, is_wide: bool) -> Vec<String> {
        let more = if is_wide { "\tHELD BY\tAGENT" } else { "" };
        let heading = format!("NODE\tSTATE\tSTUCK\tAT RISK\tFAULTS\tVOLUMES{more}");
        let rows = self.nodes.iter().map(|row| {
            let or_dash = |text: String| {
                if text.is_empty() {
                    "-".to_owned()
                } else {
                    text
                }
            };
            let state: &str = (row.error.as_ref()).map_or(row.state.into(), |it| it.reason.into());
            let count = |count: usize| row.error.as_ref().map_or(count.to_string(), |_| "-".into());
            let mut cells = vec![row.name.clone(), state.to_owned()];
            cells.extend([row.stuck, row.at_risk, row.faults].map(count));
            cells.push(or_dash(volumes(row, if is_wide { 10 } else { 2 })));
            if is_wide {
                cells.extend(
                    [
                        row.holders.join(", "),
                        row.agent.clone().unwrap_or_default(),
                    ]
                    .map(or_dash),
                );
            }
            cells.join("\t")
        });
        std::iter::once(heading).chain(rows).collect()
    }

    /// The nodes with one reason share a line, which has the first one's words.
    fn caveats(&self) -> Vec<String> {
        let mut groups = BTreeMap::<_, (String, Vec<_>)>::new();
        for row in &self.nodes {
            let (key, words) = match (&row.error, row.gaps.first()) {
                (Some(it), _) => (it.reason.into(), it.to_string()),
                (None, Some(gap)) => (gap.as_str(), format!("there may be more, as {gap}")),
                (None, None) if row.devices_only => (
                    "old",
                    "its agent is old, and sees block devices alone".to_owned(),
                ),
                (None, None) => continue,
            };
            groups
                .entry(key)
                .or_insert((words, Vec::new()))
                .1
                .push(&row.name);
        }
        let lines = groups
            .into_values()
            .map(|(words, nodes)| match &nodes[1..] {
                [] => format!("{}: {words}.", nodes[0]),
                others => format!("{}: {words}. Likewise {}.", nodes[0], some_of(others, 3)),
            });
        lines.collect()
    }

    fn manifest_table(&self) -> Vec<String> {
        let rows = self.manifests.iter().map(|fix| {
            let paths = fix.mounts.iter().map(|it| printable(&it.host_path));
            let paths = some_of(paths.collect::<BTreeSet<_>>(), 3);
            format!("{}\t{}\t{}\t{paths}", fix.owner, fix.level, fix.nodes)
        });
        let heading = self
            .manifests
            .first()
            .map(|_| "MANIFEST\tSTATE\tNODES\tHOST PATHS".to_owned());
        heading.into_iter().chain(rows).collect()
    }

    fn steps(&self, flags: &str) -> Vec<Advice> {
        let step = |summary: &str, commands: Vec<String>| {
            let more = commands.len().saturating_sub(MAX_COMMANDS);
            let more = (more > 0).then(|| format!(", here and for {more} more"));
            (!commands.is_empty()).then(|| Advice {
                topic: Topic::Now,
                summary: format!("{summary}{}", more.unwrap_or_default()),
                commands: commands.into_iter().take(MAX_COMMANDS).collect(),
            })
        };
        let why = self
            .nodes
            .iter()
            .filter(|row| row.state >= NodeState::Broken)
            .filter_map(|row| {
                let first = row.findings.first()?;
                let on_node = || format!("--node {} {}", row.name, first.name.shell_word());
                Some(format!(
                    "kubectl busymount why {}{flags}",
                    first.target.clone().unwrap_or_else(on_node)
                ))
            });
        let at_risk = self.nodes.iter().filter(|row| row.at_risk > 0);
        let at_risk = at_risk.map(|row| {
            format!(
                "kubectl busymount release --node {} --at-risk{flags}",
                row.name
            )
        });
        let steps = [
            step("see who holds it, and the cure", why.collect()),
            step(
                "before a drain, read the plan for removing the copies, then add --apply",
                at_risk.collect(),
            ),
        ];
        steps.into_iter().flatten().collect()
    }
}

/// By their claims, where they have any.
fn volumes(row: &Row, limit: usize) -> String {
    let mut seen = BTreeSet::new();
    let names = row
        .findings
        .iter()
        .map(|it| it.claim.as_deref().unwrap_or(&it.name));
    let names: Vec<_> = names.filter(|&name| seen.insert(name)).collect();
    let limit = limit.min(names.len());
    some_of(
        names
            .into_iter()
            .chain(std::iter::repeat_n("", row.omitted)),
        limit,
    )
}
