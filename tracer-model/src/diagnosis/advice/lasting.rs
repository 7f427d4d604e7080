//! Advice in the language of whatever runs the workload: a pod spec, `docker run`, a Nomad job or
//! a unit file.

use crate::{Bind, Printable, Runtime, Workload};

/// Where the operator will make the change.
#[derive(PartialEq)]
pub(super) enum Dialect<'a> {
    Pod,
    /// A `docker run` or `podman run` command line.
    Run,
    Nomad(Runtime),
    Service(&'a Printable),
    Plain,
}

impl<'a> Dialect<'a> {
    pub fn of(workload: Option<&'a Workload>) -> Self {
        match workload {
            Some(workload) if workload.is_pod() => Self::Pod,
            Some(workload) if workload.allocation.is_some() => Self::Nomad(workload.runtime),
            Some(workload) if workload.container_id.is_some() => Self::Run,
            _ => workload
                .and_then(service)
                .map_or(Self::Plain, Self::Service),
        }
    }
}

/// How to make the node's unmounts reach the workload's copies.
pub fn receive_unmounts(workload: Option<&Workload>, carrier: Option<&Bind>) -> String {
    if let Some(bind) = carrier.filter(|bind| bind.receives()) {
        return format!(
            "{} is already bound {}: keep it a shared mount on the node (mount --make-rshared), \
             and keep the workload from making its mounts private",
            bind.source, bind.propagation
        );
    }
    match Dialect::of(workload) {
        Dialect::Pod => format!(
            "set mountPropagation: HostToContainer on {}",
            volume_mount(carrier)
        ),
        Dialect::Run => run_with(carrier, "rslave"),
        Dialect::Nomad(runtime) => nomad_mount(runtime, carrier, "host-to-task", "rslave"),
        // systemd's own sandboxing leaves a unit's mounts slaves of the node's.
        Dialect::Service(unit) => format!(
            "remove MountFlags=private from {unit}; if its program makes the namespace itself, \
             have it use slave propagation (unshare --propagation slave)"
        ),
        Dialect::Plain
            if let Some(Bind {
                source,
                destination,
                ..
            }) = carrier =>
        {
            format!(
                "bind {source} at {destination} as rslave (mountPropagation: HostToContainer in Kubernetes)"
            )
        }
        Dialect::Plain => "give the namespace slave propagation when it is made \
                           (unshare --propagation slave, or mount --make-rslave)"
            .to_owned(),
    }
}

/// How to make the workload's own mounts reach the node.
pub fn share_mounts(workload: Option<&Workload>, carrier: Option<&Bind>) -> String {
    if let Some(bind) = carrier.filter(|bind| bind.shares()) {
        return format!(
            "{} is already bound {}: keep it a shared mount on the node (mount --make-rshared), \
             and run the container runtime in the node's mount namespace",
            bind.source, bind.propagation
        );
    }
    match Dialect::of(workload) {
        Dialect::Pod => format!(
            "set mountPropagation: Bidirectional on {} (the container must be privileged)",
            volume_mount(carrier)
        ),
        Dialect::Run => format!(
            "{} (Bidirectional, in Kubernetes' terms)",
            run_with(carrier, "rshared")
        ),
        // Nomad binds a CSI plugin's directory itself, so the job cannot change it.
        Dialect::Nomad(_) if carrier.is_some_and(|bind| bind.source.contains("/client/csi/")) => {
            "upgrade the task driver, or run the plugin under Docker's: Nomad asks for the \
             plugin's directory to be bidirectional (rshared), and this driver ignored that"
                .to_owned()
        }
        Dialect::Nomad(runtime) => nomad_mount(runtime, carrier, "bidirectional", "rshared"),
        Dialect::Service(unit) => format!(
            "run {unit} in the node's mount namespace: remove MountFlags=, PrivateMounts=, \
             PrivateTmp=, ProtectSystem= and the like, or bind the directory rshared \
             (Bidirectional) in the namespace that its program makes"
        ),
        Dialect::Plain => "bind the directory that it mounts in rshared \
                           (mountPropagation: Bidirectional in Kubernetes)"
            .to_owned(),
    }
}

/// A command that ends the workload's processes, and with them its mount namespace.
pub fn stop_command(workload: &Workload) -> Option<String> {
    if workload.is_rootless() {
        return None;
    }
    if let (Some(namespace), Some(pod)) = (&workload.namespace, &workload.pod)
        && !is_static(workload)
    {
        let (namespace, pod) = (argument(namespace)?, argument(pod)?);
        return Some(format!("kubectl delete pod -n {namespace} {pod}"));
    }
    if workload.is_pod() {
        // crictl knows a container by its id alone.
        let id = workload.container_id.as_deref()?;
        return Some(format!("crictl stop {}", argument(&id.get(..12)?.into())?));
    }
    if let Some(allocation) = &workload.allocation {
        let namespace = match &workload.namespace {
            Some(namespace) if *namespace != "default" => {
                format!("-namespace {} ", argument(namespace)?)
            }
            _ => String::new(),
        };
        return Some(format!(
            "nomad alloc stop {namespace}{}",
            argument(allocation)?
        ));
    }
    if let Some(unit) = service(workload) {
        return Some(format!("systemctl restart {}", argument(unit)?));
    }
    let tool = match workload.runtime {
        Runtime::Docker => "docker",
        Runtime::Podman => "podman",
        Runtime::Containerd => "nerdctl",
        Runtime::CriO | Runtime::Nomad | Runtime::Systemd | Runtime::Unknown => return None,
    };
    Some(format!(
        "{tool} stop {}",
        argument(&workload.container_name()?.parse().ok()?)?
    ))
}

/// Deleting a static pod through the API only deletes its mirror. Its uid is a hash, with no dashes.
fn is_static(pod: &Workload) -> bool {
    pod.pod_uid.as_ref().is_some_and(|uid| !uid.contains('-'))
}

/// The unit, if it has a file to edit and can be restarted. A login session or PID 1 has neither.
pub fn service(workload: &Workload) -> Option<&Printable> {
    let unit = workload.unit.as_ref()?;
    (unit.ends_with(".service") && !workload.is_rootless()).then_some(unit)
}

/// A name that was cut short, or could pass for an option, would make the command do something else.
fn argument(name: &Printable) -> Option<String> {
    (!name.starts_with('-') && !name.is_cut()).then(|| name.shell_word())
}

fn volume_mount(carrier: Option<&Bind>) -> String {
    carrier.map_or_else(
        || "the volumeMount of its hostPath".to_owned(),
        |bind| {
            format!(
                "the volumeMount at {} (hostPath {})",
                bind.destination, bind.source
            )
        },
    )
}

fn run_with(carrier: Option<&Bind>, propagation: &str) -> String {
    let volume = carrier.map_or_else(
        || format!("SOURCE:DESTINATION:{propagation}"),
        |bind| {
            Printable::join(&[&bind.source, &bind.destination, &propagation.into()], ":")
                .shell_word()
        },
    );
    format!("run the container with -v {volume}")
}

fn nomad_mount(runtime: Runtime, carrier: Option<&Bind>, mode: &str, option: &str) -> String {
    let place = carrier.map_or_else(String::new, |bind| format!(" at {}", bind.destination));
    let setting = format!("set propagation_mode = \"{mode}\" on the task's volume_mount{place}");
    match runtime {
        Runtime::Docker | Runtime::Podman => {
            format!("{setting}, or add :{option} to that entry of its config's volumes")
        }
        _ => setting,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn workload(fields: Value) -> Workload {
        serde_json::from_value(fields).unwrap()
    }

    fn bind(propagation: &str) -> Bind {
        Bind {
            source: "/my disks".into(),
            destination: "/host".into(),
            propagation: propagation.into(),
        }
    }

    #[test]
    fn each_system_is_addressed_in_its_own_words() {
        for (fields, receive, share) in [
            (
                json!({"pod": "p"}),
                "HostToContainer on the volumeMount at /host",
                "Bidirectional on",
            ),
            (
                json!({"container_id": "c"}),
                "-v '/my disks:/host:rslave'",
                ":/host:rshared'",
            ),
            (
                json!({"allocation": "a"}),
                "= \"host-to-task\"",
                "= \"bidirectional\"",
            ),
            (
                json!({"unit": "x.service"}),
                "MountFlags=private from x.service",
                "PrivateMounts=",
            ),
            (
                json!({"unit": "session-1.scope"}),
                "at /host as rslave",
                "rshared",
            ),
        ] {
            let (workload, bind) = (workload(fields), bind("rprivate"));
            assert!(
                receive_unmounts(Some(&workload), Some(&bind)).contains(receive),
                "{receive}"
            );
            assert!(
                share_mounts(Some(&workload), Some(&bind)).contains(share),
                "{share}"
            );
        }
    }

    #[test]
    fn a_setting_that_is_already_right_is_not_advised() {
        let pod = workload(json!({"pod": "p"}));
        assert!(receive_unmounts(Some(&pod), Some(&bind("rslave"))).contains("already"));
        assert!(share_mounts(Some(&pod), Some(&bind("rshared"))).contains("already"));
        assert!(share_mounts(Some(&pod), Some(&bind("rslave"))).contains("Bidirectional"));
    }

    #[test]
    fn a_stop_command_is_given_only_where_it_would_work() {
        let id = "0123456789abcdef";
        for (fields, command) in [
            (
                json!({"namespace": "n", "pod": "p", "pod_uid": "1-2"}),
                "kubectl delete pod -n n p",
            ),
            (
                json!({"namespace": "n", "pod": "p", "pod_uid": "12", "container_id": id}),
                "crictl stop 0123456789ab",
            ),
            (
                json!({"runtime": "docker", "container": "a b"}),
                "docker stop 'a b'",
            ),
            (
                json!({"runtime": "podman", "container_id": id}),
                "podman stop 0123456789ab",
            ),
            (
                json!({"allocation": "a", "namespace": "n"}),
                "nomad alloc stop -namespace n a",
            ),
            (
                json!({"runtime": "podman", "unit": "x.service"}),
                "systemctl restart x.service",
            ),
            (json!({"runtime": "docker", "container": "--all"}), ""),
            (
                json!({"runtime": "podman", "container_id": id, "unit": "user@1.service"}),
                "",
            ),
            (json!({"runtime": "systemd", "unit": "init.scope"}), ""),
        ] {
            assert_eq!(stop_command(&workload(fields)).unwrap_or_default(), command);
        }
    }
}
