//! The many ways to write one flush.

use scenarios::{Agent, Cleanup, Scratch, Volume, sh, try_sh};

#[test]
fn any_name_of_the_map_counts_for_that_map() {
    let agent = Agent::start();
    let other = Volume::mounted();
    let volume = Volume::mounted();
    let _holder = volume.leak();
    let (wwid, dm, links) = (volume.wwid(), volume.sysfs_name(), Scratch::new());
    sh(format!(
        "cd {links}; ln -s {} link; ln -s link link-to-link
         mknod node b $(tr : ' ' </sys/block/{dm}/dev)",
        volume.path()
    ));

    let refused = [
        format!("multipath -f {volume}"),
        format!("multipath -f /dev/mapper/{volume}"),
        format!("multipath -f /dev/{dm}"),
        format!("multipath -f /dev/disk/by-id/dm-name-{volume}"),
        format!("multipath -f /dev/disk/by-id/dm-uuid-mpath-{wwid}"),
        format!("multipath -f //dev/mapper/../mapper/./{volume}"),
        format!("multipath -f {links}/link-to-link"),
        format!("multipath -f {links}/node"),
        format!("cd /dev; multipath -f mapper/{volume}"),
        format!("cd {links}; multipath -f ./link"),
    ];
    // Version 0.9.4 gives up on these without trying, and the map is just as stuck.
    let rejected = [format!("multipath -f {wwid}"), format!("multipath -f {dm}")];
    for flush in &refused {
        agent.expect_new_failures("multipath", 1, || try_sh(flush).expect_busy());
    }
    for flush in &rejected {
        agent.expect_new_failures("multipath", 1, || try_sh(flush).expect_failure());
    }

    assert_eq!(agent.why(&other).attempts(), []);
}

#[test]
fn flags_are_read_as_multipath_reads_them() {
    let agent = Agent::start();
    let volume = Volume::mounted();
    let _holder = volume.leak();

    for arguments in [
        "-fv2 MAP",
        "-v 2 -f MAP",
        "-l -f MAP",
        "-R1 -Df -- MAP",
        "MAP -f",
    ] {
        let flush = format!("multipath {}", arguments.replace("MAP", volume.name()));
        agent.expect_new_failures("multipath", 1, || try_sh(flush).expect_busy());
    }
    for arguments in ["-fl MAP", "-lf MAP", "-f -ll MAP", "-f -h MAP"] {
        let look = format!("multipath {}", arguments.replace("MAP", volume.name()));
        agent.expect_new_failures("multipath", 0, || try_sh(look).expect_success());
    }
}

#[test]
fn dmsetup_counts_however_the_map_is_given() {
    let agent = Agent::start();
    let volumes = [Volume::mounted(), Volume::mounted()];
    let _holders = volumes.each_ref().map(Volume::leak);
    let [volume, second] = &volumes;
    let dm = volume.sysfs_name();
    let number = sh(format!("cat /sys/block/{dm}/dev"));

    for (arguments, failures) in [
        (format!("/dev/{dm}"), 1),
        (format!("--uuid mpath-{}", volume.wwid()), 1),
        (format!("-j {}", number.replace(':', " -m ")), 1),
        (format!("--maj {}", number.replace(':', " --min ")), 1),
        (format!("{volume} {second}"), 2),
    ] {
        agent.expect_new_failures("dmsetup", failures, || {
            try_sh(format!("dmsetup remove {arguments}")).expect_busy()
        });
    }
}

#[test]
fn flushing_what_is_no_multipath_map_counts_none() {
    let agent = Agent::start();
    let volume = Volume::unmounted();
    sh(format!(
        "dmsetup create linear --table '0 65536 linear {} 0'; mount /dev/mapper/linear {}",
        volume.path(),
        volume.mount_point()
    ));
    let _linear = Cleanup::new("umount /dev/mapper/linear; dmsetup remove --retry linear");

    try_sh("multipath -f linear").expect_failure();

    agent.expect_quiet();
}
