//! Random namespaces, binds and changes of propagation around one volume.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use rustix::mount::{
    MountFlags, MountPropagationFlags as Change, UnmountFlags, mount, mount_bind,
    mount_bind_recursive, mount_change, unmount,
};

use crate::namespace::{Entry, Namespace, table};

const CHANGES: [Change; 3] = [Change::PRIVATE, Change::DOWNSTREAM, Change::SHARED];
/// Below the base. The volume has the directories `x` and `y` too, so any of these can exist.
pub const PLACES: [&str; 9] = [
    "", "/x", "/y", "/x/x", "/x/y", "/y/x", "/y/y", "/x/x/x", "/x/x/y",
];
const VOLUME: &str = "/x/x";

/// The `SplitMix64` generator.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        usize::try_from(mixed ^ mixed >> 31).unwrap() % bound
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}

pub struct Arrangement<'a> {
    base: &'a str,
    /// The node's own comes first.
    pub namespaces: Vec<Namespace>,
    pub recipe: Vec<String>,
}

impl<'a> Arrangement<'a> {
    pub fn build(dice: &mut Dice, base: &'a str, device: &str) -> Self {
        mount("base", base, "tmpfs", MountFlags::empty(), None).unwrap();
        for place in PLACES {
            fs::create_dir_all(format!("{base}{place}")).unwrap();
        }
        let mut this = Self {
            base,
            namespaces: vec![Namespace::node()],
            recipe: Vec::new(),
        };
        for _ in 0..dice.below(3) {
            this.step(dice);
        }
        let mounted = mount(
            device,
            format!("{base}{VOLUME}"),
            "ext4",
            MountFlags::empty(),
            None,
        );
        this.recipe
            .push(format!("the node mounts the volume: {mounted:?}"));
        this.copy(dice, 0);
        for _ in 0..2 + dice.below(8) {
            this.step(dice);
        }
        this
    }

    fn copy(&mut self, dice: &mut Dice, parent: usize) {
        let change = dice.pick(&[
            Change::PRIVATE,
            Change::DOWNSTREAM,
            Change::DOWNSTREAM,
            Change::SHARED,
        ]);
        self.recipe.push(format!("{parent} is copied, {change:?}"));
        self.namespaces
            .push(self.namespaces[parent].copy(self.base, change));
    }

    /// Many steps fail, as a change of something that is no mount does. That is as good as none.
    fn step(&mut self, dice: &mut Dice) {
        let actor = dice.below(self.namespaces.len());
        let [from, to] =
            [&PLACES[..], &PLACES[1..]].map(|places| format!("{}{}", self.base, dice.pick(places)));
        let (kind, change) = (
            dice.below(8),
            dice.pick(&CHANGES) | dice.pick(&[Change::empty(), Change::REC]),
        );
        if kind < 2 {
            return self.copy(dice, actor);
        }
        let done = self.namespaces[actor].run(move || match kind {
            2 => format!("bind {from} {to}: {:?}", mount_bind(&from, &to)),
            3 | 4 => format!("rbind {from} {to}: {:?}", mount_bind_recursive(&from, &to)),
            5 => format!(
                "tmpfs {to}: {:?}",
                mount("other", &to, "tmpfs", MountFlags::empty(), None)
            ),
            _ => format!("{change:?} {from}: {:?}", mount_change(&from, change)),
        });
        self.recipe.push(format!("{actor} does {done}"));
    }

    /// The id of every mount, in every namespace.
    pub fn all_mounts(&self) -> BTreeSet<u64> {
        let entries = self.namespaces.iter().flat_map(|it| it.run(table));
        entries.map(|entry| entry.id).collect()
    }

    pub fn take_down(self) {
        let base = self.base;
        drop(self);
        while unmount(base, UnmountFlags::DETACH).is_ok() {}
    }

    pub fn copies(&self, number: &str) -> Vec<u64> {
        let entries = self.namespaces[1..]
            .iter()
            .flat_map(|namespace| namespace.run(table));
        entries
            .filter(|entry| entry.device == number)
            .map(|entry| entry.id)
            .collect()
    }
}

/// Unmounts all of the node's mounts of the volume, and first whatever is below them, deepest first.
/// Returns false if one lies hidden under something else, where no unmount can name it.
pub fn unmount_on_node(number: &str) -> bool {
    loop {
        let entries: BTreeMap<_, _> = table().into_iter().map(|entry| (entry.id, entry)).collect();
        let depth = |entry: &Entry| {
            let lineage: Vec<_> =
                std::iter::successors(Some(entry), |entry| entries.get(&entry.parent))
                    .take(200)
                    .collect();
            lineage.iter().rposition(|entry| entry.device == number)
        };
        let Some((_, victim)) = entries
            .values()
            .filter_map(|entry| Some((depth(entry)?, entry)))
            .max_by_key(|&(depth, _)| depth)
        else {
            return true;
        };
        if !victim.is_visible() || unmount(&victim.path, UnmountFlags::empty()).is_err() {
            return false;
        }
    }
}
