//! The grammar of `mdadm`, `losetup` and `zpool`, as far as removals go.

use tracer_model::DeviceKind;

use super::Wanted;
use super::options::{Arguments, Syntax, Word};
use super::tools::{Parsed, each, short_only};

/// As of mdadm 4.4.
pub(super) fn mdadm(words: &[Vec<u8>]) -> Parsed {
    /// Each applies to the devices that follow it, up to the next.
    const ACTIONS: &str = "action= detail detail-platform dump= examine examine-badblocks examine-bitmap \
        kill-subarray= query readonly readwrite restore= run stop update-subarray= wait \
        wait-clean zero-superblock";
    const OTHERS: &str = "add add-journal add-spare alert= array-size= assemble assume-clean auto= \
        auto-detect backup-file= bitmap= bitmap-chunk= brief build chunk= cluster-confirm \
        config= consistency-policy= continue create daemonise daemonize data-offset= delay= \
        export fail failfast follow force freeze-reshape grow help help-options home-cluster= \
        homehost= increment= incremental invalid-backup layout= level= mail= manage metadata= \
        misc monitor name= no-degraded no-devices no-sharing nodes= nofailfast offroot oneshot \
        parity= path= pid-file= prefer= program= quiet raid-devices= raid-disks= re-add \
        rebuild-map remove replace rounding= scan set-faulty size= sparc2.2 spare-devices= \
        spare-disks= super-minor= syslog test udev-rules update= uuid= verbose version with \
        write-behind write-journal= write-mostly write-zeroes";
    let syntax = Syntax {
        short: "NUZcdeiklmnpuxz",
        optional: "",
        long: &[ACTIONS, OTHERS],
        abbreviations: true,
    };
    let arguments = Arguments::split(words, &syntax)?;
    let only_prints = ["help", "help-options", "version"];
    if !arguments.has("S", "stop") || only_prints.iter().any(|long| arguments.has("hV", long)) {
        return None;
    }
    if arguments.has("s", "scan") {
        return (arguments.operands.is_empty()).then(|| vec![Wanted::AllOf(DeviceKind::Raid)]);
    }
    // In this mode the first device is the array, and the others are its members.
    if arguments.has("", "manage") || matches!(arguments.in_order[..], [Word::Operand(_), ..]) {
        return each(arguments.operands.get(..1)?, Wanted::Device);
    }
    let is_action = |long| ACTIONS.split([' ', '=']).any(|action| action == long);
    let (mut arrays, mut stops) = (Vec::new(), false);
    for word in arguments.in_order {
        match word {
            Word::Short(letter) if b"DEQRSWXow".contains(&letter) => stops = letter == b'S',
            Word::Long(long) if is_action(long) => stops = long == "stop",
            Word::Operand(array) if stops => arrays.push(array),
            _ => {}
        }
    }
    each(&arrays, Wanted::Device)
}

/// As of util-linux 2.41.
pub(super) fn losetup(words: &[Vec<u8>]) -> Parsed {
    const LONG: &str = "all associated= detach= detach-all direct-io find help json list loop-ref= \
        noheadings nooverlap offset= output= output-all partscan raw read-only sector-size= \
        set-capacity= show sizelimit= verbose version";
    /// With any of these it removes nothing. Its exit code does not tell that from a removal.
    const EXCLUDED: &str = "all associated find help list offset output partscan read-only \
        set-capacity show sizelimit version";
    let syntax = Syntax {
        short: "Obcdjo",
        optional: "",
        long: &[LONG],
        abbreviations: true,
    };
    let arguments = Arguments::split(words, &syntax)?;
    if !arguments.are_among("DJLbdnv") || EXCLUDED.split(' ').any(|long| arguments.has("", long)) {
        return None;
    }
    match (
        arguments.value("d", "detach"),
        arguments.has("D", "detach-all"),
    ) {
        (Some(first), false) => each(
            &[&[first], &arguments.operands[..]].concat(),
            Wanted::Device,
        ),
        (None, true) => Some(vec![Wanted::AllOf(DeviceKind::Loop)]),
        _ => None,
    }
}

/// As of `OpenZFS` 2.3.
pub(super) fn zpool(words: &[Vec<u8>]) -> Parsed {
    let (command, words) = words.split_first()?;
    let arguments = short_only(words, "", "")?;
    match (command.as_slice(), &arguments.operands[..]) {
        // This sweep passes over pools in use, such as the root's, and no pool's disk is ever leaked.
        (b"export", []) if arguments.are_among("afF") && arguments.has("a", "") => Some(Vec::new()),
        (b"export", pools) if arguments.are_among("fF") => each(pools, Wanted::Pool),
        (b"destroy", pool @ [_]) if arguments.are_among("f") => each(pool, Wanted::Pool),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{wanted, words};
    use super::*;

    #[test]
    fn every_spelling_names_its_devices() {
        for (line, devices) in [
            ("mdadm -S a", "a"),
            ("mdadm -vSq a b", "a b"),
            ("mdadm --misc --sto --conf c a", "a"),
            ("mdadm --stop a --zero-superblock b", "a"),
            ("mdadm -D a -S b --wait c", "b"),
            ("mdadm --manage a --stop", "a"),
            ("mdadm a --fail b --remove b --stop", "a"),
            ("losetup -d a", "a"),
            ("losetup -vda b", "a b"),
            ("losetup --detach a b --verb", "a b"),
            ("losetup b --detach=a", "a b"),
        ] {
            let expected = words(devices).into_iter().map(Wanted::Device).collect();
            assert_eq!(wanted(line), Some(expected), "{line}");
        }
        for (line, pools) in [
            ("zpool export a", "a"),
            ("zpool export -f a b", "a b"),
            ("zpool destroy a -f", "a"),
        ] {
            let expected = words(pools).into_iter().map(Wanted::Pool).collect();
            assert_eq!(wanted(line), Some(expected), "{line}");
        }
    }

    #[test]
    fn sweeps_are_told_apart() {
        for (line, kind) in [
            ("mdadm --stop --scan", DeviceKind::Raid),
            ("mdadm -Ss", DeviceKind::Raid),
            ("losetup -D", DeviceKind::Loop),
            ("losetup --detach-a", DeviceKind::Loop),
        ] {
            assert_eq!(wanted(line), Some(vec![Wanted::AllOf(kind)]), "{line}");
        }
        assert_eq!(wanted("zpool export -a"), Some(vec![]));
    }

    #[test]
    fn other_commands_and_usage_errors_remove_nothing() {
        for line in [
            "mdadm --detail --scan",
            "mdadm --monitor --scan",
            "mdadm --create a --name -S b",
            "mdadm --stop",
            "mdadm --stop --scan a",
            "mdadm --stop --help a",
            "mdadm --s a",
            "losetup",
            "losetup -a",
            "losetup --find --show file",
            "losetup -d",
            "losetup -l -d a",
            "losetup --det a",
            "losetup -D -d a",
            "losetup -d a --vers",
            "zpool status export",
            "zpool export",
            "zpool export -a a",
            "zpool export --force a",
            "zpool destroy a b",
        ] {
            assert_eq!(wanted(line), None, "{line}");
        }
    }
}
