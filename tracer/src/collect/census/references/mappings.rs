//! The files that address spaces have mapped. `/proc/PID/maps` would wait for a lock that a task
//! stuck on a dead device may hold.

use std::collections::BTreeSet;

use crate::kernel::layout::groups::MapleTrees;
use crate::kernel::{Address, Kernel, Pointer, Word};

// A maple node is 256 bytes: its parent, then the upper bound of each slot but the last, then the
// slots. The pointer to it carries its type in the low byte:
// <https://github.com/torvalds/linux/blob/v6.12/include/linux/maple_tree.h>
const NODE_SIZE: usize = 256;
const LEAF: u64 = 1;
const RANGE: u64 = 2;
const ALLOCATION_RANGE: u64 = 3;
const MAX_HEIGHT: usize = 8;
/// Only a node that was freed and reused under the walk makes a level this wide.
const MAX_WIDTH: usize = 1 << 20;

/// Each mapped file, with the index of its address space. `cut` is told of each address space that
/// could not be read whole.
pub(super) fn files(
    kernel: &Kernel,
    spaces: &[Address],
    cut: &mut BTreeSet<usize>,
) -> Vec<(usize, Address)> {
    let layout = &kernel.layout;
    let Some(area) = kernel.needs(&layout.groups.mappings) else {
        return Vec::new();
    };
    let tree = layout.mm_tree.zip(layout.groups.maple_trees.get());
    let areas = match (tree, layout.mm_areas.zip(layout.area_next)) {
        (Some((root, nodes)), _) => in_trees(kernel, nodes, &kernel.pointers(spaces, root), cut),
        (None, Some((first, next))) => in_lists(kernel, spaces, first, next, cut),
        (None, None) => {
            kernel.note_unreadable_group();
            Vec::new()
        }
    };
    let addresses: Vec<_> = areas.iter().map(|&(_, area)| area).collect();
    let rows = kernel.rows(&addresses, [area.area_mm, area.area_file]);
    let files = areas.into_iter().zip(rows).filter_map(|((index, _), row)| {
        let [space, file] = row?.map(Word::address);
        (space == spaces[index] && file != Address::NULL).then_some((index, file))
    });
    let mut files: Vec<_> = files.collect();
    // A library is several neighbouring mappings of one file.
    files.dedup();
    files
}

fn in_lists(
    kernel: &Kernel,
    spaces: &[Address],
    first: u32,
    next: u32,
    cut: &mut BTreeSet<usize>,
) -> Vec<(usize, Address)> {
    let mut found = Vec::new();
    for (index, space) in spaces.iter().enumerate() {
        match kernel.chain(space.member(first), next, |_| true) {
            Ok(areas) => found.extend(areas.into_iter().map(|area| (index, area))),
            Err(_) => cut.extend([index]),
        }
    }
    found
}

fn in_trees(
    kernel: &Kernel,
    nodes: &MapleTrees,
    roots: &[Address],
    cut: &mut BTreeSet<usize>,
) -> Vec<(usize, Address)> {
    // A process always has several mappings, so its root is a node and never a lone entry.
    let mut level: Vec<_> = roots
        .iter()
        .enumerate()
        .map(|(index, root)| (index, root.0, u64::MAX))
        .collect();
    let mut areas = Vec::new();
    for _ in 0..MAX_HEIGHT {
        let mut next = Vec::new();
        kernel.ranges(
            level.iter().map(|&(_, node, _)| Address(node & !0xff)),
            NODE_SIZE,
            |position, bytes| {
                let (index, node, maximum) = level[position];
                let kind = node >> 3 & 0xf;
                for (entry, bound) in entries(nodes, bytes, kind, maximum) {
                    if kind == LEAF && Address(entry).is_plausible() {
                        areas.push((index, Address(entry)));
                    } else if kind != LEAF && entry != 0 && next.len() < MAX_WIDTH {
                        next.push((index, entry, bound));
                    } else if kind != LEAF && entry != 0 {
                        cut.insert(index);
                    }
                }
            },
        );
        level = next;
    }
    areas
}

/// The slots that are in use, each with its upper bound. Those beyond may hold stale pointers.
fn entries(
    nodes: &MapleTrees,
    node: &[u8],
    kind: u64,
    maximum: u64,
) -> impl Iterator<Item = (u64, u64)> {
    // The layout has checked these counts.
    let (slots, first_slot) = match kind {
        LEAF | RANGE => (16, nodes.slots as usize),
        ALLOCATION_RANGE => (10, nodes.allocation_slots as usize),
        _ => (0, 0),
    };
    let first_pivot = nodes.pivots as usize;
    let mut ended = false;
    (0..slots).map_while(move |slot| {
        let pivot = if slot + 1 < slots {
            Word::at(node, first_pivot + slot * 8).0
        } else {
            maximum
        };
        let bound = if pivot == 0 && slot > 0 {
            maximum
        } else {
            pivot
        };
        let in_use = !std::mem::replace(&mut ended, bound >= maximum);
        in_use.then(|| (Word::at(node, first_slot + slot * 8).0, bound))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_past_the_last_bound_are_ignored() {
        let nodes = MapleTrees {
            pivots: 8,
            slots: 128,
            allocation_slots: 80,
        };
        let mut words = [0_u64; 32];
        words[1..3].copy_from_slice(&[0xfff, 0x1fff]);
        words[16..19].copy_from_slice(&[11, 22, 33]);
        let node: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        assert_eq!(
            entries(&nodes, &node, LEAF, 0x1fff).collect::<Vec<_>>(),
            [(11, 0xfff), (22, 0x1fff)]
        );
        assert_eq!(
            entries(&nodes, &node, LEAF, 0x9fff).last(),
            Some((33, 0x9fff))
        );
    }
}
