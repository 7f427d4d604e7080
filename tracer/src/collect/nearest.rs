//! The names that a word may be a slip for. Somebody else's volume is no suggestion.

use std::collections::BTreeSet;

use tracer_model::Printable;

const MAX_SUGGESTIONS: usize = 5;
/// One slip is allowed in so many characters, up to the most.
const CHARACTERS_PER_SLIP: usize = 4;
const MAX_SLIPS: usize = 3;
/// So much of a name is taken for a part of it.
const MIN_PART: usize = 4;

/// Nearly every volume's name begins so, which makes none of them nearer.
fn telling(name: &str) -> String {
    let name = name.to_lowercase();
    let mut starts = ["pvc-", "pv-", "vol-"].into_iter();
    starts
        .find_map(|it| name.strip_prefix(it))
        .unwrap_or(&name)
        .to_owned()
}

pub(super) fn nearest<'a>(word: &str, names: impl Iterator<Item = &'a str>) -> Vec<Printable> {
    let word = telling(
        word.trim()
            .rsplit('/')
            .find(|it| !it.is_empty())
            .unwrap_or_default(),
    );
    let allowed = (word.len() / CHARACTERS_PER_SLIP).min(MAX_SLIPS);
    let near = names.filter_map(|name| {
        let own = telling(name);
        let slips = strsim::osa_distance(&word, &own);
        let is_part = word.len() >= MIN_PART && own.contains(&word);
        (slips <= allowed || is_part).then_some((slips, name))
    });
    let near: BTreeSet<_> = near.collect();
    let near = near.into_iter().take(MAX_SUGGESTIONS);
    near.flat_map(|(_, name)| name.parse()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_slip_or_a_part_is_near_and_a_common_start_is_not() {
        let uuid = "pvc-92276658-5b1f-4c5e-9d0a-0123456789ab";
        let names = [
            "mpatha",
            "sda",
            "pvc-xfs",
            "pvc-data",
            uuid,
            "3600a098038303053453f4630457001",
        ];
        for (word, expected) in [
            ("mpahta", &["mpatha"][..]),
            ("/dev/mapper/MPAHTA/", &["mpatha"]),
            ("pvc-dtaa", &["pvc-data"]),
            ("data", &["pvc-data"]),
            ("92276658", &[uuid]),
            ("457001", &[names[5]]),
            ("pvc-nfs", &[]),
            ("pvc-0d1e2f3a-5b1f-4c5e-9d0a-ba9876543210", &[]),
            ("sdq", &[]),
            ("", &[]),
        ] {
            assert_eq!(super::nearest(word, names.into_iter()), expected, "{word}");
        }
    }
}
