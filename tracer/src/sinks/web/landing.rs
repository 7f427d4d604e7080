//! The page at `/`: what is stuck, who holds it, and whether the agent can see.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use strum::VariantArray as _;
use tracer_model::State;
use tracer_model::diagnosis::HolderSummary;
use tracer_model::text::{counted, roughly};

use crate::agent::status::{Fault, HolderLabels, Status, Stuck, StuckFilesystem};
use crate::kernel::Probe;

const MAX_ROWS: usize = 100;
const MAX_HOLDERS: usize = 5;

fn ago(time: Timestamp) -> String {
    roughly(Timestamp::now().duration_since(time).unsigned_abs())
}

fn table(title: &str, head: &[&str], rows: impl ExactSizeIterator<Item = Markup>) -> Markup {
    let count = rows.len();
    html! {
        h2 { (title) }
        @if count == 0 {
            p { span.good { "None." } }
        } @else {
            table {
                tr { @for column in head { th { (column) } } }
                @for cells in rows.take(MAX_ROWS) { tr { (cells) } }
            }
            @if count > MAX_ROWS { p { "and " (count - MAX_ROWS) " more" } }
        }
    }
}

fn holder(summary: &HolderSummary) -> Markup {
    html! { (summary) " " small { @if let Some(cause) = summary.cause { (cause) } } }
}

fn holders(all: &[HolderSummary]) -> Markup {
    let more = all.len().saturating_sub(MAX_HOLDERS);
    html! {
        @for (index, summary) in all.iter().take(MAX_HOLDERS).enumerate() { @if index > 0 { br; } (holder(summary)) }
        @if more > 0 { br; "and " (more) " more" }
    }
}

fn state(state: State, since: Timestamp, at_least: bool) -> Markup {
    html! { span class=(state) { (state) } " for " @if at_least { "at least " } (ago(since)) }
}

fn stuck_row(stuck: &Stuck) -> Markup {
    html! {
        td { b { (stuck.info.name) } " " small { (stuck.info.sysfs_name) } }
        td {
            (state(stuck.state(), stuck.since, stuck.at_least))
            br; small { (counted(stuck.failures as usize, "failed removal", "failed removals")) }
        }
        td { @if let Some(volume) = &stuck.volume { (volume) } }
        td { (holders(&stuck.holders)) }
    }
}

fn filesystem_row(stuck: &StuckFilesystem) -> Markup {
    html! {
        td { b { (stuck.name.filesystem) } " " small { (stuck.name.fs_type) } }
        td {
            (state(stuck.state, stuck.since, stuck.at_least))
            @for waiting in stuck.waiting.iter().take(MAX_HOLDERS) { br; small { (waiting) " is waiting" } }
        }
        td { @if let Some(volume) = &stuck.volume { (volume) } }
        td { (holders(&stuck.holders)) }
    }
}

fn fault_row(Fault { labels, volume, .. }: &Fault) -> Markup {
    html! {
        td { b { (labels.device) " " (labels.filesystem) } " " small { (labels.fs_type) } }
        td { span.blocked { (labels.kind) } }
        td { @if let Some(volume) = volume { (volume) } }
    }
}

fn at_risk_row((labels, count): &(HolderLabels, usize)) -> Markup {
    html! { td { (labels.workload) } td { (labels.pod) } td { (count) } }
}

fn probe_row(status: &Status, probe: Probe) -> Markup {
    let problem = status
        .probes
        .iter()
        .filter(|hook| hook.probe == probe)
        .find_map(|hook| hook.problem());
    html! {
        td { (probe.into_str()) }
        td {
            @if let Some(problem) = problem {
                span.off { (problem) }
            } @else {
                span.good { "attached" }
            }
        }
        td { (probe.purpose()) }
    }
}

fn findings(status: &Status) -> Markup {
    let Some(census) = status.census.filter(|_| status.up) else {
        let problem = status.problem.as_deref().unwrap_or("still starting");
        return html! { p { span.down { "Not tracing: " (problem) } } };
    };
    let stuck = status.devices.stuck.iter().map(stuck_row);
    let filesystems = status.filesystems.stuck.iter().map(filesystem_row);
    let mut workloads = BTreeMap::<_, usize>::new();
    for (labels, count) in status
        .devices
        .at_risk
        .iter()
        .chain(&status.filesystems.at_risk)
    {
        *workloads.entry(labels.clone()).or_default() += count;
    }
    let mut workloads: Vec<_> = workloads.into_iter().collect();
    workloads.sort_by_key(|it| std::cmp::Reverse(it.1));
    let at_risk = workloads.iter().map(at_risk_row);
    let probes = Probe::VARIANTS
        .iter()
        .copied()
        .map(|probe| probe_row(status, probe));
    html! {
        p {
            "Last census " (ago(census.time)) " ago. "
            "For a full report and what to do, run " code { "busymount why NAME" } " on this node."
        }
        @if status.state_problem.is_some() {
            p { span.off { "The state is not being saved, so a restart will lose history. The log says why." } }
        }
        (table("Stuck devices", &["Device", "State", "Volume", "Held by"], stuck))
        (table("Stuck filesystems", &["Filesystem", "State", "Volume", "Held by"], filesystems))
        (table("Faults", &["Of", "Fault", "Volume"], status.faults.iter().map(fault_row)))
        (table("Workloads that can block a drain", &["Workload", "Pod", "Volumes at risk"], at_risk))
        (table("Probes", &["Probe", "State", "Sees"], probes))
    }
}

pub(super) fn render(status: &Status, metrics_path: &str) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width";
            title { "busymount" }
            style { (PreEscaped(include_str!("landing.css"))) }
            h1 { "busymount " small { (crate::VERSION) } }
            nav {
                a href={ "." (metrics_path) } { "Metrics" }
                a href="healthz" { "Health" }
                a href="readyz" { "Readiness" }
            }
            (findings(status))
        }
    };
    page.into_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holders_name_is_text() {
        let summary = HolderSummary {
            command: Some("<script>\"".into()),
            pid: Some(tracer_model::Pid(7)),
            ..HolderSummary::default()
        };
        let shown = holder(&summary).into_string();
        assert!(shown.starts_with("&lt;script&gt;&quot; (pid 7)"));
    }

    #[test]
    fn a_long_table_counts_the_rows_that_it_leaves_out() {
        let rows = |count| (0..count).map(|_| html! { td {} });
        let long = table("T", &["A"], rows(MAX_ROWS + 2)).into_string();
        assert_eq!(long.matches("<td>").count(), MAX_ROWS);
        assert!(long.ends_with("</table><p>and 2 more</p>"));
        assert!(table("T", &["A"], rows(0)).into_string().contains("None."));
    }
}
