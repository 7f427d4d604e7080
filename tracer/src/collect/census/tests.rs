use proptest::prelude::*;
use tracer_model::census::{Reference, Referrer};
use tracer_model::history::History;
use tracer_model::{Gap, Pid};

use super::fake::{FakeNode, Propagation, STAGING, device};
use crate::collect::tests::{report_on, snapshot};
use crate::kernel::{Address, Pointer};

fn pids(references: &[&Reference]) -> Vec<Pid> {
    let each = references.iter().filter_map(|found| match &found.referrer {
        Referrer::Task(task, _) => Some(task.pid),
        _ => None,
    });
    each.collect()
}

#[test]
fn a_copy_is_found_with_its_path_and_its_namespaces_process() {
    let mut node = FakeNode::new();
    let copy = node.copy(70, Propagation::Private);
    node.unmount(node.own.volume, false);

    let census = node.census();

    assert_eq!(census.filesystems[&node.filesystem].mounts, [copy.volume]);
    assert_eq!(census.mounts.path(copy.volume).bytes, STAGING.as_bytes());
    assert_eq!(pids(&census.keepers_of(copy.volume)), [Pid(70)]);
    assert_eq!(
        (census.unexplained_opens(device(&census)), census.gaps.len()),
        (0, 0)
    );
}

#[test]
fn a_detached_mount_is_kept_by_whoever_has_a_file_on_it() {
    let node = FakeNode::new();
    node.task(70, "bystander", node.own.address);
    node.open(
        node.task(71, "holder", node.own.address),
        Some(node.own.volume),
    );
    node.unmount(node.own.volume, true);

    assert_eq!(pids(&node.census().keepers_of(node.own.volume)), [Pid(71)]);
}

#[test]
fn the_open_count_is_the_kernels_and_the_rest_is_unexplained() {
    let node = FakeNode::new();
    node.open(node.task(70, "database", node.own.address), None);
    node.set_open_count(4);

    let census = node.census();

    assert_eq!(
        (
            device(&census).open_count,
            census.unexplained_opens(device(&census))
        ),
        (4, 2)
    );
}

#[test]
fn whoever_only_one_pass_sees_is_not_named() {
    let node = FakeNode::new();
    node.open(
        node.task(70, "holder", node.own.address),
        Some(node.own.volume),
    );
    let slot = node.open(
        node.task(71, "passer-by", node.own.address),
        Some(node.own.volume),
    );
    node.unmount(node.own.volume, true);
    let file = node.pages().get(slot).unwrap().0;
    let mut values = [0, file].into_iter().cycle();
    node.pages().on_pass = Some(Box::new(move |pages| {
        pages.set(slot, &[(0, values.next().unwrap())]);
    }));

    assert_eq!(pids(&node.census().keepers_of(node.own.volume)), [Pid(70)]);
}

#[test]
fn a_list_that_goes_in_circles_makes_the_census_incomplete() {
    let mut node = FakeNode::new();
    let link = node
        .copy(70, Propagation::Private)
        .volume
        .member(node.layout.mount_superblock_link);
    node.pages().set(link, &[(0, link.0)]);

    assert_eq!(Vec::from_iter(node.census().gaps), [Gap::FilesystemMounts]);
}

#[test]
fn the_prefilter_does_not_clear_a_volume_whose_mounts_cannot_be_read() {
    let mut node = FakeNode::new();
    let copy = node.copy(70, Propagation::Slave);
    assert!(node.passes_the_prefilter());

    let link = copy.volume.member(node.layout.mount_superblock_link);
    node.pages().set(link, &[(0, link.0)]);

    assert!(!node.passes_the_prefilter());
}

#[test]
fn the_prefilter_does_not_clear_a_copy_that_follows_another_group() {
    let mut node = FakeNode::new();
    let copy = node.copy(70, Propagation::Private);
    node.pages().set(copy.root, &[(node.layout.mount_group, 2)]);

    assert!(!node.passes_the_prefilter());
}

#[test]
fn a_device_is_not_called_free_because_nothing_could_be_read() {
    let node = FakeNode::new();
    node.pages().current_task = Address::NULL;

    let census = node.census();

    assert!(census.devices.is_empty() && !census.gaps.is_empty());
}

#[test]
fn children_that_cannot_be_listed_make_the_census_incomplete() {
    let mut node = FakeNode::new();
    node.mount_below(node.own);
    node.mount_below(node.own);
    let first = node
        .pages()
        .get(node.own.volume.member(node.layout.mount_children))
        .unwrap();
    node.pages().set(first, &[(0, first.0)]);

    assert_eq!(Vec::from_iter(node.census().gaps), [Gap::ChildMounts]);
}

#[test]
fn a_read_that_the_kernel_refuses_is_a_gap() {
    let node = FakeNode::new();
    node.pages().refuses = true;

    assert!(node.census().gaps.contains(&Gap::Reader));
}

#[test]
fn an_attribute_that_is_there_and_cannot_be_read_is_a_gap() {
    let node = FakeNode::new();
    std::fs::create_dir(node.in_sysfs().join("dm/suspended")).unwrap();

    assert_eq!(Vec::from_iter(node.census().gaps), [Gap::Sysfs]);
}

#[test]
fn a_filesystem_on_a_device_that_sysfs_lacks_is_a_gap() {
    let node = FakeNode::new();
    std::fs::remove_dir_all(node.in_sysfs()).unwrap();

    assert_eq!(
        Vec::from_iter(node.collector().node_summary().gaps),
        [Gap::UnlistedDevice]
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Freed memory is reused, so any word can come to hold any other.
    #[test]
    fn a_census_of_damaged_memory_ends_and_invents_no_mount(damage in prop::collection::vec(any::<[prop::sample::Index; 2]>(), 1..6)) {
        let mut node = FakeNode::new();
        let copies = [Propagation::Private, Propagation::Slave].map(|propagation| node.copy(70, propagation));
        node.mount_below(copies[1]);
        node.open(node.task(71, "holder", node.own.address), Some(node.own.volume));
        node.unmount(node.own.volume, true);
        for [victim, source] in damage {
            let mut pages = node.pages();
            let (victim, source) = (*victim.get(&pages.written), *source.get(&pages.written));
            let value = pages.get(source).unwrap();
            pages.set(victim, &[(0, value.0)]);
        }

        let census = node.census();

        for (&address, filesystem) in &census.filesystems {
            for &mount in &filesystem.mounts {
                prop_assert_eq!(census.mounts.get(mount).map(|found| found.filesystem), Some(address));
            }
        }
        if let Some(open_count) = census.devices.values().next().map(|device| device.open_count) {
            let report = report_on(&snapshot(&node, census, &History::default()));
            prop_assert_eq!(report.device.unwrap().open_count, open_count);
        }
    }
}
