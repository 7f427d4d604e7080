//! Advice on a mount, a directory or a file.

use super::steps::Steps;
use super::{NO_IO, after_cures, before_a_drain, for_each_holder, reasons};
use crate::diagnosis::faults::Faults;
use crate::report::{Advice, Holder, Kind, Mount, Report, Subject, Topic};
use crate::text::{counted, some_of};
use crate::{Cause, Printable, State};

fn sickness(faults: &Faults) -> Vec<Advice> {
    Vec::from_iter((faults.is_sick && !faults.is_cut_off).then(|| Advice::new(Topic::Why, NO_IO)))
}

/// `name` is what `why` and `release` take for the mount's device or filesystem.
pub fn on_mount(report: &Report, mount: &Mount, name: &Printable, faults: &Faults) -> Vec<Advice> {
    let mut advice = sickness(faults);
    advice.extend(after_cures(faults, || {
        let mut steps = Steps::default();
        if !report.is_clear() || !faults.found.is_empty() {
            steps.clear_and_unmount(&report.holders, mount);
        }
        steps.finish()
    }));
    advice.extend(afterwards(report, name));
    advice
}

fn afterwards(report: &Report, name: &Printable) -> Option<Advice> {
    let entries = || report.afterwards.iter().flat_map(|it| &it.held_by);
    let is_at_risk = |it: &&Holder| matches!(&it.kind, Kind::Mount(mount) if mount.at_risk);
    let others = entries()
        .filter(|it| it.cause != Some(Cause::NodeMount))
        .count();
    let summary = match entries().filter(is_at_risk).count() {
        0 if others == 0 => return None,
        0 => format!(
            "to see what then keeps the filesystem: busymount why {}",
            name.shell_word()
        ),
        count => format!(
            "{} a copy that will outlive the node's unmount; {}",
            counted(count, "namespace has", "namespaces have"),
            before_a_drain(name)
        ),
    };
    Some(Advice::new(Topic::Later, summary))
}

/// `releases` and `others` name what only copies are left of: those that `release` frees, and the rest.
pub fn on_directory(
    report: &Report,
    releases: &[Printable],
    others: &[Printable],
    faults: &Faults,
) -> Vec<Advice> {
    let mut advice = sickness(faults);
    advice.extend(for_each_holder(report, Topic::Why, reasons::why));
    let is_below = |holder: &&Holder| holder.cause == Some(Cause::MountBelow);
    let below: Vec<_> = report.holders.iter().filter(is_below).cloned().collect();
    if !below.is_empty() {
        let summary = "never run rm -r on this directory while anything is mounted below it: that would erase the volume's data";
        advice.push(Advice::new(Topic::First, summary));
    }
    advice.extend(after_cures(faults, || {
        let mut steps = Steps::default();
        steps.holders(&below, None);
        steps.release(releases);
        steps.finish()
    }));
    if !others.is_empty() {
        let commands = others
            .iter()
            .map(|name| format!("busymount why {}", name.shell_word()));
        let summary = format!(
            "for the mounts that the node has not, ask: {}",
            some_of(commands, 5)
        );
        advice.push(Advice::now(summary, []));
    }
    if let (State::Free, Subject::Directory { on, .. }) = (report.state, &report.subject)
        && *on != "/"
    {
        let summary = format!(
            "it is on the mount at {on}. For that one's users: busymount why {}",
            on.shell_word()
        );
        advice.push(Advice::new(Topic::Why, summary));
    }
    advice.extend(for_each_holder(report, Topic::ForGood, reasons::for_good));
    advice
}

pub fn on_file(report: &Report, faults: &Faults) -> Vec<Advice> {
    let steps = after_cures(faults, || {
        let mut steps = Steps::default();
        steps.holders(&report.holders, None);
        steps.finish()
    });
    [sickness(faults), steps].concat()
}
