//! `busymount doctor`

use anyhow::Result;

use super::flags::{Census, Socket};
use super::print;
use crate::agent::protocol::{self, NoAgent, Request};
use crate::diagnosis::plan::Witness;
use crate::export::text::some_of;
use crate::inspector::{Inspector, NODE_ROOT, reach_node_root};
use crate::kernel::{self, Probe, Probes, privileges};
use crate::release;
use crate::text::counted;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    census: Census,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Ok,
    /// Worth knowing, and no fault.
    Note,
    Degraded,
    Unusable,
}

#[derive(Default)]
struct Chart(Vec<(Grade, String)>);

impl Chart {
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

pub fn main(Arguments { socket, census }: Arguments) -> Result<u8> {
    let mut chart = Chart::default();
    let system = rustix::system::uname();
    let kernel = format!(
        "Linux {} on {}",
        system.release().to_string_lossy(),
        system.machine().to_string_lossy()
    );
    chart.add(
        Grade::Ok,
        "version",
        format_args!("busymount {}, {kernel}", crate::VERSION),
    );
    match Inspector::open(census.settings()?) {
        Err(error) => chart.add(
            Grade::Unusable,
            "kernel access",
            format_args!("{error}. No command works without it"),
        ),
        Ok(mut inspector) => {
            chart.add(
                Grade::Ok,
                "kernel access",
                "privileges, BTF and the memory reader",
            );
            let agent = protocol::ask(&socket.socket, &Request::Witness { device: None });
            let witness = agent
                .as_ref()
                .ok()
                .and_then(|answer| serde_json::from_str::<Witness>(&answer.text).ok());
            inspector.add_to_node(&witness.unwrap_or_default().node);
            summary(&mut chart, &mut inspector);
            names(&mut chart, &inspector);
            probes(&mut chart, &inspector);
            match agent {
                Ok(_) => chart.add(
                    Grade::Ok,
                    "agent",
                    format_args!("answers at {}", socket.socket.display()),
                ),
                Err(NoAgent::Absent) => chart.add(
                    Grade::Note,
                    "agent",
                    "not running, so there is no history and no metrics. Start `busymount run`",
                ),
                Err(problem) => chart.add(
                    Grade::Degraded,
                    "agent",
                    format_args!("{problem}, so reports have no history. Restart it"),
                ),
            }
        }
    }
    match privileges::missing(release::CAPABILITIES) {
        None => chart.add(Grade::Ok, "release", "may enter namespaces"),
        Some(missing) => chart.add(
            Grade::Note,
            "release",
            format_args!(
                "--apply needs {missing}: run as root, or set the chart's release.enabled"
            ),
        ),
    }
    let (code, verdict) = match chart.0.iter().map(|&(grade, _)| grade).max() {
        Some(Grade::Unusable) => (2, "busymount cannot work here"),
        Some(Grade::Degraded) => (
            1,
            "busymount does its main job here, and misses what is marked",
        ),
        _ => (0, "busymount has all that it needs"),
    };
    let lines: String = chart.0.into_iter().map(|(_, line)| line).collect();
    print(format!("{lines}\n{verdict}\n")).map(|()| code)
}

fn summary(chart: &mut Chart, inspector: &mut Inspector) {
    let summary = inspector.summary();
    if summary.gaps.is_empty() {
        let (devices, mounts) = (
            counted(summary.devices.len(), "block device"),
            counted(summary.largest.1 as usize, "mount"),
        );
        chart.add(
            Grade::Ok,
            "census",
            format_args!("{devices}; the largest namespace has {mounts}"),
        );
    } else {
        chart.add(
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
        .iter()
        .map(|namespace| format!("mount namespace {} ({})", namespace.inode, namespace.reason));
    chart.add(Grade::Ok, "the node", some_of(namespaces, 16));
}

fn names(chart: &mut Chart, inspector: &Inspector) {
    let cost = "so workloads and volumes have ids and no names";
    if !inspector.kernel.shares_pids_with_node() {
        chart.add(
            Grade::Degraded,
            "names",
            format_args!(
                "this is not the node's pid namespace, {cost}. Set hostPID: true, or --pid=host"
            ),
        );
    } else if let Err(error) = reach_node_root() {
        let remedy = "Add CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, allow openat2, and set AppArmor to Unconfined";
        chart.add(
            Grade::Degraded,
            "names",
            format_args!("cannot follow {NODE_ROOT} ({error}), {cost}. {remedy}"),
        );
    } else {
        chart.add(Grade::Ok, "names", "the runtimes' files are within reach");
    }
}

fn probes(chart: &mut Chart, inspector: &Inspector) {
    let probes = match Probes::attach(&inspector.kernel.layout, kernel::Options::default()) {
        Ok(probes) => probes,
        Err(error) => {
            return chart.add(
                Grade::Unusable,
                "probes",
                format_args!("{error}. The agent cannot run; `why` and `check` work"),
            );
        }
    };
    for probe in Probe::ALL {
        let hooks = || probes.status().iter().filter(|hook| hook.probe == probe);
        let subject = format!("probe {}", probe.name());
        match hooks().find_map(|hook| hook.problem.as_deref()) {
            None => chart.add(
                Grade::Ok,
                &subject,
                some_of(hooks().map(|hook| hook.symbol), 4),
            ),
            Some(kernel::DM_NOT_LOADED) => {
                chart.add(Grade::Note, &subject, "attaches once dm_mod is loaded");
            }
            Some(problem) => chart.add(
                Grade::Degraded,
                &subject,
                format_args!("{problem}. Unseen without it: {}", probe.purpose()),
            ),
        }
    }
}
