//! Advice on a mount, a directory or a file.

use super::steps::Steps;
use super::{NO_IO, after_cures, before_a_drain, for_each_holder, reasons};
use crate::diagnosis::faults::Faults;
use crate::report::{Advice, FaultKind, Holder, Kind, Mount, Report, Subject, Topic};
use crate::text::{counted, some_of};
use crate::{Cause, Printable, State};

fn sickness(faults: &Faults) -> Vec<Advice> {
    Vec::from_iter((faults.is_sick && !faults.is_cut_off).then(|| Advice::new(Topic::Why, NO_IO)))
}

/// The mount that was asked about.
pub struct Unmount {
    /// Its `obstacle` covers its path, or is a dead mount that the path leads through.
    pub mount: Mount,
    /// What `why` and `release` take for its device or filesystem.
    pub name: Printable,
    /// Another of the node's mounts that goes when it does.
    pub taken_along: Option<Printable>,
    pub is_frozen: bool,
}

pub fn on_mount(report: &Report, unmount: &Unmount, faults: &Faults) -> Vec<Advice> {
    let (mut advice, mut steps) = (sickness(faults), Steps::default());
    let path = report.name().shell_word();
    if let Some(other) = &unmount.mount.obstacle {
        let why = format!("its path cannot be looked up because of the mount at {other}");
        let ask = format!(
            "deal with that first, as busymount why {} shows, then ask again",
            other.shell_word()
        );
        return vec![Advice::new(Topic::Why, why), Advice::now(ask, [])];
    }
    if let Some(other) = unmount.taken_along.as_ref().filter(|_| !report.is_clear()) {
        let summary = format!(
            "know that its unmount takes {other} along. To prevent that, make the mount that it is on a slave (mount --make-slave)"
        );
        advice.push(Advice::new(Topic::First, summary));
    }
    if unmount.is_frozen && !faults.is_sick {
        steps.add(
            "thaw the filesystem, unless a snapshot is being taken: its writers wait, and a freeze outlives an unmount",
            [format!("fsfreeze --unfreeze {path}")],
        );
    }
    if faults
        .found
        .iter()
        .any(|it| it.kind == FaultKind::MountStorm && it.path.as_ref() == Some(report.name()))
    {
        // The cure unmounts it.
        steps.holders(&report.holders, None);
        advice.extend([steps.finish(), faults.cures.clone()].concat());
    } else {
        if !report.is_clear() || !faults.found.is_empty() {
            steps.clear_and_unmount(&report.holders, &unmount.mount);
        }
        advice.extend(after_cures(faults, || steps.finish()));
    }
    advice.extend(afterwards(report, &unmount.name));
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
        let summary = format!("for the other mounts, ask: {}", some_of(commands, 5));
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
    advice.extend(super::fixes::of(report));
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
