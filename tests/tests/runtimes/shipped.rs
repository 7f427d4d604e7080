//! The shipped files that take Docker: the Nomad job, and the problem detector's image.

use scenarios::{
    Agent, Metrics, Scratch, Volume, eventually, http_get,
    runtimes::{Engine, IMAGE, Nomad},
    sh, try_sh,
};

fn load_the_image() {
    Engine::Docker.start();
    sh("docker load --quiet --input /opt/dist/busymount.oci.tar");
}

#[test]
fn the_nomad_job_runs_an_agent_that_names_a_container() {
    load_the_image();
    let volume = Volume::staged();
    let nomad = Nomad::start(&[]);
    let job = nomad.run_file(
        "busymount",
        "-var docker_before_23=true /checkout/deploy/nomad/busymount.nomad.hcl",
    );
    eventually("the agent to be ready", || {
        matches!(http_get(Agent::ADDRESS, "/readyz"), Some((200, _)))
    });
    let bind =
        "--mount type=bind,source=/var/lib/kubelet,target=/kubelet,bind-propagation=rprivate";
    let holder = Engine::Docker.run("backup", bind);

    volume.unmount();
    volume.flush().expect_busy();

    let held = [("device", volume.name()), ("holder_container", "backup")];
    eventually("the holder to be exported and the state saved", || {
        let metrics = Metrics::parse(http_get(Agent::ADDRESS, "/metrics").unwrap().1);
        metrics.has("busymount_device_holder_info", &held)
            && metrics.count("busymount_state_saved", &[]) == 1
    });
    let allocation = job.allocation_id();
    // Nomad ends the session when its input does.
    let input = format!("{}/input", Scratch::new());
    try_sh(format!(
        "mkfifo {input}; nomad alloc exec {allocation} busymount why {volume} <>{input}"
    ))
    .expect_code(1)
    .expect_text("blocked")
    .expect_text("backup");
    try_sh("nomad service info busymount").expect_text(Agent::ADDRESS);
    drop(holder);
    // The agent's container is still there, and holds nothing.
    volume.flush().expect_success();
}

/// The detector is not packaged, so another image stands in for its own.
#[test]
fn the_problem_detectors_image_gets_the_binary_and_its_configuration() {
    load_the_image();
    sh(format!(
        "cd /checkout/deploy/node-problem-detector
         docker build --quiet --file Containerfile --build-arg DETECTOR={IMAGE} --tag detector ."
    ));
    let (_agent, volume) = (Agent::start(), Volume::staged());
    let _copy = volume.leak();
    volume.flush().expect_busy();

    try_sh(
        "docker run --rm --network none --volume /run/busymount:/run/busymount detector \
         sh -c 'test -s /config/busymount.json && /usr/bin/busymount check'",
    )
    .expect_code(1)
    .expect_text(volume.name());
}
