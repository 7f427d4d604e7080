//! Each of the chart's own options has its effect, and a mistake is refused.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::{EVERY_OPTION, render};
use crate::deploy::alerts;

pub fn check() -> Result<()> {
    options_have_their_effect()?;
    each_platform_gets_what_it_needs()?;
    the_state_directory_is_a_leaf()?;
    the_rules_survive_templating()
}

fn options_have_their_effect() -> Result<()> {
    let digest = format!("--set=image.digest=sha256:{:064}", 0);
    let old_apparmor = "container.apparmor.security.beta.kubernetes.io/busymount: unconfined";
    // An option, then what must and what must not be rendered with it.
    for (option, present, absent) in [
        (
            EVERY_OPTION,
            "volumes: [emptyDir, hostPath]",
            "allowHostDirVolumePlugin: false",
        ),
        (
            "--set=openshift.enabled=true,state.enabled=false",
            "allowHostDirVolumePlugin: false",
            "hostPath]",
        ),
        (
            "--set=state.enabled=false",
            "mountPath: /var/lib/busymount",
            "hostPath:",
        ),
        ("--set=release.enabled=false", "- BPF", "- SYS_ADMIN"),
        (
            "--set=release.enabled=true",
            "- SYS_CHROOT",
            "release.automatic",
        ),
        (
            "--set=release.automatic=true",
            "- SYS_CHROOT",
            "privileged: true",
        ),
        (
            "--set=release.privileged=true",
            "privileged: true",
            "allowPrivilegeEscalation",
        ),
        (
            "--set=release.automatic=true,release.exclude={backup/*}",
            "--release.exclude=backup/*",
            "privileged: true",
        ),
        // As after `helm upgrade --reuse-values`. Nothing belongs to the cluster, or has a token.
        (
            "--set=reports=null,roles=null,events=null,admissionPolicy=null",
            r#"value: "10117""#,
            "kind: Cluster",
        ),
        ("--set=port=10117", r#"value: "10118""#, "kind: Deployment"),
        ("--set=reports.enabled=false", "- run", "REPORTS_PORT"),
        ("--set=roles.enabled=true", "pods/exec", "RoleBinding"),
        ("--set=events.enabled=true", "pods/portforward", "pods/exec"),
        (
            "--set=roles.enabled=true,openshift.enabled=true",
            "release-service-account: busymount-release",
            "kind: Deployment",
        ),
        (
            "--set=admissionPolicy.enabled=true,admissionPolicy.kubeletDirectories={/data//kubelet/}",
            r#"["/data/kubelet/pods/","#,
            "Deny",
        ),
        ("--set=kprobes.enabled=true", "- SYS_ADMIN", "- SYS_CHROOT"),
        ("--kube-version=1.29.0", old_apparmor, "appArmorProfile"),
        (
            "--set=global.imageRegistry=own",
            "own/busymount:",
            "localhost",
        ),
        (&digest, "busymount@sha256:", "localhost/busymount:"),
    ] {
        let rendered = render(&[option])?;
        ensure!(
            rendered.contains(present) && !rendered.contains(absent),
            "with {option}, the chart should have {present:?} and not {absent:?}:\n{rendered}"
        );
    }
    for mistake in [
        "--set=release.enable=true",
        "--set=state.path=/srv/busymount",
        "--set=events.enabled=true,reports.enabled=false",
        "--set=admissionPolicy.action=Refuse",
        "--set=prometheus.rule.enabled=true,prometheus.rule.disabled={NoSuchAlert}",
    ] {
        ensure!(render(&[mistake]).is_err(), "the chart accepts {mistake}");
    }
    Ok(())
}

fn each_platform_gets_what_it_needs() -> Result<()> {
    const OPENSHIFT: &str = "openshift.enabled=true,prometheus.rule.enabled=true";
    let with_sys_admin = format!("{OPENSHIFT},kprobes.enabled=true");
    let seccomp = "seccompProfile:\n              type: Unconfined";
    let (plain, quota) = ("prometheus.rule.enabled=true", "kind: ResourceQuota");
    // A version of Kubernetes, values, a text, and whether that is rendered.
    for (version, values, text, is_there) in [
        ("1.24.6+5658434", OPENSHIFT, seccomp, true),
        ("1.30.4", OPENSHIFT, seccomp, true),
        ("1.30.4", &with_sys_admin, seccomp, false),
        ("1.31.0", OPENSHIFT, seccomp, false),
        ("1.30.4", plain, seccomp, false),
        ("1.26.9", OPENSHIFT, "keep_firing_for", false),
        ("1.27.0", OPENSHIFT, "keep_firing_for", true),
        ("1.26.9", plain, "keep_firing_for", true),
        (
            "1.34.0",
            &format!("{plain},prometheus.rule.keepFiringFor=false"),
            "keep_firing_for",
            false,
        ),
        (
            "1.34.0",
            &format!("{plain},prometheus.rule.keepFiringFor=null"),
            "keep_firing_for",
            true,
        ),
        ("1.33.5-gke.1080000", plain, quota, true),
        ("1.33.5-gke.1080000", "resourceQuota=null", quota, true),
        ("1.33.5-gke.1080000", "priorityClassName=own", quota, false),
        ("1.33.5", plain, quota, false),
        ("1.34.0", plain, "values: [amd64, arm64]", true),
        (
            "1.34.0",
            "affinity.podAffinity.own=yes",
            "kubernetes.io/arch",
            true,
        ),
        (
            "1.34.0",
            "affinity.nodeAffinity.own=yes",
            "kubernetes.io/arch",
            false,
        ),
    ] {
        let rendered = render(&[
            &format!("--kube-version={version}"),
            &format!("--set={values}"),
        ])?;
        ensure!(
            rendered.contains(text) == is_there,
            "on {version} with {values}, whether the chart has {text:?} should be {is_there}:\n{rendered}"
        );
    }
    Ok(())
}

fn the_state_directory_is_a_leaf() -> Result<()> {
    // As after `helm upgrade --reuse-values` from a chart that had no such value.
    ensure!(
        render(&[EVERY_OPTION, "--set=state=null"])? == render(&[EVERY_OPTION])?,
        "without `state`, the chart should have its defaults"
    );
    let with = |path| render(&[EVERY_OPTION, &format!("--set=state.hostPath={path}")]);
    for (given, mounted) in [
        ("/var/lib/busymount", "/var/lib/busymount"),
        ("/mnt//state/busymount/", "/mnt/state/busymount"),
        ("/var/lib/kube", "/var/lib/kube"),
        ("/var/lib/kubelet-notes", "/var/lib/kubelet-notes"),
    ] {
        let rendered = with(given)?;
        ensure!(
            rendered.matches("hostPath:").count() == 1
                && rendered.contains(&format!("path: {mounted:?}")),
            "{mounted} should be the only hostPath:\n{rendered}"
        );
    }
    for (given, cause) in [
        ("", "not an absolute path"),
        ("busymount", "not an absolute path"),
        ("/var/lib/busymount/..", "has a `..`"),
        ("/", "the node's root"),
        ("//.", "the node's root"),
        ("/var", "above /var/lib/kubelet"),
        ("//var//lib/./", "above /var/lib/kubelet"),
        ("/var/lib/kubelet/", "above /var/lib/kubelet"),
        ("/var/lib/kubelet/plugins", "in /var/lib/kubelet"),
        ("/opt", "above /opt/nomad"),
        ("/mnt", "above /mnt"),
        ("/run", "above /run"),
        ("/var/run/docker", "above /run/docker"),
    ] {
        let refusal = with(given).err().map(|error| format!("{error:#}"));
        ensure!(
            refusal.as_ref().is_some_and(|text| text.contains(cause)),
            "the refusal of state.hostPath={given} should say {cause:?}: {refusal:?}"
        );
    }
    Ok(())
}

fn the_rules_survive_templating() -> Result<()> {
    let rendered = render(&[
        "--show-only=templates/prometheusrule.yaml",
        "--set=prometheus.rule.enabled=true,prometheus.rule.runbookBaseUrl=/books/",
        "--set=prometheus.rule.disabled={BusymountMountStorm},prometheus.rule.alertLabels.team=a",
    ])?;
    let (_, groups) = rendered
        .split_once("\nspec:\n")
        .context("the PrometheusRule has no spec")?;
    ensure!(
        groups.contains("runbook_url: /books/BusymountFlushBlocked.md")
            && groups.contains("team: a")
            && !groups.contains("BusymountMountStorm"),
        "the PrometheusRule ignores an option:\n{groups}"
    );
    for (value, expected) in [("false", 2), ("true", 4)] {
        let option = format!("--set=prometheus.rule.heldByLabel={value}");
        let labelled = render(&[EVERY_OPTION, &option])?
            .matches(" held_by: ")
            .count();
        ensure!(
            labelled == expected,
            "with {option}, {expected} alerts should have held_by, and {labelled} do"
        );
    }
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, groups)?;
    alerts::lint(file.path())
}
