//! The page at `/`: what is stuck, who holds it, and whether the agent can see.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use strum::VariantArray as _;
use tracer_model::diagnosis::HolderSummary;
use tracer_model::text::{counted, roughly};

use crate::agent::status::{HolderLabels, Status, Stuck};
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

fn stuck_row(stuck: &Stuck) -> Markup {
    let state = stuck.state();
    let more = stuck.holders.len().saturating_sub(MAX_HOLDERS);
    html! {
        td { b { (stuck.info.name) } " " small { (stuck.info.sysfs_name) } }
        td {
            span class=(state) { (state) } " for "
            @if stuck.at_least { "at least " }
            (ago(stuck.since))
            br;
            small { (counted(stuck.failures as usize, "failed removal", "failed removals")) }
        }
        td { @if let Some(volume) = &stuck.volume { (volume) } }
        td {
            @for (index, summary) in stuck.holders.iter().take(MAX_HOLDERS).enumerate() {
                @if index > 0 { br; }
                (holder(summary))
            }
            @if more > 0 { br; "and " (more) " more" }
        }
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
        .find_map(|hook| hook.problem.as_deref());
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
    let at_risk = status.devices.at_risk.iter().map(at_risk_row);
    let probes = Probe::VARIANTS
        .iter()
        .copied()
        .map(|probe| probe_row(status, probe));
    html! {
        p {
            "Last census " (ago(census.time)) " ago. "
            "For a device's full report and what to do, run "
            code { "busymount why DEVICE" } " on this node."
        }
        @if status.state_problem.is_some() {
            p { span.off { "The state is not being saved, so a restart will lose history. The log says why." } }
        }
        (table("Stuck devices", &["Device", "State", "Volume", "Held by"], stuck))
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
