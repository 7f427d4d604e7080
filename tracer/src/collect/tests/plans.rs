//! What a release's plan makes of a snapshot that lacks something.

use tracer_model::history::{History, MountCreation, MountEvent};
use tracer_model::plan::{Goal, Reason, Release, automatic, plan};
use tracer_model::{Gap, Subject, Workload};

use super::{failures, held, refusals, replayed, snapshot};
use crate::collect::census::Scope;
use crate::collect::census::fake::{Directory, FakeNode, Propagation, device};
use crate::events::fake::actor;
use crate::kernel::Address;

#[test]
fn any_gap_refuses_a_release() {
    let node = FakeNode::leaked();
    assert_eq!(
        refusals(&snapshot(&node, node.census(), &History::default())),
        []
    );
    for gap in [
        Gap::NamesLate,
        Gap::NamesUnreadable,
        Gap::HolderLeft,
        Gap::AgentSilent,
    ] {
        let mut snapshot = snapshot(&node, node.census(), &History::default());
        snapshot.gaps.insert(gap);
        assert_eq!(refusals(&snapshot), [Reason::Incomplete], "{gap}");
    }
}

#[test]
fn a_crowd_of_users_is_not_met_by_trying_again() {
    let node = FakeNode::leaked();
    let mut snapshot = snapshot(&node, node.census(), &History::default());
    snapshot.census.gaps.insert(Gap::TooManyUsers);
    let refusal = &plan(&snapshot, held(&snapshot.census), Goal::Free).refusals[0];
    assert!(refusal.instead.contains("fewer volumes"), "{refusal:?}");
}

#[test]
fn a_container_whose_binds_are_unknown_keeps_its_mounts_outside_volume_directories() {
    let node = FakeNode::leaked();
    let mut snapshot = snapshot(&node, node.census(), &History::default());
    let container = Workload {
        container_id: Some("c".into()),
        ..Workload::default()
    };
    let unnamed = snapshot.workloads.insert(Address::NULL, container.into());
    assert_eq!((unnamed, refusals(&snapshot)), (None, vec![]));

    for dentry in snapshot
        .census
        .mounts
        .dentries
        .values_mut()
        .filter(|dentry| *dentry.name == *b"plugins")
    {
        dentry.name = b"data"[..].into();
    }
    assert_eq!(refusals(&snapshot), [Reason::OwnVolume]);
    snapshot.workloads.clear();
    assert_eq!(refusals(&snapshot), []);
}

#[test]
fn an_agents_history_is_adopted_only_for_the_very_same_mounts() {
    let mut node = FakeNode::new();
    let copy = node.copy(70, Propagation::Private);
    node.unmount(node.own.volume, false);
    let census = node.census();
    let (id, namespace) = (
        census.mounts.get(copy.volume).unwrap().id,
        census.namespaces[&copy.address].inode,
    );
    let mut history = failures(&census, &[]);
    let event = MountEvent {
        namespace,
        parent_group: 0,
        actor: actor(70, "mount"),
    };
    history.mounted(
        id,
        MountCreation {
            mount: copy.volume,
            event,
        },
        None,
    );
    let agents = replayed(&snapshot(&node, census, &history));
    let adopted = |node: &FakeNode| {
        let mut own = snapshot(node, node.census(), &History::default());
        own.adopt_history(&agents);
        own
    };

    let own = adopted(&node);
    assert_eq!(
        (own.history.mounts[&id].mount, refusals(&own)),
        (copy.volume, vec![])
    );

    node.change(copy);
    assert_eq!(refusals(&adopted(&node)), []);

    node.pages()
        .set(copy.volume, &[(node.layout.mount_serial, 1 << 40)]);
    assert_eq!(refusals(&adopted(&node)), [Reason::Incomplete]);
}

#[test]
fn a_change_in_a_namespace_matters_only_where_a_reused_id_could_cost_data() {
    for (unique_ids, directory, matters) in [
        (true, Directory::Staging, false),
        (true, Directory::Plain, false),
        (false, Directory::Staging, false),
        (false, Directory::Plain, true),
    ] {
        let mut node = FakeNode::unmounted(unique_ids);
        node.start_filesystem();
        let (space, ..) = node.unshare(70, false);
        node.copy_volume(space, directory);
        let take = |node: &FakeNode| snapshot(node, node.census(), &History::default());
        let before = take(&node);
        let mut release = Release::new(&before, before.subjects[0], Goal::Free).unwrap();
        assert!(release.is_planned(), "{release:?}");

        node.change(space);

        let mut now = take(&node);
        release.confirm_by(&now);
        let reasons: Vec<_> = release.refusals.iter().map(|it| it.reason).collect();
        let expected = |reason| Vec::from_iter(matters.then_some(reason));
        assert_eq!(
            reasons,
            expected(Reason::Changed),
            "{unique_ids} {directory:?}"
        );
        now.adopt_history(&replayed(&before));
        assert_eq!(refusals(&now), expected(Reason::Incomplete));
    }
}

#[test]
fn a_holder_that_has_exited_since_the_census_is_given_no_name() {
    let node = FakeNode::new();
    let task = node.task(70, "database", node.own.address);
    node.open(task, None);
    node.set_open_count(2);
    let census = node.census();
    node.end_task(task);

    let snapshot = snapshot(&node, census, &History::default());

    assert_eq!(Vec::from_iter(snapshot.gaps), [Gap::HolderLeft]);
}

#[test]
fn a_holder_that_has_exited_holds_up_the_release_of_its_own_copies_alone() {
    let mut node = FakeNode::new();
    node.copy(70, Propagation::Private);
    let other = node.copy(71, Propagation::Private);
    let leaving = node.task(69, "pod", other.address);
    let cgroups = node.pages().allocate();
    node.pages()
        .set(leaving, &[(node.layout.task_cgroups, cgroups.0)]);
    let mut collector = node.collector();
    let subjects = vec![Subject::Device(device(&node.census()).info.key)];
    let census = collector.census(&subjects, Scope::Release);
    node.end_task(leaving);
    let other = census.namespaces[&other.address].serial;

    let snapshot = snapshot(&node, census, &History::default());

    assert_eq!(Vec::from_iter(&snapshot.gaps), [&Gap::HolderLeft]);
    let plan = |wanted: &dyn Fn(u64) -> bool| {
        let plan = automatic(&snapshot, device(&snapshot.census), wanted);
        (plan.steps.len(), plan.refusals.first().map(|it| it.reason))
    };
    assert_eq!(plan(&|serial| serial != other), (1, None));
    assert_eq!(plan(&|_| true), (0, Some(Reason::Incomplete)));
}
