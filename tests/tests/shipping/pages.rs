//! The shipped Alertmanager route.

use scenarios::runtimes::Service;
use scenarios::{Agent, Volume, eventually, wait_for};
use serde_json::json;

use crate::{
    fail_to_unstage,
    monitoring::{Alertmanager, Labels, Message, Prometheus, rules},
    start_copying_service,
};

#[test]
fn eleven_volumes_with_the_same_holders_are_one_page_and_another_cause_is_another() {
    let _agent = Agent::start_with(&["--leak.grace=1s"]);
    let mut volumes: Vec<_> = (0..7).map(|_| Volume::staged()).collect();
    let _early = start_copying_service("early");
    volumes.extend((7..11).map(|_| Volume::staged()));
    let leaked = Volume::staged();
    let _holders = ["logs", "tuned"].map(start_copying_service);
    let other = Volume::unmounted();
    let _reader = Service::start("dump", &format!("sh -c 'exec sleep inf <{}'", other.path()));
    volumes.iter().for_each(fail_to_unstage);
    leaked.unmount();
    let alertmanager = Alertmanager::start_with_the_shipped_route();
    let prometheus = Prometheus::start_with(
        &[("busymount", Agent::ADDRESS)],
        &json!({}),
        &rules().replace("# held_by:", "held_by:"),
    );
    let sent = |receiver: &str| {
        let mut messages = alertmanager.messages();
        messages.retain(|message| message.receiver == receiver);
        messages
    };

    let page = wait_for("a page", || sent("pager").pop());
    assert_eq!(page.group_labels["held_by"], "logs.service");
    let mut names: Vec<_> = volumes.iter().map(Volume::name).collect();
    names.sort_unstable();
    assert_eq!(values(&[page], "device"), names);

    other.flush().expect_busy();
    let page = wait_for("a second page", || sent("pager").into_iter().nth(1));
    assert_eq!(page.group_labels["held_by"], "dump.service");
    assert_eq!(values(&[page], "device"), [other.name()]);

    let leak = r#"ALERTS{alertname="BusymountDeviceLeaked",alertstate="firing"}"#;
    eventually("the leak's alert", || !prometheus.query(leak).is_empty());
    prometheus.keep_evaluating("BusymountDeviceLeaked", 1);
    alertmanager.post(&from_elsewhere());
    let tickets = wait_for("a ticket for each other cause", || {
        let mut tickets = sent("tickets");
        tickets.retain(|one| one.alerts[0].labels["alertname"] != AT_RISK);
        Some(tickets).filter(|tickets| tickets.len() >= 7)
    });
    // Not the leak of the holders that have paged, nor the storm that a fault explains.
    let expected = ["a", "b", "c", "d", "e", "f", "f", "g"];
    assert_eq!(values(&tickets, "ticket"), expected, "{tickets:#?}");
    assert_eq!(tickets.len(), 7);
    eventually("node-3's page", || sent("pager").len() >= 3);
    assert_eq!(sent("pager").len(), 3);
}

const AT_RISK: &str = "BusymountWorkloadPutsVolumesAtRisk";

/// What one node cannot show. Those with the same `ticket` belong in one notification.
fn from_elsewhere() -> Vec<Labels> {
    let here = Agent::ADDRESS;
    let alerts = [
        format!("DeviceLeaked {here} ticket=a held_by=backup.service"),
        "DeviceLeaked node-2 ticket=b held_by=logs.service".to_owned(),
        "UnmountBlocked node-3 held_by=unknown".to_owned(),
        "FilesystemLeaked node-3 ticket=c held_by=unknown".to_owned(),
        "VolumeFault node-2 ticket=d fault=mount_storm".to_owned(),
        "MountStorm node-2 ticket=none".to_owned(),
        "MountStorm node-3 ticket=e".to_owned(),
        "VolumeFault node-3 ticket=f fault=unresponsive filesystem=0:61".to_owned(),
        "VolumeFault node-3 ticket=f fault=unresponsive filesystem=0:62".to_owned(),
        "VolumeFault node-3 ticket=g fault=no_paths device=mpatha".to_owned(),
    ];
    let labels = alerts.iter().map(|alert| {
        let alert = alert.replacen(' ', " instance=", 1);
        let alert = format!("alertname=Busymount{alert}");
        let pairs = alert.split(' ').map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(a, b)| (a.to_owned(), b.to_owned())).collect()
    });
    labels.collect()
}

/// This label of every alert, sorted.
fn values(messages: &[Message], label: &str) -> Vec<String> {
    let alerts = messages.iter().flat_map(|message| &message.alerts);
    let mut values: Vec<_> = alerts
        .map(|alert| alert.labels.get(label).cloned().unwrap_or_default())
        .collect();
    values.sort_unstable();
    values
}
