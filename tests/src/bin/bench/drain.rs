//! A drain in which every volume leaks, each into 50 pods.

use std::{
    collections::BTreeSet,
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use scenarios::{Agent, Fleet, Process, busymount};

use crate::measures::{flush_to_metric, heading, median, mib, ms, peers, row, share, time};

const PODS: usize = 50;
const SETTLE: Duration = Duration::from_mins(2);

pub fn measure(volumes: usize) {
    let (fleet, agent) = (Fleet::new(volumes), Agent::start());
    let (name, pods) = (&fleet.names[0], fleet.copy_into_pods(PODS));
    sleep(SETTLE);
    fleet.unmount_all();
    sleep(SETTLE);
    assert_eq!(agent.why(name).pids().len(), pods.len());
    heading(&["", &format!("{volumes} volumes in {PODS} pods")]);

    let flush = flush_to_metric(&agent, name, || ());
    row(&["failed flush to metric", &ms(flush)]);
    let check = || {
        sleep(SETTLE);
        Process::start(Command::new("busymount").arg("check").stdout(Stdio::null()))
    };
    let flush = flush_to_metric(&agent, name, check);
    row(&["the same, during a `check`", &ms(flush)]);

    sleep(SETTLE);
    let lines = busymount(&["check"]).expect_code(1).stdout.lines().count();
    let check = ms(time(3, &["busymount", "check"]));
    row(&["`check`", &format!("{check}, {lines} lines")]);
    row(&[
        "`check --json`",
        &ms(time(1, &["busymount", "check", "--json"])),
    ]);
    row(&["`why`", &ms(time(3, &["busymount", "why", name]))]);
    peers(name);

    let metrics = agent.metrics();
    let holders = metrics.series("busymount_device_holder_info", &[]);
    let [devices, workloads] = ["device", "holder_workload"].map(|label| {
        holders
            .iter()
            .map(|it| it.label(label))
            .collect::<BTreeSet<_>>()
            .len()
    });
    let series = metrics.samples().len();
    let named = format!("{series}, naming {devices} volumes and {workloads} workloads");
    row(&["series", &named]);
    row(&["a scrape", &ms(median(5, || drop(agent.get("/metrics"))))]);
    let idle = share(agent.pid(), || sleep(Duration::from_mins(30)));
    row(&["the agent, while all stay stuck", &idle]);
    row(&["resident memory, at peak", &mib(agent.pid().kib("VmHWM"))]);
    // The guest is thrown away, and tidying it would take longer than all of the above.
    std::process::exit(0);
}
