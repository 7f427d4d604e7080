//! The prediction of which copies survive the node's unmount, checked against the kernel itself.

mod namespace;

use std::{collections::BTreeMap, fs};

use rustix::mount::{
    MountFlags, MountPropagationFlags as Change, UnmountFlags, mount, mount_bind,
    mount_bind_recursive, mount_change, unmount,
};
use scenarios::{Agent, Kind, Process, Report, Scratch, Volume, sh};

use self::namespace::{Entry, Namespace, table};

const SEED: u64 = 10116;
const ARRANGEMENTS: usize = 500;
const CHANGES: [Change; 3] = [Change::PRIVATE, Change::DOWNSTREAM, Change::SHARED];
/// Below the base. The volume has the directories `x` and `y` too, so any of these can exist.
const PLACES: [&str; 9] = [
    "", "/x", "/y", "/x/x", "/x/y", "/y/x", "/y/y", "/x/x/x", "/x/x/y",
];
const VOLUME: &str = "/x/x";

/// The `SplitMix64` generator.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        usize::try_from(mixed ^ mixed >> 31).unwrap() % bound
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}

struct Arrangement<'a> {
    base: &'a str,
    /// The node's own comes first.
    namespaces: Vec<Namespace>,
    recipe: Vec<String>,
}

impl<'a> Arrangement<'a> {
    fn build(dice: &mut Dice, base: &'a str, device: &str) -> Self {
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

    fn copies(&self, number: &str) -> Vec<u64> {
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
fn unmount_on_node(number: &str) -> bool {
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

#[test]
fn random_arrangements_lose_exactly_the_copies_that_were_predicted() {
    let volume = Volume::mounted();
    let number = sh(format!(
        "cd {}; mkdir -p x/x y/x x/y y/y; cat /sys/block/{}/dev",
        volume.mount_point(),
        volume.sysfs_name()
    ));
    // With this the filesystem stays alive, which makes each mount of it cheap.
    let _anchor = Process::holding_by("open-tree", volume.mount_point());
    volume.unmount();
    let (_agent, base) = (Agent::start(), Scratch::new());
    let (mut dice, mut checked, mut fates) = (Dice(SEED), 0, [0, 0]);

    while checked < ARRANGEMENTS {
        let arrangement = Arrangement::build(&mut dice, base.path(), &volume.path());
        let before = arrangement.copies(&number);
        let on_node = table().iter().any(|entry| entry.device == number);
        let output = std::process::Command::new("busymount")
            .args(["why", volume.name(), "--all", "--json"])
            .output()
            .unwrap();
        if on_node && !before.is_empty() && unmount_on_node(&number) {
            let report = Report::from_json(serde_json::from_slice(&output.stdout).unwrap());
            let copies = report
                .holders_of_kind(Kind::Mount)
                .into_iter()
                .filter(|mount| mount.field("path").is_string());
            let predicted: BTreeMap<_, _> = copies
                .filter_map(|mount| {
                    Some((
                        mount.field("mount_id").as_u64()?,
                        mount.field("survives_unmount").as_bool()?,
                    ))
                })
                .collect();
            let after = arrangement.copies(&number);
            let actual: BTreeMap<_, _> =
                before.iter().map(|id| (*id, after.contains(id))).collect();
            assert_eq!(
                predicted, actual,
                "arrangement {checked}: {:#?}",
                arrangement.recipe
            );
            for &survived in actual.values() {
                fates[usize::from(survived)] += 1;
            }
            checked += 1;
        }
        drop(arrangement);
        while unmount(base.path(), UnmountFlags::DETACH).is_ok() {}
    }
    println!("{} copies went and {} survived", fates[0], fates[1]);
    assert!(fates.iter().all(|&count| count > ARRANGEMENTS / 2));
}
