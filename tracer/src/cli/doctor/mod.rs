//! `busymount doctor`

mod exercise;
mod names;
mod probes;

use anyhow::Result;
use tracer_model::text::{self, counted, some_of};

use super::flags::{NodeFlags, Socket};
use super::print;
use crate::agent::protocol::{self, Answer, NoAgent, Request};
use crate::collect::Collector;
use crate::kernel::layout::groups::Unreadable;
use crate::kernel::privileges;
use crate::release;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    node: NodeFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Ok,
    /// Worth knowing, and no fault.
    Note,
    Degraded,
    Unusable,
}

#[derive(Default)]
struct Checklist(Vec<(Grade, String)>);

impl Checklist {
    fn add(&mut self, grade: Grade, subject: &str, finding: impl std::fmt::Display) {
        let word = match grade {
            Grade::Ok => "ok",
            Grade::Note => "note",
            Grade::Degraded => "DEGRADED",
            Grade::Unusable => "UNUSABLE",
        };
        self.0
            .push((grade, format!("{word:<9}{subject:<21}{finding}\n")));
    }
}

pub fn main(Arguments { socket, node }: &Arguments) -> Result<u8> {
    let mut list = Checklist::default();
    let system = rustix::system::uname();
    let kernel = format!(
        "Linux {} on {}",
        system.release().to_string_lossy(),
        system.machine().to_string_lossy()
    );
    list.add(
        Grade::Ok,
        "version",
        format_args!("busymount {}, {kernel}", crate::VERSION),
    );
    match Collector::open(node.settings()?) {
        Err(error) => list.add(
            Grade::Unusable,
            "kernel access",
            format_args!("{error}. No command works without it"),
        ),
        Ok(mut collector) => {
            list.add(
                Grade::Ok,
                "kernel access",
                "privileges, BTF and the memory reader",
            );
            let agent = protocol::ask(&socket.socket, &Request::Node);
            if let Ok(Answer::Node { namespaces, .. }) = &agent {
                collector.add_to_node(namespaces);
            }
            layout(&mut list, &collector);
            summary(&mut list, &mut collector);
            if let Some(exclusion) = collector.exclusion() {
                list.add(Grade::Note, "settings", exclusion);
            }
            names::check(&mut list, &collector);
            probes::check(&mut list, &collector);
            if let Ok(Answer::Node { state_problem, .. }) = &agent {
                match state_problem {
                    None => list.add(Grade::Ok, "state", "the agent's history outlives a restart"),
                    Some(problem) => list.add(
                        Grade::Note,
                        "state",
                        format_args!("the agent {problem}. A restart will lose history"),
                    ),
                }
            }
            match agent {
                Ok(_) => list.add(
                    Grade::Ok,
                    "agent",
                    format_args!("answers at {}", socket.socket.display()),
                ),
                Err(NoAgent::Absent) => list.add(
                    Grade::Note,
                    "agent",
                    "not running, so there is no history and no metrics. Start `busymount run`",
                ),
                Err(problem) => list.add(
                    Grade::Degraded,
                    "agent",
                    format_args!("{problem}, so reports have no history. Restart it"),
                ),
            }
        }
    }
    match privileges::missing(release::CAPABILITIES) {
        None => list.add(Grade::Ok, "release", "may enter namespaces"),
        Some(missing) => list.add(
            Grade::Note,
            "release",
            text::release::missing_privileges(&missing),
        ),
    }
    let (code, verdict) = match list.0.iter().map(|&(grade, _)| grade).max() {
        Some(Grade::Unusable) => (2, "busymount cannot work here"),
        Some(Grade::Degraded) => (1, "busymount works here, and misses what is marked"),
        Some(Grade::Note) => (
            0,
            "busymount has all that it needs; each note says what it does without",
        ),
        _ => (0, "busymount has all that it needs"),
    };
    let lines: String = list.0.into_iter().map(|(_, line)| line).collect();
    print(format!("{lines}\n{verdict}\n")).map(|()| code)
}

fn layout(list: &mut Checklist, collector: &Collector) {
    let unreadable = collector.kernel.layout.groups.unreadable();
    if unreadable.is_empty() {
        list.add(Grade::Ok, "layout", "BTF has every structure that is read");
    }
    for Unreadable {
        group,
        member,
        lost,
    } in unreadable
    {
        list.add(
            Grade::Note,
            "layout",
            format_args!(
                "{group}: BTF has no {member} in a form that is known. Unseen: {lost}. \
                 Where that matters, a report is incomplete and `release` refuses"
            ),
        );
    }
}

fn summary(list: &mut Checklist, collector: &mut Collector) {
    let summary = collector.node_summary();
    if summary.gaps.is_empty() {
        let (devices, mounts) = (
            counted(summary.devices.len(), "block device", "block devices"),
            counted(summary.largest.1 as usize, "mount", "mounts"),
        );
        list.add(
            Grade::Ok,
            "census",
            format_args!("{devices}; the largest namespace has {mounts}"),
        );
    } else {
        list.add(
            Grade::Degraded,
            "census",
            format_args!(
                "{}, so reports may be incomplete. Try again",
                some_of(&summary.gaps, 3)
            ),
        );
    }
    let namespaces = summary
        .node
        .namespaces
        .iter()
        .map(|namespace| format!("mount namespace {} ({})", namespace.inode, namespace.reason));
    list.add(Grade::Ok, "the node", some_of(namespaces, 16));
}
