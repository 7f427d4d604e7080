//! Which overlay each of the kernel's private mounts is a layer of.
//!
//! overlayfs is a module, which may have no BTF. Then its layout is recognised, and checked.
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
    let infos = kernel.pointers(&overlays, layout.superblock_info);
    let layers = by_types(kernel, &infos).unwrap_or_else(|| by_recognition(kernel, &infos));
    let each = overlays
        .into_iter()
        .zip(layers)
        .flat_map(|(overlay, layers)| {
            let mounts = layers.into_iter();
            mounts.map(move |vfsmount| (vfsmount.container(layout.mount_vfsmount), overlay))
        });
    each.collect()
}

/// For each `ovl_fs`, the `vfsmount` of each layer.
fn by_types(kernel: &Kernel, infos: &[Address]) -> Option<Vec<Vec<Address>>> {
    let types = infos.first().map(|_| kernel.modules.overlay())?;
    let (size, member) = types.layer_size.zip(types.layer_mount)?;
    let rows = kernel.rows(infos, [types.count?, types.layers?]);
    let each = rows.into_iter().map(|row| {
        let [count, array] = row.unwrap_or_default();
        let layers = (0..count.u32()).take(MAX_LAYERS);
        let layers = layers.map(|index| array.address().member(index.wrapping_mul(size)));
        kernel.pointers(&layers.collect::<Vec<_>>(), member)
    });
    Some(each.collect())
}

fn by_recognition(kernel: &Kernel, infos: &[Address]) -> Vec<Vec<Address>> {
    let layers = |head: Option<[Word; 4]>| {
        let [count, rest @ ..] = head?;
        let mut pointers = rest.into_iter().map(Word::address);
        let array = pointers.find(|pointer| pointer.is_plausible())?;
        vfsmounts(kernel, array, count.u32() as usize)
    };
    let heads = kernel.rows(infos, [0, 8, 16, 24]).into_iter();
    heads.map(|head| layers(head).unwrap_or_default()).collect()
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
