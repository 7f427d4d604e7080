//! A release, for a terminal.

use super::counted;
use super::report::present;
use crate::Basis;
use crate::plan::{Outcome, Refusal, Release, Step, StepResult};

const MAX_REFUSALS: usize = 20;

fn place(step: &Step) -> String {
    let owner = match (&step.workload, &step.command) {
        (Some(workload), _) => workload.to_string(),
        (None, Some(command)) => command.to_string(),
        (None, None) => "no process".to_owned(),
    };
    format!(
        "{} in mount namespace {} ({owner})",
        step.path, step.namespace
    )
}

pub fn action(step: &Step, result: StepResult) -> String {
    let verb = match result {
        StepResult::Unmounted => "unmounted",
        StepResult::AlreadyGone => "already gone:",
        StepResult::WrongHit => "unmounted ANOTHER mount, made at the last moment on",
        _ => "did not unmount",
    };
    format!("{verb} {}", place(step))
}

fn refusals(refusals: &[Refusal]) -> Vec<String> {
    let each = refusals.iter().take(MAX_REFUSALS).map(|refusal| {
        let place = refusal.path.as_ref().zip(refusal.namespace);
        let place = place
            .map(|(path, inode)| format!("{path} in mount namespace {inode}\n{:10}", ""))
            .unwrap_or_default();
        format!(
            "\nRefused   {place}{}\nInstead   {}",
            refusal.summary, refusal.instead
        )
    });
    let more = refusals
        .len()
        .checked_sub(MAX_REFUSALS)
        .filter(|&more| more > 0);
    each.chain(more.map(|more| format!("\nand {more} more (--json lists them)")))
        .collect()
}

/// What would be done. `applying` if it is about to be.
pub fn plan(release: &Release, applying: bool) -> String {
    if release.outcome != Outcome::Planned {
        return result(release);
    }
    let name = &release.device.name;
    let mut lines = vec![format!(
        "To release {name}, unmount {}:",
        counted(release.steps.len(), "copy", "copies")
    )];
    lines.extend(release.steps.iter().map(|action| {
        let is_inferred = action.step.basis == Basis::Inferred;
        format!(
            "  {}{}",
            place(&action.step),
            if is_inferred { ", inferred" } else { "" }
        )
    }));
    if release.plan.is_doubtful {
        lines.push(
            "\nIt is only inferred that each is a copy: no agent saw it being made. If the workload \
             mounted the disk\nfor itself, it loses it, and its next writes land on the directory below."
                .to_owned(),
        );
    }
    if release.writes {
        lines.push(
            "\nThe last unmount writes to the device. The volume must not have been force-attached to \
             another node:\nif another node has mounted it since, that write can destroy its data."
                .to_owned(),
        );
    }
    if release.plan.other_holders {
        lines.push(format!(
            "\nSomething else holds {name} too, and will remain: see `busymount why {}`.",
            name.shell_word()
        ));
    }
    if !applying {
        lines.push(format!(
            "\nNothing has been changed. To do it: busymount release {} --apply",
            name.shell_word()
        ));
    }
    lines.join("\n") + "\n"
}

pub fn result(release: &Release) -> String {
    let name = &release.device.name;
    let done = release.steps.iter().filter(|action| action.is_done());
    let (done, all) = (done.count(), release.steps.len());
    let now = if release.free {
        "is free"
    } else {
        "is still held"
    };
    let mut lines = vec![match release.outcome {
        Outcome::Free | Outcome::Planned => format!("{name} {now}, and nothing was changed"),
        Outcome::Refused => format!("{name} cannot be released safely, so nothing was changed"),
        Outcome::Released => format!("Removed {}: {name} {now}", counted(all, "copy", "copies")),
        Outcome::Failed => format!(
            "Stopped with {done} of {} removed: {name} {now}",
            counted(all, "copy", "copies")
        ),
    }];
    lines.extend(release.error.clone());
    lines.extend(refusals(&release.refusals));
    let left = release
        .report
        .as_ref()
        .filter(|_| !release.free && release.outcome != Outcome::Refused);
    lines.extend(left.map(|left| format!("\n{}", present(left).trim_end())));
    lines.join("\n") + "\n"
}
