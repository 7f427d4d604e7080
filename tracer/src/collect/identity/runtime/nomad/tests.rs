use bytes::BufMut as _;
use proptest::prelude::*;
use serde_json::json;

use super::{bolt, parse_allocation};
use crate::collect::identity::fixtures::{Node, UID};
use crate::collect::identity::runtime::tests::is_unreadable;

const PAGE: u32 = 512;
const CGROUP: &str = "/nomad.slice/share.slice/$UID.web.scope";

/// A page whose elements are a key with either a value or, in a branch, a page number.
fn page(id: u64, kind: u16, elements: &[(&str, &[u8])]) -> Vec<u8> {
    let size = |length: usize| u32::try_from(length).unwrap();
    let (mut page, mut data) = (Vec::new(), Vec::new());
    page.put_u64_ne(id);
    page.put_u16_ne(kind);
    page.put_u16_ne(elements.len().try_into().unwrap());
    page.put_u32_ne(0);
    for (index, (key, value)) in elements.iter().enumerate() {
        let position = size((elements.len() - index) * 16 + data.len());
        data.put_slice(key.as_bytes());
        if kind == bolt::LEAF {
            for field in [0, position, size(key.len()), size(value.len())] {
                page.put_u32_ne(field);
            }
            data.put_slice(value);
        } else {
            page.put_u32_ne(position);
            page.put_u32_ne(size(key.len()));
            page.put_slice(value);
        }
    }
    [page, data].concat()
}

fn meta(id: u64, root: u64, transaction: u64) -> Vec<u8> {
    let mut meta = page(id, 4, &[]);
    for field in [bolt::MAGIC, 2, PAGE, 0] {
        meta.put_u32_ne(field);
    }
    for field in [root, 0, 0, 0, transaction] {
        meta.put_u64_ne(field);
    }
    meta
}

/// A client's state with a stale meta page, a branch and an inline bucket.
fn state() -> Vec<u8> {
    let allocation =
        json!({"Job": {"Env": {"KEY": "secret"}}, "JobID": "shop", "Namespace": "prod"});
    let record = rmp_serde::to_vec(&json!({ "Alloc": allocation })).unwrap();
    let inline = [vec![0; 16], page(0, bolt::LEAF, &[("alloc", &record)])].concat();
    let [three, four, five] = [3u64, 4, 5].map(u64::to_ne_bytes);
    let pages = [
        meta(0, 4, 6),
        meta(1, 2, 7),
        page(2, bolt::LEAF, &[("allocations", &[three, [0; 8]].concat())]),
        page(3, bolt::BRANCH, &[("0", &four), ("1", &five), ("2", &four)]),
        page(4, bolt::LEAF, &[]),
        page(5, bolt::LEAF, &[("1", b""), (UID, &inline)]),
    ];
    let padded = pages.into_iter().flat_map(|mut page| {
        page.resize(PAGE as usize, 0);
        page
    });
    padded.collect()
}

fn node_with(state: &[u8]) -> Node {
    let node = Node::new();
    std::fs::write(node.path("/srv/my nomad/client/state.db"), state).unwrap();
    node.write(
        "/proc/1/mountinfo",
        r"90 25 0:50 / /srv/my\040nomad/alloc/$UID/web/secrets rw shared:7 - tmpfs tmpfs rw",
    );
    node
}

#[test]
fn an_exec_task_has_its_job_and_its_own_binds() {
    let node = node_with(&state());
    for (task, flags) in [("sidecar", libc::MS_SLAVE), ("web", libc::MS_PRIVATE)] {
        let mounts = json!([
            {"source": "proc", "destination": "/proc", "device": "proc", "propagation_flags": null},
            {"source": "/mnt", "destination": "/host", "device": "bind", "propagation_flags": [flags]},
        ]);
        node.write(
            &format!("/srv/my nomad/alloc/$UID/alloc/container/{task}_1/state.json"),
            &json!({"config": {"rootfs": format!("/x/{task}"), "mounts": mounts}}).to_string(),
        );
    }
    let task = node.workload(CGROUP);
    assert_eq!(
        task.to_string(),
        "Nomad job prod/shop, task web (allocation 1a2b3c4d)"
    );
    assert_eq!(
        task.binds,
        [crate::collect::identity::Bind::new(
            "/mnt", "/host", "rprivate"
        )]
    );
}

#[test]
fn a_container_is_a_task_only_with_the_allocation_bound_into_it() {
    let node = node_with(&state());
    let shown = |source: &str| {
        let record = json!({"Name": "/web-$UID", "MountPoints": {"/alloc": {"Source": source}}});
        node.write(
            "/var/lib/docker/containers/$ID/config.v2.json",
            &record.to_string(),
        );
        node.workload("/docker/$ID").to_string()
    };
    assert_eq!(
        shown("/srv/my nomad/alloc/$UID/alloc"),
        "Nomad job prod/shop, task web (allocation 1a2b3c4d)"
    );
    assert_eq!(shown("/srv/other"), format!("Docker container web-{UID}"));
}

#[test]
fn the_data_directory_can_have_any_name() {
    let node = Node::new();
    std::fs::write(node.path("/a\tb\\c/client/state.db"), state()).unwrap();
    node.write(
        "/proc/1/mountinfo",
        r"90 25 0:50 / /a\011b\134c/alloc/$UID/web/secrets rw - tmpfs tmpfs rw",
    );
    assert_eq!(node.workload(CGROUP).job.as_deref(), Some("shop"));
}

#[test]
fn a_bad_executor_state_leaves_the_binds_unknown_and_a_bad_database_does_not() {
    let node = node_with(b"damaged");
    assert!(!is_unreadable(&node, CGROUP));
    node.write(
        "/srv/my nomad/alloc/$UID/alloc/container/web_1/state.json",
        "{",
    );
    assert!(is_unreadable(&node, CGROUP));
}

#[test]
fn a_tree_that_loops_costs_only_the_job() {
    let mut state = state();
    let cycle = page(3, bolt::BRANCH, &[("0", &3u64.to_ne_bytes())]);
    state[3 * PAGE as usize..][..cycle.len()].copy_from_slice(&cycle);
    let task = node_with(&state).workload(CGROUP);
    assert_eq!(task.to_string(), "Nomad task web (allocation 1a2b3c4d)");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damaged_state_never_costs_the_task(
        damage in prop::collection::vec((0..6usize, 0..96usize, any::<u8>()), 1..6),
        length in 2048..4096usize,
    ) {
        let mut state = state();
        for (page, offset, byte) in damage {
            state[page * PAGE as usize + offset] = byte;
        }
        state.truncate(length);
        let task = node_with(&state).workload(CGROUP);
        prop_assert_eq!(task.task.as_deref(), Some("web"));
    }

    #[test]
    fn noise_is_no_allocation(nesting in 0..5000usize, noise: Vec<u8>) {
        let record = [b"\x81\xa1x", &vec![0x91; nesting][..], &noise].concat();
        prop_assert!(parse_allocation(&record).is_none());
    }
}
