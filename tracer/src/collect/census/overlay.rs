//! Which overlay each of the kernel's private mounts is a layer of.
//!
//! overlayfs is a module, which may have no BTF, so its layout is recognised and then checked.
//! `struct ovl_fs` starts with the number of layers and, a word or two on, their array. Each layer
//! starts with its `vfsmount` and has its own index as the fourth word:
//! <https://github.com/torvalds/linux/blob/v6.12/fs/overlayfs/ovl_entry.h>. A layer
//! that is not recognised shows as an unexplained mount.

use rustc_hash::FxHashMap;

use super::superblocks::{Superblocks, magic};
use crate::kernel::{Address, Kernel, Pointer, Word};

const MAX_LAYERS: usize = 512;
const INDEX_WORD: usize = 3;

/// The overlay's superblock, by the mount of each layer.
pub(super) fn layers(kernel: &Kernel, superblocks: &Superblocks) -> FxHashMap<Address, Address> {
    let layout = &kernel.layout;
    let overlays: Vec<_> = superblocks.of_kind(magic::OVERLAY).collect();
    let heads = kernel.rows(
        &kernel.pointers(&overlays, layout.superblock_info),
        [0, 8, 16, 24],
    );
    let mut owners = FxHashMap::default();
    for (overlay, head) in overlays.into_iter().zip(heads) {
        let Some([count, rest @ ..]) = head else {
            continue;
        };
        let array = rest
            .into_iter()
            .map(Word::address)
            .find(|pointer| pointer.is_plausible());
        let vfsmounts = array.and_then(|array| vfsmounts(kernel, array, count.u32() as usize));
        for vfsmount in vfsmounts.into_iter().flatten() {
            owners.insert(vfsmount.container(layout.mount_vfsmount), overlay);
        }
    }
    owners
}

fn vfsmounts(kernel: &Kernel, array: Address, count: usize) -> Option<Vec<Address>> {
    if !(2..=MAX_LAYERS).contains(&count) {
        return None;
    }
    (INDEX_WORD + 1..=8).find_map(|words| {
        let all = kernel.array(array, count * words);
        let layers = all.chunks_exact(words);
        let numbered = layers
            .clone()
            .enumerate()
            .all(|(index, layer)| layer[INDEX_WORD].u32() as usize == index);
        (numbered && layers.len() == count)
            .then(|| layers.map(|layer| layer[0].address()).collect())
    })
}
