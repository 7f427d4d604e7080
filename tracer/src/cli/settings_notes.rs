//! Says what the settings leave out of an answer, and which of them had no effect on it.

use std::path::Path;

use tracer_model::text::some_of;
use tracer_model::{Printable, printable};

use super::flags::NodeFlags;
use super::note;
use crate::agent::protocol::{self, Answer, Request};
use crate::collect::{Collector, NodeSettings, SettingsInForce};

/// For a command that the agent has answered, which goes by its own settings.
/// `is_search` if the answer is of all devices, less those that are excluded.
pub fn of_agent(socket: &Path, own: NodeSettings, is_search: bool) {
    if !is_search && own.volume_directories.is_empty() && own.node_namespace.is_none() {
        return;
    }
    let Ok(Answer::Settings(agents)) = protocol::ask(socket, &Request::Settings) else {
        return;
    };
    let SettingsInForce {
        exclusion,
        volume_directories,
        node_namespaces,
    } = &agents;
    let pattern = own.exclude.map(|it| printable(it.as_str()));
    let is_other =
        |it: &Printable| is_search && exclusion.as_ref().is_none_or(|own| own.pattern != *it);
    let mut directories = own.volume_directories;
    directories.retain(|it| !volume_directories.contains(it));
    let namespace = own
        .node_namespace
        .filter(|it| !node_namespaces.contains(it));
    let ignored = [
        pattern
            .filter(is_other)
            .map(|it| format!("--device.exclude {}", it.shell_word())),
        (!directories.is_empty()).then(|| format!("--at-risk.paths {}", some_of(directories, 5))),
        namespace.map(|it| format!("--node.mount-namespace {it}")),
    ];
    for setting in ignored.into_iter().flatten() {
        note(format_args!(
            "{setting} was ignored: the agent answered, and has other settings. \
             Give it to `busymount run`, or add --socket /dev/null to do without the agent"
        ));
    }
    if let Some(exclusion) = exclusion
        .as_ref()
        .filter(|it| is_search && !it.devices.is_empty())
    {
        note(format_args!("the agent's {exclusion}"));
    }
}

/// For a command that looks for devices by itself.
pub fn of_own_search(collector: &Collector) {
    collector.exclusion().into_iter().for_each(note);
}

/// For a command that answers from a snapshot.
pub fn of_snapshot(node: &NodeFlags) {
    for flag in node.given() {
        note(format_args!(
            "{flag} was ignored: a snapshot has the settings with which it was taken"
        ));
    }
}
