//! A flush by a workload that has gone by the time that the agent reads the event.

use scenarios::{Agent, Signal, Volume, sh, try_sh};
use serde_json::json;

#[test]
fn its_name_is_kept_and_never_taken_from_part_of_a_path() {
    let agent = Agent::start();
    let volume = Volume::staged();
    let _holder = volume.leak();
    let long = "x".repeat(250);
    // What fits of the last two would pass for the unit inside.
    let cgroups = [
        "detach.service".to_owned(),
        format!("detach.service/{}inner.service", "a.slice/".repeat(10)),
        format!("detach.service/{}inner.service", "a.slice/".repeat(11)),
        format!("detach.service/{long}/{long}/inner.service"),
    ];

    agent.signal(Signal::STOP);
    for cgroup in cgroups {
        let directory = format!("/sys/fs/cgroup/{cgroup}");
        sh(format!("mkdir -p {directory}"));
        try_sh(format!(
            "echo $$ >{directory}/cgroup.procs; exec multipath -f {volume}"
        ))
        .expect_busy();
        sh("find /sys/fs/cgroup/detach.service -depth -type d -delete");
    }
    agent.signal(Signal::CONT);

    agent.expect_failures("multipath", 4);
    let report = agent.why(&volume);
    let attempts = report.json["attempts"].as_array().unwrap();
    let units: Vec<_> = attempts.iter().map(|it| &it["workload"]["unit"]).collect();
    let unit = json!("detach.service");
    assert_eq!(units[..2], [&unit, &unit], "{report}");
    // The kernel may not have freed these yet.
    assert!(
        units[2..].iter().all(|it| it.is_null() || **it == unit),
        "{report}"
    );
}
