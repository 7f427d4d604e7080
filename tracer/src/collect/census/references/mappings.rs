//! The files that address spaces have mapped. `/proc/PID/maps` would wait for a lock that a task
//! stuck on a dead device may hold.

use std::collections::BTreeSet;

use crate::kernel::layout::groups::{MapleTrees, Mappings};
use crate::kernel::{Address, Kernel, Pointer, Word};

// A maple node is 256 bytes: its parent, then the upper bound of each slot but the last, then the
// slots. The pointer to it carries its type in the low byte:
// <https://github.com/torvalds/linux/blob/v6.12/include/linux/maple_tree.h>
const NODE_SIZE: usize = 256;
const LEAF: u64 = 1;
const RANGE: u64 = 2;
const ALLOCATION_RANGE: u64 = 3;
const MAX_HEIGHT: usize = 8;
/// How many nodes are read at a time.
const NODES: usize = 128;
/// The most nodes for one call. Only one that was freed and reused under the walk leads to more.
const MAX_NODES: usize = 1 << 22;

/// Each with the index of its address space.
type Indexed = Vec<(usize, Address)>;

/// Calls `each` with the mapped files, some at a time. Returns the address spaces that could not
/// be read whole.
pub(super) fn each_file(
    kernel: &Kernel,
    spaces: &[Address],
    each: &mut dyn FnMut(Indexed),
) -> BTreeSet<usize> {
    let (layout, mut cut) = (&kernel.layout, BTreeSet::new());
    let Some(&area) = kernel.needs(&layout.groups.mappings) else {
        return cut;
    };
    let mut found = |areas: &[(usize, Address)]| each(files_of(kernel, area, spaces, areas));
    let tree = layout.mm_tree.zip(layout.groups.maple_trees.get());
    match (tree, layout.mm_areas.zip(layout.area_next)) {
        (Some((root, nodes)), _) => {
            // A process always has several mappings, so its root is a node and never a lone entry.
            let roots = kernel.pointers(spaces, root).into_iter().enumerate();
            let roots: Vec<_> = roots.map(|(index, it)| (index, it.0, u64::MAX)).collect();
            let mut trees = Trees {
                kernel,
                nodes,
                left: MAX_NODES,
                cut: &mut cut,
                found: &mut found,
            };
            trees.descend(&roots, MAX_HEIGHT);
        }
        (None, Some((first, next))) => {
            for (index, space) in spaces.iter().enumerate() {
                match kernel.chain(space.member(first), next, |_| true) {
                    Ok(areas) => {
                        found(&areas.into_iter().map(|it| (index, it)).collect::<Vec<_>>());
                    }
                    Err(_) => cut.extend([index]),
                }
            }
        }
        (None, None) => kernel.note_unreadable_group(),
    }
    cut
}

fn files_of(
    kernel: &Kernel,
    layout: Mappings,
    spaces: &[Address],
    areas: &[(usize, Address)],
) -> Indexed {
    let addresses: Vec<_> = areas.iter().map(|&(_, area)| area).collect();
    let all = areas
        .iter()
        .zip(kernel.pointers(&addresses, layout.area_file));
    let mut all: Vec<_> = all.filter(|&(_, file)| file != Address::NULL).collect();
    // A library is several neighbouring mappings of one file.
    all.dedup_by_key(|&mut (&(index, _), file)| (index, file));
    // One that was freed under the walk may be another's by now.
    let addresses: Vec<_> = all.iter().map(|&(&(_, area), _)| area).collect();
    let owned = all
        .into_iter()
        .zip(kernel.pointers(&addresses, layout.area_mm));
    let files = owned.filter(|&((&(index, _), _), space)| space == spaces[index]);
    files
        .map(|((&(index, _), file), _)| (index, file))
        .collect()
}

struct Trees<'a, F> {
    kernel: &'a Kernel,
    nodes: &'a MapleTrees,
    /// How many more nodes may be read.
    left: usize,
    cut: &'a mut BTreeSet<usize>,
    found: F,
}

impl<F: FnMut(&[(usize, Address)])> Trees<'_, F> {
    /// Each node comes with the index of its address space, and its upper bound.
    fn descend(&mut self, level: &[(usize, u64, u64)], height: usize) {
        for batch in level.chunks(NODES).take_while(|_| height > 0) {
            let Some(left) = self.left.checked_sub(batch.len()) else {
                self.cut.extend(batch.iter().map(|node| node.0));
                continue;
            };
            self.left = left;
            let (mut next, mut areas) = (Vec::new(), Vec::new());
            let addresses = batch.iter().map(|&(_, node, _)| Address(node & !0xff));
            self.kernel.ranges(addresses, NODE_SIZE, |position, bytes| {
                let (index, node, maximum) = batch[position];
                let kind = node >> 3 & 0xf;
                for (entry, bound) in entries(self.nodes, bytes, kind, maximum) {
                    if kind == LEAF && Address(entry).is_plausible() {
                        areas.push((index, Address(entry)));
                    } else if kind != LEAF && entry != 0 {
                        next.push((index, entry, bound));
                    }
                }
            });
            (self.found)(&areas);
            self.descend(&next, height - 1);
        }
    }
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
