//! Releases, for a terminal. Those of one command are all for one goal.

use super::counted;
use super::report::present;
use crate::plan::{Action, DiskCheck, DiskResult, Outcome, Refusal, Release, Step, StepResult};
use crate::report::Subject;
use crate::{Basis, State};

/// `kubectl busymount` knows by this that a release waits for an answer.
pub const QUESTION_END: &str = "[y/N] ";
const MAX_REFUSALS: usize = 20;

fn owner(step: &Step) -> String {
    match (&step.workload, &step.command) {
        (Some(workload), _) => workload.to_string(),
        (None, Some(command)) => command.to_string(),
        (None, None) => "no process".to_owned(),
    }
}

fn place(step: &Step) -> String {
    let Step {
        path, namespace, ..
    } = step;
    format!("{path} in mount namespace {namespace} ({})", owner(step))
}

pub fn action(step: &Step, result: StepResult) -> String {
    let verb = match result {
        StepResult::Unmounted => "unmounted",
        StepResult::AlreadyGone => "already gone:",
        StepResult::WrongHit => "unmounted ANOTHER mount, made at the last moment on",
        StepResult::TimedOut => "gave up waiting for the unmount of",
        _ => "did not unmount",
    };
    format!("{verb} {}", place(step))
}

pub fn missing_privileges(missing: &str) -> String {
    format!(
        "this process cannot apply a release, as it lacks {missing}. Run busymount as root on the node \
         itself, or upgrade the chart with --set release.enabled=true,release.privileged=true"
    )
}

fn copies(count: usize) -> String {
    counted(count, "copy", "copies")
}

/// `steps` say whose namespace it is about.
fn refusal(refusal: &Refusal, steps: &[Action]) -> String {
    let place = refusal
        .path
        .as_ref()
        .zip(refusal.namespace)
        .map(|(path, inode)| {
            let step = steps.iter().find(|it| it.step.namespace == inode);
            let owner = step.map(|it| format!(" ({})", owner(&it.step)));
            format!(
                "{path} in mount namespace {inode}{}\n{:10}",
                owner.unwrap_or_default(),
                ""
            )
        });
    let commands = refusal.commands.iter();
    let commands = commands.map(|command| format!("\n{0:10}or run:\n{0:12}{command}", ""));
    format!(
        "\nRefused   {}{}\nInstead   {}{}",
        place.unwrap_or_default(),
        refusal.summary,
        refusal.instead,
        commands.collect::<String>()
    )
}

fn refusals(refusals: &[Refusal], steps: &[Action]) -> impl Iterator<Item = String> {
    let more = refusals.len().saturating_sub(MAX_REFUSALS);
    let more = (more > 0).then(|| format!("\nand {more} more (--json lists them)"));
    let shown = refusals.iter().take(MAX_REFUSALS);
    shown.map(|it| refusal(it, steps)).chain(more)
}

/// What the disk has shown, in a line.
fn finding(check: &DiskCheck) -> String {
    let (device, fs_type) = (&check.device, &check.fs_type);
    let found = match check.result {
        DiskResult::Unchanged => "shows no sign that another node has mounted it",
        DiskResult::NotRead => {
            "will be read first by --apply, which refuses if another node has mounted it"
        }
        DiskResult::Unknown | DiskResult::TimedOut => {
            "may have been mounted by another node. busymount cannot tell"
        }
        DiskResult::WrittenElsewhere => "has been mounted by another node",
    };
    let detail = check.detail.as_ref().map(|detail| format!(": {detail}"));
    format!("{device} ({fs_type}) {found}{}", detail.unwrap_or_default())
}

/// What `busymount check-disk` prints.
pub fn disk_checks(name: &str, checks: &[DiskCheck], refused: &[Refusal]) -> String {
    if checks.is_empty() {
        return format!("{name} has no filesystem on this node that would write to it\n");
    }
    let lines = checks.iter().map(finding).chain(refusals(refused, &[]));
    lines.map(|line| line + "\n").collect()
}

/// The steps for one device.
fn steps(release: &Release) -> String {
    let (name, count) = (release.name(), copies(release.steps.len()));
    let mut lines = vec![if release.at_risk {
        format!("To keep {name} from sticking, unmount {count}:")
    } else {
        format!("To release {name}, unmount {count}:")
    }];
    lines.extend(release.steps.iter().map(|action| {
        let is_inferred = action.step.basis == Basis::Inferred;
        let note = if is_inferred { ", inferred" } else { "" };
        format!("  {}{note}", place(&action.step))
    }));
    for check in &release.disk_checks {
        lines.push(format!("{}.", finding(check)));
        if check.shutdown {
            lines.push("It is shut down first, so that it writes nothing. What this node has not written yet is lost.".to_owned());
        }
    }
    if release.other_holders {
        lines.push(format!(
            "Something else holds {name} too, and will remain: see `busymount why {}`.",
            name.shell_word()
        ));
    }
    lines.join("\n") + "\n"
}

/// What holds for any of the planned releases, said once.
fn warnings(planned: &[&Release]) -> impl Iterator<Item = String> {
    let is_unchecked = |check: &DiskCheck| check.result != DiskResult::Unchanged && !check.shutdown;
    let ends_tmpfs = |release: &&Release| {
        !release.at_risk
            && matches!(&release.subject, Subject::Filesystem(it) if it.fs_type == "tmpfs")
    };
    let warnings = [
        (
            planned.iter().any(|release| release.is_doubtful),
            "It is only inferred that each is a copy: no agent saw it being made. If the workload \
             mounted the disk for itself, it loses it, and its next writes land on the directory below.\n",
        ),
        (
            (planned.iter()).any(|release| release.disk_checks.iter().any(is_unchecked)),
            "The last unmount writes to the device. The volume must not have been force-attached to \
             another node: if another node has mounted it since, that write can destroy its data.\n",
        ),
        (
            planned.iter().any(ends_tmpfs),
            "A tmpfs has its files in memory alone. They are lost with its last mount.\n",
        ),
        (
            planned.iter().any(|release| release.at_risk),
            "The node keeps its own mount, so nothing is written to the device. Each workload keeps \
             running, and loses its view of the volume at these paths: what it writes there lands on \
             the directory below.\n",
        ),
    ];
    let apply = warnings.into_iter().filter(|&(applies, _)| applies);
    apply.map(|(_, words)| words.to_owned())
}

/// What would be done. `command` would do it, unless it is about to be done.
pub fn plan(releases: &[Release], command: Option<&str>) -> String {
    let planned: Vec<_> = releases.iter().filter(|it| it.is_planned()).collect();
    let missing = planned.iter().find_map(|it| it.missing_privileges.as_ref());
    let mut parts =
        Vec::from_iter(missing.map(|it| format!("Note: {}.\n", missing_privileges(it))));
    parts.extend(releases.iter().map(|release| match release.outcome {
        Outcome::Planned => steps(release),
        _ => result(release),
    }));
    parts.extend(warnings(&planned));
    parts.extend(summary(releases));
    let command = command.filter(|_| !planned.is_empty());
    parts.extend(command.map(|command| format!("Nothing has been changed. To do it: {command}\n")));
    parts.join("\n")
}

/// What has been done.
pub fn results(releases: &[Release]) -> String {
    let parts: Vec<_> = releases
        .iter()
        .map(result)
        .chain(summary(releases))
        .collect();
    parts.join("\n")
}

/// One device needs none.
fn summary(releases: &[Release]) -> Option<String> {
    let outcomes = [
        (Outcome::Planned, "to be released"),
        (Outcome::Released, "released"),
        (Outcome::Free, "free already"),
        (Outcome::NotAtRisk, "not at risk"),
        (Outcome::Refused, "refused"),
        (Outcome::Failed, "failed"),
    ];
    let counts = outcomes.into_iter().filter_map(|(outcome, words)| {
        let of_outcome = releases.iter().filter(|release| release.outcome == outcome);
        let names: Vec<_> = of_outcome.map(Release::name).collect();
        let needs_attention = matches!(outcome, Outcome::Refused | Outcome::Failed);
        let which = needs_attention.then(|| format!(" ({})", super::some_of(&names, 10)));
        (!names.is_empty()).then(|| format!("{} {words}{}", names.len(), which.unwrap_or_default()))
    });
    match releases.len() {
        0 => Some("No device has a copy to remove\n".to_owned()),
        1 => None,
        all => Some(format!(
            "{all} devices: {}\n",
            counts.collect::<Vec<_>>().join(", ")
        )),
    }
}

fn result(release: &Release) -> String {
    let name = release.name();
    let done = release.steps.iter().filter(|action| action.is_done());
    let (done, all) = (done.count(), copies(release.steps.len()));
    let state = release.report.as_ref().map(|report| report.state);
    let (now, is_settled) = match (release.free, release.at_risk, state) {
        (true, ..) => ("is free", true),
        (false, true, Some(State::InUse)) => ("is no longer at risk", true),
        (false, true, Some(State::AtRisk)) => ("is still at risk", false),
        _ => ("is still held", false),
    };
    let mut lines = vec![match release.outcome {
        Outcome::Free | Outcome::Planned => format!("{name} {now}, and nothing was changed"),
        Outcome::NotAtRisk => {
            format!(
                "{name} has no copy that will outlive the node's unmount, and nothing was changed"
            )
        }
        Outcome::Refused => format!("{name} cannot be released safely, so nothing was changed"),
        Outcome::Released if release.removed() == 0 => {
            format!("Found {all} gone already: {name} {now}")
        }
        Outcome::Released => format!("Removed {all}: {name} {now}"),
        Outcome::Failed => format!("Stopped with {done} of {all} removed: {name} {now}"),
    }];
    lines.extend(release.error.clone());
    lines.extend(refusals(&release.refusals, &release.steps));
    let left = release.report.as_ref();
    let left = left.filter(|_| !is_settled && release.outcome != Outcome::Refused);
    lines.extend(left.map(|left| format!("\n{}", present(left).trim_end())));
    lines.join("\n") + "\n"
}
