//! Each tool's grammar, as far as removals go. `None` means that the command removes nothing.

use super::options::{Arguments, Syntax};
use super::{Tool, Wanted};
use crate::kernel::DeviceNumber;

type Parsed = Option<Vec<Wanted>>;

fn each(operands: &[&[u8]], wanted: fn(Vec<u8>) -> Wanted) -> Parsed {
    (!operands.is_empty()).then(|| {
        operands
            .iter()
            .map(|operand| wanted(operand.to_vec()))
            .collect()
    })
}

pub(super) fn multipath(words: &[Vec<u8>]) -> Parsed {
    let arguments = Arguments::split(
        words,
        &Syntax {
            short: "MvpbR",
            optional: "l",
            long: &[],
        },
    );
    // Help, -t and any unknown option end the program on the spot.
    if arguments
        .short
        .iter()
        .any(|(letter, _)| !b"adDcClefFMvpbBrRiTquUwW".contains(letter))
        || arguments.has("", "help")
    {
        return None;
    }
    match arguments.last_of("acClfFTuUwW")? {
        b'f' => each(arguments.operands.get(..1)?, Wanted::Map),
        b'F' => Some(vec![Wanted::AllMultipath]),
        _ => None,
    }
}

pub(super) fn multipathd(words: &[Vec<u8>]) -> Parsed {
    let arguments = Arguments::split(
        words,
        &Syntax {
            short: "v",
            optional: "k",
            long: &[],
        },
    );
    let inline = arguments
        .value("k", "")
        .filter(|command| !command.is_empty());
    let line = inline.map_or(arguments.operands, |command| vec![command]);
    let words = line
        .iter()
        .flat_map(|part| part.split(u8::is_ascii_whitespace));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let (&verb, rest) = words.split_first()?;
    if verb != b"del" && !(verb.len() >= 3 && b"remove".starts_with(verb)) {
        return None;
    }
    match rest {
        [b"map" | b"multipath", name] => Some(vec![Wanted::Map(name.to_vec())]),
        [b"maps" | b"multipaths"] => Some(vec![Wanted::AllMultipath]),
        _ => None,
    }
}

pub(super) fn dmsetup(words: &[Vec<u8>]) -> Parsed {
    const LONG: &[&str] = &[
        "gid",
        "major",
        "manglename",
        "minor",
        "mode",
        "options",
        "readahead",
        "select",
        "separator",
        "sort",
        "table",
        "target",
        "udevcookie",
        "uid",
        "uuid",
    ];
    const FLAGS: &[&str] = &[
        "addnodeoncreate",
        "addnodeonresume",
        "checks",
        "deferred",
        "force",
        "inactive",
        "noflush",
        "noheadings",
        "nolockfs",
        "noopencount",
        "notable",
        "noudevrules",
        "noudevsync",
        "readonly",
        "retry",
        "verbose",
        "verifyudev",
        "yes",
    ];
    let arguments = Arguments::split(
        words,
        &Syntax {
            short: "GjmMoOSuU",
            optional: "",
            long: LONG,
        },
    );
    let (&command, names) = arguments.operands.split_first()?;
    // Any other option ends the program on the spot.
    let known = [LONG, FLAGS].concat();
    if !arguments.are_among("cCfGjmMnoOrSuUvy", &known)
        || !matches!(command, b"remove" | b"remove_all")
    {
        return None;
    }
    if arguments.has("", "deferred") {
        return Some(Vec::new());
    }
    if command == b"remove_all" {
        return Some(vec![Wanted::AllMaps]);
    }
    let number = |short, long| {
        str::from_utf8(arguments.value(short, long)?)
            .ok()?
            .parse()
            .ok()
    };
    if let Some((major, minor)) = number("j", "major").zip(number("m", "minor")) {
        return Some(vec![Wanted::Number(DeviceNumber { major, minor })]);
    }
    match arguments.value("u", "uuid") {
        Some(uuid) => Some(vec![Wanted::Uuid(uuid.to_vec())]),
        None => each(names, Wanted::Map),
    }
}

pub(super) fn kpartx(words: &[Vec<u8>]) -> Parsed {
    let arguments = Arguments::split(
        words,
        &Syntax {
            short: "pt",
            optional: "",
            long: &[],
        },
    );
    (arguments.last_of("adlu")? == b'd')
        .then(|| each(arguments.operands.get(..1)?, Wanted::PartitionsOf))?
}

pub(super) fn cryptsetup(words: &[Vec<u8>]) -> Parsed {
    let syntax = Syntax {
        short: "Mcdh",
        optional: "",
        long: &["cipher", "hash", "header", "key-file", "pbkdf", "type"],
    };
    let arguments = Arguments::split(words, &syntax);
    // The other options' values are numbers and paths, which no action is.
    let mut operands = arguments
        .operands
        .iter()
        .copied()
        .skip_while(|word| !word.first().is_some_and(u8::is_ascii_alphabetic));
    let (action, name) = (operands.next()?, operands.next()?);
    let closes = matches!(action, b"close" | b"remove") || action.ends_with(b"Close");
    if !closes
        || ["help", "test-args", "cancel-deferred"]
            .iter()
            .any(|flag| arguments.has("", flag))
    {
        return None;
    }
    Some(if arguments.has("", "deferred") {
        Vec::new()
    } else {
        vec![Wanted::Map(name.to_vec())]
    })
}

pub(super) fn lvm(tool: Tool, words: &[Vec<u8>]) -> Parsed {
    const LONG: &[&str] = &[
        "activate",
        "activationmode",
        "autobackup",
        "available",
        "commandprofile",
        "config",
        "devices",
        "devicesfile",
        "driverloaded",
        "journal",
        "lockopt",
        "monitor",
        "poll",
        "profile",
        "reportformat",
        "select",
    ];
    let arguments = Arguments::split(
        words,
        &Syntax {
            short: "aAS",
            optional: "",
            long: LONG,
        },
    );
    if arguments.has("t", "test") || arguments.has("h", "help") {
        return None;
    }
    if matches!(tool, Tool::Lvchange | Tool::Vgchange) {
        let activation = arguments
            .value("a", "activate")
            .or(arguments.value("", "available"))?;
        if !activation.contains(&b'n') {
            return None;
        }
    }
    // Which volumes a tag or a selection stands for is in LVM's metadata, on the devices.
    if arguments.has("S", "select")
        || arguments
            .operands
            .iter()
            .any(|operand| operand.starts_with(b"@"))
    {
        return Some(Vec::new());
    }
    each(&arguments.operands, Wanted::Lvm)
        .or((tool == Tool::Vgchange).then(|| vec![Wanted::AllLvm]))
}
