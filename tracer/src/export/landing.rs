//! The page at `/`: what is stuck, who holds it, and whether the agent can see.

use jiff::Timestamp;

use super::status::{HolderLabels, Status, Stuck};
use crate::diagnosis::HolderSummary;
use crate::kernel::Probe;
use crate::text::{counted, roughly};

const MAX_ROWS: usize = 100;
const MAX_HOLDERS: usize = 5;

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

fn marked(class: &str, text: &str) -> String {
    format!(r#"<span class="{class}">{}</span>"#, escaped(text))
}

fn ago(time: Timestamp) -> String {
    roughly(Timestamp::now().duration_since(time).unsigned_abs())
}

/// The cells are HTML already.
fn table<const N: usize>(
    title: &str,
    head: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> String {
    let more = rows.len().saturating_sub(MAX_ROWS);
    let rows: Vec<_> = rows
        .take(MAX_ROWS)
        .map(|cells| format!("<tr><td>{}\n", cells.join("<td>")))
        .collect();
    let more = if more > 0 {
        format!("<p>and {more} more</p>")
    } else {
        String::new()
    };
    let body = if rows.is_empty() {
        format!("<p>{}</p>", marked("good", "None."))
    } else {
        format!(
            "<table><tr><th>{}\n{}</table>{more}",
            head.join("<th>"),
            rows.concat()
        )
    };
    format!("<h2>{title}</h2>\n{body}\n")
}

fn holder(culprit: &HolderSummary) -> String {
    let cause = culprit.cause.map_or("", |cause| cause.word());
    format!("{} <small>{cause}</small>", escaped(&culprit.to_string()))
}

fn stuck_row(stuck: &Stuck) -> [String; 4] {
    let state = if stuck.blocked { "blocked" } else { "leaked" };
    let mut holders: Vec<_> = stuck.holders.iter().take(MAX_HOLDERS).map(holder).collect();
    holders.extend(
        stuck
            .holders
            .len()
            .checked_sub(MAX_HOLDERS)
            .filter(|&more| more > 0)
            .map(|more| format!("and {more} more")),
    );
    [
        format!(
            "<b>{}</b> <small>{}</small>",
            escaped(&stuck.info.name),
            escaped(&stuck.info.sysfs_name)
        ),
        format!(
            "{} for {}<br><small>{}</small>",
            marked(state, state),
            ago(stuck.since),
            counted(stuck.failures as usize, "failed removal")
        ),
        stuck
            .volume
            .as_ref()
            .map(|volume| escaped(&volume.to_string()))
            .unwrap_or_default(),
        holders.join("<br>"),
    ]
}

fn probe_row(status: &Status, probe: Probe) -> [String; 3] {
    let problem = status
        .probes
        .iter()
        .filter(|hook| hook.probe == probe)
        .find_map(|hook| hook.problem.as_deref());
    let state = problem.map_or_else(
        || marked("good", "attached"),
        |problem| marked("off", problem),
    );
    [probe.name().to_owned(), state, probe.purpose().to_owned()]
}

pub(super) fn render(status: &Status, metrics_path: &str) -> String {
    let body = if let Some(census) = status.census.filter(|_| status.up) {
        let devices = &status.devices;
        let at_risk = |(labels, count): &(HolderLabels, usize)| {
            [
                escaped(&labels.workload),
                escaped(&labels.pod),
                count.to_string(),
            ]
        };
        [
            format!("<p>Last census {} ago. For a device's full report and what to do, run <code>busymount why DEVICE</code> on this node.</p>", ago(census.time)),
            table("Stuck devices", ["Device", "State", "Volume", "Held by"], devices.stuck.iter().map(stuck_row)),
            table("Workloads that can block a drain", ["Workload", "Pod", "Volumes at risk"], devices.at_risk.iter().map(at_risk)),
            table("Probes", ["Probe", "State", "Sees"], Probe::ALL.into_iter().map(|probe| probe_row(status, probe))),
        ]
        .concat()
    } else {
        let problem = status.problem.as_deref().unwrap_or("still starting");
        format!(
            "<p>{}</p>",
            marked("down", &format!("Not tracing: {problem}"))
        )
    };
    format!(
        r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>busymount</title><style>{}</style>
<h1>busymount <small>{}</small></h1>
<nav><a href=".{}">Metrics</a><a href="healthz">Health</a><a href="readyz">Readiness</a></nav>
{body}</html>
"#,
        include_str!("landing.css"),
        crate::VERSION,
        escaped(metrics_path),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holders_name_is_text() {
        let culprit = HolderSummary {
            command: Some("<script>\"".into()),
            pid: Some(crate::kernel::Pid(7)),
            ..HolderSummary::default()
        };
        assert!(holder(&culprit).starts_with("&lt;script&gt;&quot; (pid 7)"));
    }
}
