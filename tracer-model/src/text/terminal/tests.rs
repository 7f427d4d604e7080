use proptest::prelude::*;

use super::*;
use crate::printable;

const UID: &str = "ae77c1d2-5b1f-4c5e-9d0a-0123456789ab";

fn narrow(width: usize) -> Terminal {
    Terminal {
        width: Some(width),
        shorten: true,
        colour: false,
    }
}

fn without_colour(text: &str) -> String {
    let mut parts = text.split('\x1b');
    let first = parts.next().into_iter();
    let rest = parts.map(|part| {
        let (code, rest) = part.split_once('m').unwrap();
        assert!(["[0", "[1", "[31", "[32", "[33", "[36"].contains(&code));
        rest
    });
    first.chain(rest).collect()
}

#[test]
fn all_but_commands_and_long_words_is_wrapped() {
    let text = "\
/a/path-that-is-longer-than-a-line is in use
├─ sleep (pid 7) has /a open at fd 3
Now       have sleep let go, or end it:
            kill 7 && echo this command stays whole
";
    let expected = "\
/a/path-that-is-longer-than-a-line
  is in use
├─ sleep (pid 7) has /a open
│    at fd 3
Now       have sleep let go,
          or end it:
            kill 7 && echo this command stays whole
";
    assert_eq!(narrow(30).show(text), expected);
    assert_eq!(Terminal::default().show(text), text);
}

#[test]
fn a_command_is_whole_wherever_it_stands() {
    let path = format!("/var/lib/kubelet/pods/{UID}/volumes/a/b/mount");
    for (before, command, after) in [
        (COMMAND_INDENT, format!("umount {path}"), ""),
        (
            "To do it: ",
            format!("busymount release {path} --apply"),
            "",
        ),
        ("Why       so: ", format!("mount --make-shared {path}"), ""),
        ("see ", format!("`busymount why {path}`"), "."),
        (
            "Why       as ",
            format!(r"busymount why '{path} '\''s a'"),
            " shows",
        ),
        ("For good  run it with -v ", format!("{path}:/a:rslave"), ""),
    ] {
        let shown = narrow(20).show(&format!("{before}{command}{after}"));
        assert!(shown.contains(&command), "{shown}");
    }
}

#[test]
fn hashes_are_shortened_as_far_as_they_stay_apart_and_wwids_are_not() {
    let (sha, md5) = ("5e".repeat(32), "6f".repeat(16));
    let twin = UID.replace("-5b1f", "-5c1f");
    let text = format!(
        "pvc-{UID}, pod with uid {md5}, at /pods/{md5}/a /csi/{sha}/b\neui.{md5} 3{md5} {twin}\nWWID uuid.{UID}\n"
    );
    let expected = format!(
        "pvc-ae77c1d2-5b…, pod with uid 6f6f6f6f…, at /pods/6f6f6f6f…/a /csi/5e5e5e5e…/b\neui.{md5} 3{md5} ae77c1d2-5c…\nWWID uuid.{UID}\n"
    );
    assert_eq!(narrow(200).show(&text), expected);
}

#[test]
fn a_long_path_keeps_its_start_and_its_hash_at_any_depth_of_a_tree() {
    let path = format!("/host/var/lib/kubelet/plugins/csi.example.com/{UID}/globalmount");
    assert_eq!(
        narrow(58).show(&format!("{COMMAND_INDENT}└─ copy at {path}")),
        format!(
            "{COMMAND_INDENT}└─ copy at\n{:17}/host/var/lib/…/ae77c1d2…/globalmount\n",
            ""
        )
    );
}

#[test]
fn a_path_that_is_still_too_long_loses_what_follows_its_hash() {
    let path = format!("/var/lib/kubelet/pods/{UID}/volumes/kubernetes.io~projected/token");
    assert_eq!(narrow(40).show(&path), "/var/…/ae77c1d2…/…/token\n");
}

#[test]
fn a_table_is_aligned_by_columns_on_the_screen_and_narrowed_to_fit() {
    let text = "NAME\tSTATE\n数据\tleaked\n3600a098038303053453f463045700001\tblocked\n";
    let expected = "\
NAME                 STATE
数据                 leaked
3600a0980…045700001  blocked
";
    assert_eq!(narrow(28).show(text), expected);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn colour_changes_no_text_and_no_name_makes_an_escape(
        name in "(\x1b\\[2J|\\PC|[ /`'\t\n]|: busymount |busymount why |is free){0,24}",
        width in 0..100usize,
    ) {
        let name = printable(name);
        let text = format!("{name} is blocked\nNow       {name}:\n{COMMAND_INDENT}{name}\nA\tB\n{name}\tleaked\n");
        let coloured = Terminal { colour: true, ..narrow(width) }.show(&text);
        prop_assert!(coloured.contains("\x1b[1mNow\x1b[0m"));
        prop_assert_eq!(without_colour(&coloured), narrow(width).show(&text));
    }
}
