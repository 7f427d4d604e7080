//! What keeps a namespace, and with it a copy, when no process is simply in it.

use scenarios::{
    Cause, Cleanup, Kind, Namespace, NamespaceInode, Process, Propagation, Scratch, Volume, sh, why,
};

use crate::advice::{explained, follow};

/// A namespace's file can be bound only under a private mount.
fn pins() -> (Scratch, Cleanup) {
    let pins = Scratch::new();
    sh(format!(
        "mount -t tmpfs --make-private none {pins}; touch {pins}/outer {pins}/inner"
    ));
    let cleanup = Cleanup::new(format!("umount --recursive {pins}"));
    (pins, cleanup)
}

#[test]
fn a_bind_of_its_file() {
    let volume = Volume::staged();
    let (pins, _cleanup) = pins();
    let pin = format!("{pins}/outer");
    // The lock rules out a release, so the advice must end the namespace itself.
    let locked = Namespace::copy_and(
        Propagation::Private,
        "exec unshare --map-root-user --mount sleep inf",
    );
    sh(format!("mount --bind /proc/{}/ns/mnt {pin}", locked.pid()));
    drop(locked);
    volume.unmount();

    let report = explained(&volume, &[Cause::PrivateCopy], &[]);
    assert_eq!(report.namespaces(), [NamespaceInode::of(&pin)]);
    assert_eq!(report.commands(), [format!("umount {pin}")]);
    follow(&report, &volume);
}

#[test]
fn a_bind_that_is_covered_is_no_way_in() {
    let volume = Volume::staged();
    let (pins, _cleanup) = pins();
    sh(format!(
        "unshare --mount={pins}/outer true; mount -t tmpfs none {pins}"
    ));
    let _cover = Cleanup::new(format!("umount {pins}"));
    volume.unmount();

    let report = explained(&volume, &[Cause::PrivateCopy], &[]);
    assert!(
        report.commands().is_empty() && report.advice().contains("in the way"),
        "{report}"
    );
}

#[test]
fn a_bind_inside_another_pinned_namespace() {
    let volume = Volume::staged();
    let (pins, _cleanup) = pins();
    let mount_point = volume.mount_point();
    sh(format!(
        "unshare --mount={pins}/outer sh -ec 'unshare --mount={pins}/inner true; umount {mount_point}'"
    ));
    volume.unmount();

    let report = explained(&volume, &[Cause::PrivateCopy], &[]);
    assert_eq!(report.namespaces().len(), 2, "{report}");
    assert_eq!(
        report.mount_paths(),
        [
            format!("{pins}/inner"),
            format!("{pins}/outer"),
            mount_point.to_owned()
        ]
    );
    follow(&report, &volume);
}

#[test]
fn any_open_file_that_keeps_it() {
    let volume = Volume::staged();
    let copy = volume.leak();
    let (inode, proc) = (copy.inode(), format!("/proc/{}", copy.pid()));
    let holders = [
        Process::holding(format!("exec 7<{proc}/ns/mnt")),
        Process::holding(format!("exec 7<{proc}/mountinfo")),
        Process::holding_by("in-flight", &format!("{proc}/ns/mnt")),
    ];
    drop(copy);

    let report = explained(
        &volume,
        &[Cause::PrivateCopy],
        &holders.each_ref().map(Process::pid),
    );
    assert_eq!(report.namespaces(), [inode]);
    assert_eq!(report.holders_of_kind(Kind::Process)[0].field("fd"), 7);

    // An open mountinfo is no way in, so without the first holder no release is advised.
    let [first, _second, _third] = holders;
    drop(first);
    follow(&why(&volume), &volume);
}

#[test]
fn a_file_that_keeps_it_is_found_beside_its_members() {
    let volume = Volume::staged();
    let copy = volume.leak();
    for file in ["ns/mnt", "mountinfo"] {
        let outsider = Process::holding(format!("exec 7</proc/{}/{file}", copy.pid()));
        assert_eq!(why(&volume).pids(), [copy.pid(), outsider.pid()]);
    }
}

#[test]
fn one_thread() {
    let volume = Volume::staged();
    let holder = Process::holding_by("thread-namespace", "/");
    volume.unmount();

    let report = explained(&volume, &[Cause::PrivateCopy], &[holder.pid()]);
    let thread = report.only(Kind::Process).field("tid");
    let namespace = NamespaceInode::of(&format!("/proc/{}/task/{thread}/ns/mnt", holder.pid()));
    assert_eq!(report.namespaces(), [namespace]);
    follow(&report, &volume);
}
