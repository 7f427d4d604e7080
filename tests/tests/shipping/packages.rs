//! The Debian package, the RPM, the tarball, and the unit that they carry.

use std::{fs, path::Path};

use scenarios::{Agent, Cleanup, Pid, Scratch, Volume, eventually, sh, try_sh};
use serde_json::Value;

use crate::{
    STATE_DIRECTORY, VERSION, capability, expect_automatic_release, expect_confined,
    expect_state_saved, expect_tracing, fail_to_unstage, scrape_until, start_backup_service,
};

const INSTALLED: &str = "/usr/bin/busymount";

#[test]
fn the_debian_package_starts_a_confined_service_that_names_the_holder() {
    let volume = Volume::staged();
    sh(format!(
        "dpkg --install /opt/dist/busymount_{VERSION}_amd64.deb"
    ));
    let _explanation = Journal;
    expect_tracing(Agent::ADDRESS);
    assert_eq!(sh("systemctl is-enabled busymount"), "enabled");
    let pid = main_pid();
    expect_confined(pid, capability::TO_WATCH);
    assert_eq!(sh(format!("stat -c %U /proc/{pid}")), "busymount");
    assert_eq!(pid.mount_namespace(), Pid(1).mount_namespace());
    assert_eq!(ask_as_the_problem_detector().0, 0);

    let holder = start_backup_service();
    fail_to_unstage(&volume);

    let held = [("device", volume.name()), ("holder_unit", "backup.service")];
    scrape_until(Agent::ADDRESS, "busymount_device_holder_info", &held);
    let handle = volume.handle();
    let named = [("volume_handle", handle.as_str())];
    scrape_until(Agent::ADDRESS, "busymount_device_volume_info", &named);
    // Only the agent knows of the flush.
    let report = try_sh(format!("{INSTALLED} why {volume}")).expect_code(1);
    report.expect_text("blocked").expect_text("backup.service");
    let (code, message) = ask_as_the_problem_detector();
    let is_named = message.contains(volume.name()) && message.contains("backup.service");
    assert!(code == 1 && is_named, "{message}");
    drop(holder);
    volume.flush().expect_success();

    expect_history_to_outlive_the_service(&volume);
    switch_on_the_automatic_release();
    switch_to_the_textfile();
    let restarted = main_pid();

    sh("dpkg --remove busymount");
    assert!(Path::new(STATE_DIRECTORY).join("state.json").exists());
    sh("dpkg --purge busymount");
    assert_eq!(restarted.command(), None);
    try_sh("systemctl is-active busymount").expect_failure();
    assert_eq!(sh("find /etc/default /etc/systemd -name 'busymount*'"), "");
    assert!(!Path::new(STATE_DIRECTORY).exists());
}

/// Debian's rpm runs the scripts, but has no record of the shell that they require.
#[test]
fn the_rpm_starts_a_service_that_names_the_holder_and_an_upgrade_keeps_its_settings() {
    let _state = Cleanup::new(format!(
        "rm -r {STATE_DIRECTORY} /etc/default/busymount.rpmsave"
    ));
    let rpm = format!("--nodeps /opt/dist/busymount-{VERSION}-1.x86_64.rpm");
    let volume = Volume::staged();
    sh(format!(
        "rpm --install {rpm}; rpm --verify --nodeps busymount"
    ));
    let _explanation = Journal;
    expect_tracing(Agent::ADDRESS);
    assert_eq!(sh("systemctl is-enabled busymount"), "enabled");
    let pid = main_pid();
    expect_confined(pid, capability::TO_WATCH);

    let _holder = start_backup_service();
    fail_to_unstage(&volume);

    let held = [("device", volume.name()), ("holder_unit", "backup.service")];
    scrape_until(Agent::ADDRESS, "busymount_device_holder_info", &held);
    try_sh(format!("{INSTALLED} why {volume}"))
        .expect_code(1)
        .expect_text("blocked");
    sh(format!("{INSTALLED} release {volume} --apply"));
    volume.flush().expect_success();

    let moved = "127.0.0.1:10200";
    sh(format!(
        "echo BUSYMOUNT_WEB_LISTEN_ADDRESS={moved} >>/etc/default/busymount; rpm --upgrade --force {rpm}"
    ));
    expect_tracing(moved);
    let restarted = main_pid();
    sh("rpm --erase busymount");
    assert_eq!(restarted.command(), None);
    assert_eq!(sh("find /etc/systemd /usr/bin -name 'busymount*'"), "");
}

fn main_pid() -> Pid {
    Pid(sh("systemctl show busymount -P MainPID").parse().unwrap())
}

/// Leaves the service stopped.
fn expect_history_to_outlive_the_service(volume: &Volume) {
    expect_state_saved(Agent::ADDRESS);
    sh("systemctl stop busymount");
    let access = |path: &str| sh(format!("stat -c '%a %U' {STATE_DIRECTORY}/{path}"));
    assert_eq!(access("."), "700 busymount");
    assert_eq!(access("state.json"), "600 busymount");
    try_sh(format!("{INSTALLED} history"))
        .expect_success()
        .expect_text(volume.name());
}

fn switch_on_the_automatic_release() {
    let drop_ins = "/etc/systemd/system/busymount.service.d";
    let _removal = Cleanup::new(format!("rm -r {drop_ins}; systemctl daemon-reload"));
    let volume = Volume::staged();
    let _holder = start_backup_service();
    sh(format!(
        "mkdir {drop_ins}; cp /checkout/deploy/systemd/release-automatic.conf {drop_ins}
         echo BUSYMOUNT_LEAK_GRACE=1s >>/etc/default/busymount
         systemctl daemon-reload; systemctl restart busymount"
    ));
    expect_automatic_release(Agent::ADDRESS, &volume);
}

/// Follows docs/deploy.md.
fn switch_to_the_textfile() {
    let directory = "/var/lib/prometheus/node-exporter";
    sh(format!(
        "chgrp busymount {directory} && chmod g+w {directory}
         echo BUSYMOUNT_TEXTFILE_DIRECTORY={directory} >>/etc/default/busymount
         systemctl restart busymount"
    ));
    eventually("the textfile", || {
        let text = fs::read_to_string(format!("{directory}/busymount.prom"));
        text.is_ok_and(|text| text.contains("busymount_up 1"))
    });
}

/// The exit code of the shipped plugin's command, and as much output as the detector keeps.
fn ask_as_the_problem_detector() -> (i32, String) {
    let config = fs::read("/checkout/deploy/node-problem-detector/busymount.json").unwrap();
    let config: Value = serde_json::from_slice(&config).unwrap();
    let rule = &config["rules"][0];
    let outcome = try_sh(format!("{} {}", rule["path"], rule["args"][0]));
    let kept = config["pluginConfig"]["max_output_length"]
        .as_u64()
        .unwrap();
    let message = outcome.stdout.floor_char_boundary(kept.try_into().unwrap());
    (outcome.code, outcome.stdout[..message].to_owned())
}

#[test]
fn the_tarball_has_a_static_binary_with_its_manual_and_completions() {
    let root = format!("/srv/busymount-{VERSION}-linux-amd64");
    let _removal = Cleanup::new(format!("rm -r {root}"));
    sh("cd /opt/dist; sha256sum --check SHA256SUMS; tar -xf ./*-amd64.tar.gz -C /srv");

    // There is no C library in this root.
    try_sh(format!("chroot {root} {INSTALLED} --version")).expect_text(VERSION);
    let share = format!("{root}/usr/share");
    let manual = sh(format!("zcat {share}/man/man1/busymount.1.gz"));
    assert!(manual.contains(".TH") && manual.contains("why"), "{manual}");
    sh(format!(
        "for command in run why check trace history release check-disk doctor completions; do
             zgrep -q OPTIONS {share}/man/man1/busymount-$command.1.gz || exit
         done"
    ));
    sh(format!(
        "bash -ec '. {share}/bash-completion/completions/busymount; complete -p busymount'
         grep -q '^#compdef busymount' {share}/zsh/vendor-completions/_busymount
         grep -q '^complete -c busymount' {share}/fish/vendor_completions.d/busymount.fish"
    ));
    let runbook = format!("{share}/doc/busymount/docs/runbooks/BusymountFlushBlocked.md");
    assert!(Path::new(&runbook).exists());
}

#[test]
fn each_package_for_arm64_has_a_binary_for_it() {
    let files = Scratch::new();
    sh(format!(
        "cd {files}; mkdir deb rpm image layer; tar -xf /opt/dist/*-arm64.tar.gz
         cat /opt/dist/*.aarch64.rpm | rpm2archive --nocompression - | tar -x -C rpm
         dpkg-deb --extract /opt/dist/*_arm64.deb deb; tar -xf /opt/dist/busymount-{VERSION}.oci.tar -C image"
    ));
    let blob = |descriptor: &Value| {
        let digest = descriptor["digest"].as_str().unwrap();
        format!("{files}/image/blobs/{}", digest.replace(':', "/"))
    };
    let read =
        |path: String| -> Value { serde_json::from_slice(&fs::read(path).unwrap()).unwrap() };
    let index = read(blob(
        &read(format!("{files}/image/index.json"))["manifests"][0],
    ));
    let mut manifests = index["manifests"].as_array().unwrap().iter();
    let manifest = manifests.find(|it| it["platform"]["architecture"] == "arm64");
    let layer = blob(&read(blob(manifest.unwrap()))["layers"][0]);
    sh(format!("tar -xf {layer} -C {files}/layer"));

    assert_eq!(
        sh("dpkg-deb --field /opt/dist/*_arm64.deb Architecture"),
        "arm64"
    );
    assert_eq!(
        sh("rpm --query --queryformat '%{ARCH}' --package /opt/dist/*.aarch64.rpm"),
        "aarch64"
    );
    for root in [
        "deb",
        "rpm",
        "layer",
        &format!("busymount-{VERSION}-linux-arm64"),
    ] {
        let binary = fs::read(format!("{files}/{root}{INSTALLED}")).unwrap();
        assert_eq!(binary[18..20], libc::EM_AARCH64.to_le_bytes(), "{root}");
    }
}

/// Prints the service's log if the scenario fails.
struct Journal;

impl Drop for Journal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", try_sh("journalctl --unit busymount --output cat"));
        }
    }
}
