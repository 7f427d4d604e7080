//! The grammar of `rbd` and `rbd-nbd`, as of Ceph 18. Neither takes an abbreviation.

use super::Wanted;
use super::tools::Parsed;

/// Any setting of Ceph's can be an option, so all but these are taken to have a value. `rbd` does
/// the same: see `get_command_spec` in
/// <https://github.com/ceph/ceph/blob/v18.2.7/src/tools/rbd/Shell.cc>.
const SWITCHES: &str = "d exclusive f force foreground no-config-file no-mon-config no-progress notrim \
    quiesce read-only show-cookie try-netlink";

#[derive(Default)]
struct Arguments<'a> {
    options: Vec<(Vec<u8>, &'a [u8])>,
    operands: Vec<&'a [u8]>,
}

impl<'a> Arguments<'a> {
    /// `None` if the program only prints its help or its version.
    fn split(words: &'a [Vec<u8>]) -> Option<Self> {
        let mut found = Self::default();
        let mut words = words.iter().map(Vec::as_slice).peekable();
        while let Some(word) = words.next() {
            let (name, attached) = match word {
                b"-h" | b"--help" | b"-v" | b"--version" => return None,
                b"--" => {
                    found.operands.extend(words.by_ref());
                    break;
                }
                [b'-', b'-', option @ ..] => split_once(option, b'='),
                [b'-', _, rest @ ..] => (&word[1..2], Some(rest).filter(|rest| !rest.is_empty())),
                _ => {
                    found.operands.push(word);
                    continue;
                }
            };
            let hyphen = |&byte: &u8| if byte == b'_' { b'-' } else { byte };
            let name: Vec<_> = name.iter().map(hyphen).collect();
            let is_switch = SWITCHES.split(' ').any(|known| known.as_bytes() == name);
            let next = || words.next_if(|next| !is_switch && !next.starts_with(b"-"));
            found
                .options
                .extend(attached.or_else(next).map(|value| (name, value)));
        }
        Some(found)
    }

    fn value(&self, names: &[&str]) -> Option<&'a [u8]> {
        let mut options = self.options.iter();
        let found = options.rfind(|(name, _)| names.iter().any(|it| it.as_bytes() == name));
        found.map(|&(_, value)| value)
    }
}

fn split_once(word: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut parts = word.splitn(2, |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next())
}

/// An RBD image, or a snapshot of one. A part that is not given is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub pool: Vec<u8>,
    pub namespace: Vec<u8>,
    pub name: Vec<u8>,
    pub snapshot: Vec<u8>,
}

impl Image {
    /// Reads `[POOL/[NAMESPACE/]]IMAGE[@SNAPSHOT]`.
    pub fn parse(spec: &[u8]) -> Option<Self> {
        let (path, snapshot) = split_once(spec, b'@');
        let parts: Vec<_> = path.split(|&byte| byte == b'/').collect();
        let (pool, namespace, name): (&[u8], &[u8], _) = match parts[..] {
            [name] => (b"", b"", name),
            [pool, name] => (pool, b"", name),
            [pool, namespace, name] => (pool, namespace, name),
            _ => return None,
        };
        (!name.is_empty()).then(|| Self {
            pool: pool.into(),
            namespace: namespace.into(),
            name: name.into(),
            snapshot: snapshot.unwrap_or_default().into(),
        })
    }

    /// What [`Self::parse`] reads.
    pub fn spec(&self) -> Vec<u8> {
        let parts = [&self.pool, &self.namespace, &self.name].map(Vec::as_slice);
        let given: Vec<_> = parts.into_iter().filter(|it| !it.is_empty()).collect();
        let mut spec = given.join(&b'/');
        if !self.snapshot.is_empty() {
            spec.push(b'@');
            spec.extend(&self.snapshot);
        }
        spec
    }

    /// The one that an `rbd-nbd` daemon with these arguments serves.
    pub fn served_by(words: &[Vec<u8>]) -> Option<Self> {
        match Arguments::split(words)?.operands[..] {
            [b"map" | b"attach", spec, ..] => Self::parse(spec),
            _ => None,
        }
    }
}

pub(super) fn rbd(words: &[Vec<u8>]) -> Parsed {
    let arguments = Arguments::split(words)?;
    let ([b"unmap", operands @ ..] | [b"device", b"unmap", operands @ ..]) =
        &arguments.operands[..]
    else {
        return None;
    };
    // For any other type it runs a program such as `rbd-nbd`, which is judged in its place.
    let device_type = arguments.value(&["t", "device-type"]);
    if device_type.is_some_and(|name| name != b"krbd") {
        return None;
    }
    let spec = match *operands {
        [path] if path.starts_with(b"/dev/") => return Some(vec![Wanted::Device(path.into())]),
        [spec] => spec,
        [] => arguments.value(&["image"])?,
        _ => return None,
    };
    let mut image = Image::parse(spec)?;
    for (part, options) in [
        (&mut image.pool, &["p", "pool"][..]),
        (&mut image.namespace, &["namespace"]),
        (&mut image.snapshot, &["snap"]),
    ] {
        if part.is_empty() {
            *part = arguments.value(options).unwrap_or_default().into();
        }
    }
    Some(vec![Wanted::Image(image)])
}

/// `rbd-nbd detach` is no removal: it ends the daemon, and leaves the device for the next.
pub(super) fn rbd_nbd(words: &[Vec<u8>]) -> Parsed {
    let [b"unmap", target] = Arguments::split(words)?.operands[..] else {
        return None;
    };
    Some(vec![if target.starts_with(b"/dev/") {
        Wanted::Device(target.into())
    } else {
        Wanted::Image(Image::parse(target)?)
    }])
}

#[cfg(test)]
mod tests {
    use super::super::tests::{wanted, words};
    use super::*;

    fn image(spec: &str) -> Option<Image> {
        Image::parse(spec.as_bytes()).inspect(|it| assert_eq!(it.spec(), spec.as_bytes()))
    }

    #[test]
    fn every_spelling_of_an_unmap_names_its_image_or_device() {
        for (line, spec) in [
            ("rbd unmap i", "i"),
            ("rbd unmap p/i --device-type krbd --options noudev", "p/i"),
            (
                "rbd --id unmap -m 127.0.0.1 device unmap p/n/i@s",
                "p/n/i@s",
            ),
            ("rbd -pp unmap --image=i --snap s --namespace n", "p/n/i@s"),
            ("rbd --no-mon-config unmap -o force -p other p/i", "p/i"),
            ("rbd --log-to-stderr --debug_ms 1 unmap -- p/i", "p/i"),
            ("rbd-nbd unmap p/i --try-netlink --io-timeout=0", "p/i"),
            ("rbd-nbd --id admin --try_netlink unmap i@s", "i@s"),
        ] {
            let expected = Wanted::Image(image(spec).unwrap());
            assert_eq!(wanted(line), Some(vec![expected]), "{line}");
        }
        for line in [
            "rbd unmap /dev/d",
            "rbd device unmap -t krbd -o force /dev/d",
            "rbd-nbd unmap /dev/d --force",
        ] {
            let expected = Wanted::Device(b"/dev/d".into());
            assert_eq!(wanted(line), Some(vec![expected]), "{line}");
        }
    }

    #[test]
    fn other_commands_remove_nothing() {
        for line in [
            "rbd ls",
            "rbd -p unmap ls",
            "rbd info unmap",
            "rbd help unmap",
            "rbd unmap --help i",
            "rbd unmap",
            "rbd unmap i j",
            "rbd unmap a/b/c/d",
            "rbd device list",
            "rbd device unmap p/i --device-type nbd --options force",
            "rbd nbd unmap p/i",
            "rbd-nbd map p/i",
            "rbd-nbd detach p/i",
            "rbd-nbd list-mapped",
        ] {
            assert_eq!(wanted(line), None, "{line}");
        }
    }

    #[test]
    fn a_daemons_arguments_name_its_image() {
        for (line, expected) in [
            ("--id u --keyfile=/k map p/i --try-netlink", image("p/i")),
            ("attach --device /dev/nbd0 p/i --cookie c", image("p/i")),
            ("--read-only map i@s", image("i@s")),
            ("unmap p/i", None),
        ] {
            assert_eq!(Image::served_by(&words(line)), expected, "{line}");
        }
    }
}
