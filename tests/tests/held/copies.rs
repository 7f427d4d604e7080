//! Copies that the node's unmount did not take along, and mounts that were never the node's.

use scenarios::{
    Agent, Bystanders, Cause, Cleanup, Container, Kind, Namespace, Propagation, Scratch, State,
    Volume, sh, why,
};

use crate::advice::{explained, follow};

#[test]
fn a_private_copy_is_released() {
    let volume = Volume::staged();
    let holder = volume.leak();

    let report = explained(&volume, &[Cause::PrivateCopy], &[holder.pid()]);
    assert_eq!(
        report.commands(),
        ["", " --apply"].map(|flag| format!("busymount release {volume}{flag}"))
    );
    follow(&report, &volume);
}

#[test]
fn a_locked_copy_ends_with_its_processes() {
    let volume = Volume::mounted();
    let holder = Namespace::copy_and(
        Propagation::Private,
        "exec unshare --map-root-user --mount sleep inf",
    );
    volume.unmount();

    let report = explained(&volume, &[Cause::PrivateCopy], &[holder.pid()]);
    assert!(!report.advice().contains("release"), "{report}");
    follow(&report, &volume);
}

#[test]
fn a_slave_copy_with_a_child_stays() {
    let volume = Volume::staged();
    let child = format!("{}/lost+found", volume.mount_point());
    let bystanders = Bystanders::of(&volume);
    let holder = Namespace::copy_and(Propagation::Slave, format!("mount -t tmpfs none {child}"));
    volume.unmount();

    let report = explained(&volume, &[Cause::ChildMount], &[holder.pid()]);
    assert_eq!(report.only(Kind::Mount).field("obstacle"), &child);
    bystanders.expect_unnamed_in(&report);
    follow(&report, &volume);
}

#[test]
fn a_private_parent_on_the_node_passes_no_unmount_on() {
    let volume = Volume::unmounted();
    let parent = volume.mount_point().trim_end_matches("/volume");
    sh(format!(
        "mount --bind {parent} {parent}; mount --make-private {parent}"
    ));
    let _parent = Cleanup::new(format!("umount {parent}"));
    volume.mount();
    let holder = Namespace::copy(Propagation::Slave);
    volume.unmount();

    let report = explained(&volume, &[Cause::PrivateParent], &[holder.pid()]);
    assert!(
        report.advice().contains(&format!("--make-shared {parent}")),
        "{report}"
    );
    follow(&report, &volume);
}

#[test]
fn a_plugins_mount_is_trapped_if_it_was_seen_being_made() {
    let volume = Volume::staged();
    volume.unmount();
    let agent = Agent::start();
    let kubelet = "/var/lib/kubelet";
    let plugin = Container::spec()
        .bind(kubelet, kubelet, Propagation::Private)
        .bind("/dev", "/node", Propagation::Slave);
    let plugin = plugin.privileged().start();

    let mount = format!(
        "mount -t ext4 /node/{} {}",
        volume.sysfs_name(),
        volume.mount_point()
    );
    plugin.try_sh(mount).expect_success();

    // Nobody has asked, nothing has failed, and the grace has not run out.
    let record = agent.event("trapped_mount");
    assert_eq!(record["holders"][0]["pid"], plugin.pid().0);
    assert!(
        record["advice"].to_string().contains("Bidirectional"),
        "{record}"
    );
    let report = agent.why(&volume);
    assert_eq!(
        (report.state, report.causes()),
        (State::Leaked, vec![Cause::TrappedMount])
    );
    scenarios::expect_same_from_snapshot(&volume, &report);
    drop(agent);

    // Without history it looks like a copy, so both cures are given.
    let report = explained(&volume, &[Cause::PrivateCopy], &[plugin.pid()]);
    assert!(
        ["Bidirectional", "slave"]
            .iter()
            .all(|cure| report.advice().contains(cure)),
        "{report}"
    );
    follow(&report, &volume);
}

#[test]
fn a_copy_outside_a_chroot_is_found() {
    let volume = Volume::mounted();
    let jail = Scratch::new();
    let holder = Namespace::copy_and(
        Propagation::Private,
        format!("ln /bin/busybox {jail}/sleep; exec chroot {jail} /sleep inf"),
    );
    volume.unmount();

    let report = explained(&volume, &[Cause::PrivateCopy], &[holder.pid()]);
    assert_eq!(report.mount_paths(), [volume.mount_point()]);
    follow(&report, &volume);
}

#[test]
fn a_deleted_sub_path_and_stacked_mounts_are_the_nodes_own() {
    let volume = Volume::mounted();
    let (mount_point, pod) = (volume.mount_point(), Scratch::new());
    sh(format!(
        "cd {mount_point}; mkdir a; mount --bind a {pod}; rmdir a"
    ));
    volume.unmount();

    let report = explained(&volume, &[Cause::NodeMount], &[]);
    assert_eq!(report.mount_paths(), [pod.path()]);
    assert_eq!(report.only(Kind::Mount).field("root"), "/a (deleted)");

    sh(format!(
        "mount {} {mount_point}; mount --bind {mount_point} {mount_point}",
        volume.path()
    ));
    let report = why(&volume);
    assert_eq!(report.only(Kind::Mount).field("count"), 3);
    follow(&report, &volume);
}

#[test]
fn no_unmount_is_advised_that_would_hit_another_filesystem() {
    let volume = Volume::mounted();
    let directory = volume.mount_point();

    for other in [
        directory,
        &format!("{directory}/lost+found"),
        directory.trim_end_matches("/volume"),
    ] {
        sh(format!("mount -t tmpfs none {other}"));
        let report = why(&volume);
        assert!(
            report.commands().is_empty() && report.only(Kind::Mount).field("obstacle") == other,
            "{report}"
        );
        sh(format!("umount {other}"));
    }
    follow(&why(&volume), &volume);
}
