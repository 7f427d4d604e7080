//! The files that address spaces have mapped. `/proc/PID/maps` would wait for a lock that a task
//! stuck on a dead device may hold.

use std::collections::BTreeSet;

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
    let areas = match (layout.mm_tree, layout.mm_areas.zip(layout.area_next)) {
        (Some(root), _) => in_trees(kernel, &kernel.pointers(spaces, root), cut),
        (None, Some((first, next))) => in_lists(kernel, spaces, first, next, cut),
        (None, None) => {
            cut.extend(0..spaces.len());
            Vec::new()
        }
    };
    let addresses: Vec<_> = areas.iter().map(|&(_, area)| area).collect();
    let rows = kernel.rows(&addresses, [layout.area_mm, layout.area_file]);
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
                for (entry, bound) in entries(bytes, kind, maximum) {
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
fn entries(node: &[u8], kind: u64, maximum: u64) -> impl Iterator<Item = (u64, u64)> {
    let slots = match kind {
        LEAF | RANGE => 16,
        ALLOCATION_RANGE => 10,
        _ => 0,
    };
    let mut ended = false;
    (0..slots).map_while(move |slot| {
        let pivot = if slot + 1 < slots {
            Word::at(node, 8 + slot * 8).0
        } else {
            maximum
        };
        let bound = if pivot == 0 && slot > 0 {
            maximum
        } else {
            pivot
        };
        let in_use = !std::mem::replace(&mut ended, bound >= maximum);
        in_use.then(|| (Word::at(node, (slots + slot) * 8).0, bound))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_past_the_last_bound_are_ignored() {
        let mut words = [0_u64; 32];
        words[1..3].copy_from_slice(&[0xfff, 0x1fff]);
        words[16..19].copy_from_slice(&[11, 22, 33]);
        let node: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        assert_eq!(
            entries(&node, LEAF, 0x1fff).collect::<Vec<_>>(),
            [(11, 0xfff), (22, 0x1fff)]
        );
        assert_eq!(entries(&node, LEAF, 0x9fff).last(), Some((33, 0x9fff)));
    }
}
