//! What a command line asks to remove.

mod ceph;
mod disks;
mod options;
mod tools;

use tracer_model::history::Tool;
use tracer_model::{DeviceKind, DeviceNumber};

pub use self::ceph::Image;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intent {
    pub tool: Tool,
    /// Empty for a deferred removal, which cannot fail.
    pub wanted: Vec<Wanted>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// A map's name, or a path to it.
    Map(Vec<u8>),
    Uuid(Vec<u8>),
    Number(DeviceNumber),
    /// `vg/lv` or a path to it; or `vg`, which is a sweep of that group.
    Lvm(Vec<u8>),
    PartitionsOf(Vec<u8>),
    /// The path or the kernel's name of a device that is no map.
    Device(Vec<u8>),
    Image(Image),
    /// A ZFS pool.
    Pool(Vec<u8>),
    AllMultipath,
    AllOf(DeviceKind),
    AllMaps,
}

impl Wanted {
    /// What the command called it, unless that was a sweep or a number.
    pub fn word(&self) -> Option<Vec<u8>> {
        match self {
            Self::Map(word)
            | Self::Uuid(word)
            | Self::Lvm(word)
            | Self::PartitionsOf(word)
            | Self::Device(word)
            | Self::Pool(word) => Some(word.clone()),
            Self::Image(image) => Some(image.spec()),
            Self::Number(_) | Self::AllMultipath | Self::AllOf(_) | Self::AllMaps => None,
        }
    }
}

impl Intent {
    /// Whether the command's status, as `wait` reports it, shows that it left no device for being
    /// held: it succeeded, as a dry run does, or could not parse its arguments. Only these tools'
    /// codes can be believed.
    pub fn rules_out_failure(&self, status: i32) -> bool {
        let is_code = |codes: &[i32]| codes.iter().any(|code| status == code << 8);
        match self.tool {
            Tool::Lvremove | Tool::Lvchange | Tool::Vgchange | Tool::Vgremove => is_code(&[0, 3]),
            Tool::Cryptsetup => is_code(&[0, 1]),
            Tool::Dmsetup => is_code(&[0]) && self.wanted != [Wanted::AllMaps],
            Tool::Mdadm | Tool::Zpool => is_code(&[0, 2]),
            // It exits with the kernel's error.
            Tool::Rbd => libc::WIFEXITED(status) && !is_code(&[libc::EBUSY]),
            // No holder makes it fail, so an error has another cause.
            Tool::RbdNbd => is_code(&[1]),
            Tool::Multipath | Tool::Multipathd | Tool::Kpartx | Tool::Losetup | Tool::Other => {
                false
            }
        }
    }

    /// `program` is the process's name, and `arguments` start with that of the program itself, or
    /// for a script with those of its interpreter.
    pub fn of(program: &[u8], arguments: &[Vec<u8>], script: bool) -> Option<Self> {
        let is_program = |word: &Vec<u8>| word.rsplit(|&byte| byte == b'/').next() == Some(program);
        let own = if script {
            arguments.iter().position(is_program)?
        } else {
            0
        };
        let mut words = arguments.get(own + 1..)?;
        let mut tool = Tool::named(program);
        if program == b"lvm" {
            let command;
            (command, words) = words.split_first()?;
            tool = Tool::named(command);
        }
        let wanted = match tool {
            Tool::Lvremove | Tool::Lvchange | Tool::Vgchange | Tool::Vgremove => {
                tools::lvm(tool, words)
            }
            _ if program == b"lvm" => None,
            Tool::Multipath => tools::multipath(words),
            Tool::Multipathd => tools::multipathd(words),
            Tool::Dmsetup => tools::dmsetup(words),
            Tool::Kpartx => tools::kpartx(words),
            Tool::Cryptsetup => tools::cryptsetup(words),
            Tool::Rbd => ceph::rbd(words),
            Tool::RbdNbd => ceph::rbd_nbd(words),
            Tool::Mdadm => disks::mdadm(words),
            Tool::Zpool => disks::zpool(words),
            Tool::Losetup => disks::losetup(words),
            Tool::Other => None,
        };
        Some(Self {
            tool,
            wanted: wanted?,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn words(line: &str) -> Vec<Vec<u8>> {
        let words = line.split(' ');
        words.map(|word| word.replace('+', " ").into()).collect()
    }

    pub fn wanted(line: &str) -> Option<Vec<Wanted>> {
        let words = words(line);
        Intent::of(&words[0], &words, false).map(|intent| intent.wanted)
    }

    #[test]
    fn every_spelling_of_a_flush_names_its_map() {
        for line in [
            "multipath -f m",
            "multipath m -f",
            "multipath -v 3 -Df m",
            "multipath -R3 -fv2 -- m",
            "multipath -l -f m",
            "multipathd del map m",
            "multipathd rem multipath m",
            "multipathd -kdel+map+m",
            "multipathc del map m",
            "dmsetup --retry remove -f m",
            "dmsetup remove --udevcookie 7 m",
            "cryptsetup --header h luksClose m",
            "cryptsetup --timeout 5 -T 3 close m --debug",
        ] {
            assert_eq!(wanted(line), Some(vec![Wanted::Map(b"m".into())]), "{line}");
        }
    }

    #[test]
    fn looking_and_dry_runs_remove_nothing() {
        for line in [
            "multipath -ll",
            "multipath -fl m",
            "multipath -lf m",
            "multipath -f",
            "multipath -fh m",
            "multipath -fZ m",
            "multipathd show maps",
            "multipathd del path sdb",
            "multipathd -d -s",
            "dmsetup info remove",
            "dmsetup remove --bogus m",
            "dmsetup remove --version m",
            "dmsetup remove -Z m",
            "kpartx -d -l d",
            "cryptsetup status close",
            "lvchange -an --test vg/lv",
            "lvchange -tan vg/lv",
            "lvchange -ay vg/lv",
            "lvm dmsetup remove m",
        ] {
            assert_eq!(wanted(line), None, "{line}");
        }
        assert_eq!(wanted("dmsetup remove --deferred m"), Some(vec![]));
        assert_eq!(wanted("cryptsetup close --deferred m"), Some(vec![]));
    }

    #[test]
    fn sweeps_and_other_selections_are_told_apart() {
        let number = DeviceNumber {
            major: 253,
            minor: 3,
        };
        for (line, expected) in [
            ("multipath -F", Wanted::AllMultipath),
            ("multipathd del maps", Wanted::AllMultipath),
            ("dmsetup remove_all", Wanted::AllMaps),
            ("dmsetup remove -j 253 --minor=3", Wanted::Number(number)),
            (
                "dmsetup remove -u mpath-36",
                Wanted::Uuid(b"mpath-36".into()),
            ),
            (
                "kpartx -p p -dv /dev/d",
                Wanted::PartitionsOf(b"/dev/d".into()),
            ),
            ("vgchange -a n", Wanted::AllOf(DeviceKind::Lvm)),
            (
                "lvm lvchange --config x --activate ln vg/lv",
                Wanted::Lvm(b"vg/lv".into()),
            ),
            ("lvremove -fy vg/lv", Wanted::Lvm(b"vg/lv".into())),
        ] {
            assert_eq!(wanted(line), Some(vec![expected]), "{line}");
        }
    }

    #[test]
    fn an_abbreviated_option_means_what_the_whole_one_does() {
        for (short, whole) in [
            (
                "dmsetup remove --maj 253 --min 3",
                "dmsetup remove -j 253 -m 3",
            ),
            ("dmsetup remove --uu=mpath-36", "dmsetup remove -u mpath-36"),
            ("dmsetup remove --ud 7 --ret m", "dmsetup remove m"),
            ("dmsetup remove --verb 1 m", "dmsetup remove -v m"),
            ("dmsetup remove --d m", "dmsetup remove --deferred m"),
            ("lvchange --av n --conf x vg/lv", "lvchange -an vg/lv"),
            (
                "lvchange -an --activati partial vg/lv",
                "lvchange -an vg/lv",
            ),
            ("vgchange -an --mon n", "vgchange -an"),
            ("vgchange -an --autoa event", "vgchange -an"),
            ("lvremove --a n vg/lv", "lvremove vg/lv"),
            ("lvremove --s x", "lvremove -S x"),
            ("vgremove --rep json vg", "vgremove vg"),
        ] {
            assert!(wanted(whole).is_some(), "{whole}");
            assert_eq!(wanted(short), wanted(whole), "{short}");
        }
        assert_eq!(wanted("lvremove --t vg/lv"), None);
        assert_eq!(wanted("dmsetup remove --vers m"), None);
    }

    #[test]
    fn a_whole_name_wins_over_a_longer_one_and_an_unknown_one_may_be_new() {
        for line in [
            "lvremove --devices /dev/sdb vg/lv",
            "lvremove --newer vg/lv",
        ] {
            assert_eq!(
                wanted(line),
                Some(vec![Wanted::Lvm(b"vg/lv".into())]),
                "{line}"
            );
        }
        assert_eq!(
            wanted("cryptsetup close --header h --timeout 5 m"),
            Some(vec![Wanted::Map(b"m".into())])
        );
    }

    #[test]
    fn a_usage_error_removes_nothing() {
        for line in [
            "dmsetup remove --ma 253 --min 3",
            "dmsetup remove --re m",
            "dmsetup remove --force=1 m",
            "dmsetup remove m --uuid",
            "dmsetup remove m -u",
            "lvchange --activ n vg/lv",
            "lvremove --dev /dev/sdb vg/lv",
            "cryptsetup close --def m",
            "cryptsetup close --head h m",
            "multipath -f --force m",
            "multipathd --verbose del map m",
            "kpartx -d --sync d",
        ] {
            assert_eq!(wanted(line), None, "{line}");
        }
    }

    #[test]
    fn only_some_exit_codes_rule_out_a_failure() {
        for (line, ruling_out, others) in [
            ("rbd unmap i", &[0, 1, 22][..], &[16][..]),
            ("rbd-nbd unmap i", &[1], &[0]),
            ("mdadm -S a", &[0, 2], &[1]),
            ("zpool export a", &[0, 2], &[1]),
            ("losetup -d a", &[], &[0, 1]),
        ] {
            let words = words(line);
            let intent = Intent::of(&words[0], &words, false).unwrap();
            let rules_out = |code: &i32| intent.rules_out_failure(code << 8);
            assert!(ruling_out.iter().all(rules_out), "{line}");
            assert!(!others.iter().any(rules_out), "{line}");
            assert!(!intent.rules_out_failure(libc::SIGKILL), "{line}");
        }
    }

    #[test]
    fn a_scripts_interpreter_is_skipped() {
        let words = ["/bin/sh", "-e", "/chroot/multipath", "-f", "m"].map(Vec::from);
        assert_eq!(
            Intent::of(b"multipath", &words, true).unwrap().wanted,
            [Wanted::Map(b"m".into())]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_command_line_wants_more_than_it_has_words(
            tool in prop::sample::select(<Tool as strum::VariantArray>::VARIANTS),
            words in prop::collection::vec("-{0,2}[a-zF=]{0,4}|remove|del|map|close|-an|unmap|export|-S|-d", 0..8),
        ) {
            let words: Vec<_> = words.into_iter().map(String::into_bytes).collect();
            let intent = Intent::of(tool.into_str().as_bytes(), &words, false);
            prop_assert!(intent.is_none_or(|intent| intent.wanted.len() <= words.len()));
        }
    }
}
