//! The status in Prometheus's format. It is built again each time, so series go with their subject.

mod holders;
mod page;
mod trouble;

use strum::VariantArray as _;
use tracer_model::history::Tool;

use self::page::{Family, Page};
use crate::agent::status::Status;
use crate::kernel::Problem;

pub(super) fn render(status: &Status) -> String {
    let page = Page::default();
    health(&page, status);
    // An agent that cannot look must not say that there is nothing to see.
    if status.up {
        page.value(
            "busymount_state_saved",
            "Whether the agent's state is being saved, so that it outlives a restart.",
            status.state_problem.is_none(),
        );
        activity(&page, status);
        trouble::add(&page, status);
    }
    page.text()
}

fn health(page: &Page, status: &Status) {
    page.value(
        "busymount_up",
        "Whether the probes are attached and a census has been taken.",
        status.up,
    );
    page.gauge(
        "busymount_build_info",
        "The agent's version.",
        &[&["version"]],
    )
    .set(&[&[crate::VERSION]], 1);
    let attached = page.gauge(
        "busymount_probe_attached",
        "Whether a probe is attached to a kernel symbol.",
        &[&["probe", "symbol"]],
    );
    for hook in &*status.probes {
        attached.set(
            &[&[hook.probe.into_str(), hook.symbol]],
            hook.attached.is_ok(),
        );
    }
    let unavailable = page.gauge(
        "busymount_probe_unavailable",
        "A probe that the platform, or the privileges that were given, do not allow. Nothing is broken.",
        &[&["probe"]],
    );
    for hook in &*status.probes {
        if hook.problem().is_some_and(Problem::is_expected) {
            unavailable.set(&[&[hook.probe.into_str()]], 1);
        }
    }
    page.total(
        "busymount_events_lost_total",
        "Events that the probes dropped because a buffer was full.",
        status.counts.lost,
    );
    page.total(
        "busymount_probe_runs_skipped_total",
        "Runs of a probe that the kernel skipped. Some may have been events.",
        status.counts.skipped.values().sum(),
    );
    page.total(
        "busymount_log_lines_lost_total",
        "Log lines dropped because nothing read the log.",
        super::log::lost(),
    );
    if let Some(is_valid) = super::web::config_is_valid() {
        page.value(
            "busymount_web_config_valid",
            "Whether the web configuration could be loaded. If not, the last that could is in use.",
            is_valid,
        );
    }
    if let Some(census) = status.census {
        page.value(
            "busymount_census_duration_seconds",
            "The processor time that the last census of the node took.",
            census.took.as_secs_f64(),
        );
        page.value(
            "busymount_census_complete",
            "Whether the last census of the node saw everything.",
            census.complete,
        );
        page.value(
            "busymount_last_census_timestamp_seconds",
            "When the last census of the node ended.",
            census.time.as_duration().as_secs_f64(),
        );
    }
}

fn activity(page: &Page, status: &Status) {
    let counts = &status.counts;
    let flushes = page.counter(
        "busymount_flushes_total",
        "Attempts to remove a device-mapper device.",
        &["tool"],
    );
    let failures = page.counter(
        "busymount_flush_failures_total",
        "Attempts that left a held device in place.",
        &["tool"],
    );
    for (family, counts) in [
        (flushes, &counts.flushes),
        (failures, &counts.flush_failures),
    ] {
        for tool in Tool::VARIANTS {
            family.count(&[tool.into_str()], counts.get(tool).copied().unwrap_or(0));
        }
    }
    page.total(
        "busymount_unmounts_total",
        "Attempts to unmount a filesystem that is on a block device.",
        counts.unmounts,
    );
    page.total(
        "busymount_unmount_failures_total",
        "Those unmounts that failed.",
        counts.unmount_failures,
    );
    page.total(
        "busymount_namespaces_created_total",
        "New mount namespaces.",
        counts.namespaces,
    );
    let released = page.counter(
        "busymount_copies_released_total",
        "Copies of mounts that a release has unmounted.",
        &["automatic"],
    );
    for automatic in [false, true] {
        released.count(
            &[&automatic.to_string()],
            counts.released.get(&automatic).copied().unwrap_or(0),
        );
    }
    page.value(
        "busymount_largest_namespace_mounts",
        "Mounts in the namespace that has the most.",
        status.largest_namespace,
    );
    if let Some(limit) = status.mount_limit {
        page.value(
            "busymount_mount_limit",
            "The most mounts that a namespace may have: fs.mount-max.",
            limit,
        );
    }
}
