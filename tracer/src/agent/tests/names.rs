//! A volume's name and path, where no scan finds the node to have it mounted.

use std::fs;

use tracer_model::{Report, Volume};

use super::running::{BOOT, Running, SETTLE, after};
use super::world::Step::{self, Bind, End, NodeMounts, NodeUnmounts};
use super::world::World;
use crate::collect::census::fake::Directory::{Plain, Staging};
use crate::collect::census::fake::{NUMBER, STAGING};
use crate::kernel::event::EventKind;

/// The container has it at `/data`, which says nothing.
const BRIEF: [Step; 3] = [NodeMounts(Staging), Bind, NodeUnmounts];

fn at_once(world: &mut World, agent: &mut Running, steps: &[Step]) {
    for &step in steps {
        world.take(step, [agent.host()]);
    }
}

fn names(report: &Report) -> Vec<&str> {
    report.volume.iter().flat_map(Volume::names).collect()
}

#[test]
fn a_volume_that_is_staged_between_two_scans_has_its_name_and_path() {
    let (mut world, mut agent) = after(&[]);
    at_once(&mut world, &mut agent, &BRIEF);
    agent.run_for(SETTLE);

    let report = agent.successor(&world.node, BOOT).report();

    assert_eq!(names(&report), ["pvc-1"]);
    assert_eq!(report.mount_path.as_deref(), Some(STAGING));
}

#[test]
fn a_device_does_not_get_the_name_of_the_last_that_had_its_number() {
    let (mut world, mut agent) = after(&[]);
    at_once(&mut world, &mut agent, &BRIEF);
    at_once(&mut world, &mut agent, &[End(0)]);
    for event in [EventKind::DeviceGone, EventKind::DeviceAdded] {
        agent.host().send(500, "dmsetup", event(NUMBER));
    }
    at_once(&mut world, &mut agent, &[NodeMounts(Plain)]);
    agent.run_for(SETTLE);

    assert_eq!(agent.report().volume, None);
}

#[test]
fn a_name_that_could_not_be_read_is_tried_again_by_the_next_agent() {
    let (mut world, mut agent) = after(&[]);
    let file = world.node.file(STAGING).with_file_name("vol_data.json");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, r#"{"volumeHa"#).unwrap();
    at_once(&mut world, &mut agent, &BRIEF);
    agent.run_for(SETTLE);
    assert!(!agent.successor(&world.node, BOOT).report().complete);

    fs::write(&file, r#"{"volumeHandle":"handle-1"}"#).unwrap();
    let report = agent.successor(&world.node, BOOT).report();

    assert!(report.complete);
    assert_eq!(names(&report), ["pvc-1", "handle-1"]);
}
