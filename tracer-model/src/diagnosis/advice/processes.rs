//! The steps that end processes and namespaces. None ends a daemon that the node needs.

use super::lasting::{service, stop_command};
use super::steps::Steps;
use crate::report::{Holder, Kind, Namespace, Process, Via};
use crate::{DeviceInfo, Pid, Workload};

/// The storage daemons, and those that run the node's workloads, as their processes are named.
const DAEMONS: [&str; 16] = [
    "multipathd",
    "iscsid",
    "iscsiuio",
    "systemd-udevd",
    "udevd",
    "kubelet",
    "kubelite",
    "k3s",
    "k3s-server",
    "k3s-agent",
    "rke2",
    "containerd",
    "crio",
    "dockerd",
    "nomad",
    "cri-dockerd",
];
/// The units of those that are not named after their process.
const DAEMON_UNITS: [&str; 5] = [
    "docker",
    "cri-docker",
    "rke2-server",
    "rke2-agent",
    "snap.microk8s.daemon-kubelite",
];

/// An interactive one ignores SIGTERM.
const SHELLS: [&str; 8] = ["ash", "bash", "csh", "dash", "fish", "ksh", "sh", "zsh"];
/// Those whose main process is only the parent of what other people run.
const SHARED_UNITS: [&str; 5] = ["atd", "cron", "crond", "ssh", "sshd"];

impl Steps {
    pub(super) fn namespace(
        &mut self,
        holder: &Holder,
        namespace: &Namespace,
        device: Option<&DeviceInfo>,
    ) {
        let mut members = Vec::new();
        for keeper in &holder.held_by {
            match &keeper.kind {
                Kind::Process(process) if process.via == Via::Member => members.push(process),
                _ => self.holders(std::slice::from_ref(keeper), device),
            }
        }
        let (outsiders, members): (Vec<_>, Vec<_>) =
            (members.into_iter()).partition(|member| member.pid.outside_node().is_some());
        if let Some(outsider) = outsiders.first() {
            self.process(outsider);
        }
        let Some(first) = members.first() else { return };
        let workload = first.workload.as_ref().filter(|workload| {
            // Each of the ways to end many processes at once would end the daemon too.
            !namespace.has_daemon
                && !is_daemons_unit(workload)
                && (namespace.is_workloads || workload.container_id.is_some())
        });
        if let Some((workload, stop)) =
            workload.and_then(|workload| Some((workload, stop_command(workload)?)))
        {
            self.add(format!("end {workload}"), [stop]);
        } else if namespace.has_daemon
            && !members
                .iter()
                .any(|member| is_daemon(member.pid, &member.command))
        {
            self.add(format!("mount namespace {} has a daemon that the node needs running (--all lists it): unmount the copy there", namespace.inode), []);
        } else if namespace.has_daemon || members.len() == 1 && holder.omitted == 0 {
            for member in members {
                self.process(member);
            }
        } else if holder.omitted > 0 && first.tid.is_none() {
            self.add(
                "end every process in the namespace",
                [format!(
                    "pkill{} --ns {} --nslist mnt",
                    signal(&members),
                    first.pid
                )],
            );
        } else {
            let pids: Vec<_> = members
                .iter()
                .map(|member| member.pid.to_string())
                .collect();
            self.add(
                "end the namespace's processes",
                [format!("kill{} {}", signal(&members), pids.join(" "))],
            );
        }
    }

    pub(super) fn process(&mut self, process: &Process) {
        let Process { pid, command, .. } = process;
        let kill = format!("kill{} {pid}", signal(&[process]));
        let unit = process
            .workload
            .as_deref()
            .filter(|it| process.is_main && is_own_service(it));
        match process.via {
            Via::Serving => {}
            _ if let Some(pid) = pid.outside_node() => self.add(
                format!("{command} is outside this node, as pid {pid} of the machine that runs it: ask busymount there, or in the node that it is in"),
                [],
            ),
            Via::Mounting | Via::Unmounting => {
                self.add(format!("wait for {command} (pid {pid})"), []);
            }
            _ if is_daemon(*pid, command) => self.add(
                format!("have {command} (pid {pid}) let go; the node needs it running"),
                [],
            ),
            _ if let Some(path) = &process.serves => self.add(
                format!(
                    "do not end {command} (pid {pid}), which would lose what is written to {path}: unmount that, as busymount why {} shows",
                    path.shell_word()
                ),
                [],
            ),
            Via::Member => self.add(format!("end {command}"), [kill]),
            // The cure of a fault may have ended its wait, and so the process, by now.
            Via::Waiting => self.add(
                format!("let {command} finish, or end it"),
                [format!("kill -KILL {pid} || true")],
            ),
            // systemd would start it again.
            _ if let Some(unit) = unit.and_then(service) => self.add(
                format!("have {command} let go, or stop its service"),
                [format!("systemctl stop {}", unit.shell_word())],
            ),
            _ => self.add(format!("have {command} let go, or end it"), [kill]),
        }
    }
}

/// Whether stopping its unit ends nothing but one program.
fn is_own_service(workload: &Workload) -> bool {
    let unit = workload
        .unit
        .as_ref()
        .filter(|unit| !unit.starts_with('-') && !unit.is_cut());
    let name = unit.and_then(|unit| unit.strip_suffix(".service"));
    workload.container_id.is_none()
        && !is_daemons_unit(workload)
        && name.is_some_and(|name| !SHARED_UNITS.contains(&name) && !name.starts_with("user@"))
}

/// A container's first process gets no SIGTERM that it has not asked for.
fn signal(processes: &[&Process]) -> &'static str {
    if processes.iter().any(|process| process.is_init) {
        " -KILL"
    } else if processes
        .iter()
        .any(|it| SHELLS.contains(&it.command.as_str()))
    {
        " -HUP"
    } else {
        ""
    }
}

pub(in crate::diagnosis) fn is_daemon(pid: Pid, command: &str) -> bool {
    pid <= Pid(2) || DAEMONS.contains(&command)
}

/// A daemon's child can have a namespace of its own, and is still in the daemon's unit.
fn is_daemons_unit(workload: &Workload) -> bool {
    let service = workload
        .unit
        .as_deref()
        .and_then(|unit| unit.strip_suffix(".service"));
    service.is_some_and(|name| DAEMONS.contains(&name) || DAEMON_UNITS.contains(&name))
}
