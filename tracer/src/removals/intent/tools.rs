//! The grammar of device-mapper's tools, as far as removals go.

use tracer_model::{DeviceKind, DeviceNumber};

use super::options::{Arguments, Syntax};
use super::{Tool, Wanted};

/// `None` means that the command removes nothing.
pub(super) type Parsed = Option<Vec<Wanted>>;

pub(super) fn each(operands: &[&[u8]], wanted: fn(Vec<u8>) -> Wanted) -> Parsed {
    (!operands.is_empty()).then(|| {
        operands
            .iter()
            .map(|operand| wanted(operand.to_vec()))
            .collect()
    })
}

/// For a program that uses plain `getopt`, to which any long option is an error.
pub(super) fn short_only<'a>(
    words: &'a [Vec<u8>],
    short: &'static str,
    optional: &'static str,
) -> Option<Arguments<'a>> {
    let syntax = Syntax {
        short,
        optional,
        long: &[],
        abbreviations: false,
    };
    Arguments::split(words, &syntax).filter(|arguments| !arguments.has_unknown_long)
}

pub(super) fn multipath(words: &[Vec<u8>]) -> Parsed {
    let arguments = short_only(words, "MvpbR", "l")?;
    // Help, -t and any unknown option end the program on the spot.
    if !arguments.are_among("adDcClefFMvpbBrRiTquUwW") {
        return None;
    }
    match arguments.last_of("acClfFTuUwW")? {
        b'f' => each(arguments.operands.get(..1)?, Wanted::Map),
        b'F' => Some(vec![Wanted::AllMultipath]),
        _ => None,
    }
}

pub(super) fn multipathd(words: &[Vec<u8>]) -> Parsed {
    let arguments = short_only(words, "v", "k")?;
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
    // As of LVM 2.03.40. `--verbose` does take a value, though `-v` takes none.
    const LONG: &str = "addnodeoncreate addnodeonresume alias= alldevices allprograms allregions area areas= \
        areasize= bounds= checks clear columns concise count= deferred exec= filemap follow= \
        force foreground gid= group groupid= headings= help histogram inactive interval= \
        length= major= manglename= minor= mode= nameprefixes noflush nogroup noheadings \
        nolockfs nomonitor noopencount nosuffix notable notimesuffix noudevrules noudevsync \
        options= precise programid= raw readahead= readonly region regionid= regions= \
        relative retry rows segments select= separator= setuuid showkeys sort= start= table= \
        target= tree udevcookie= uid= unbuffered units= unquoted userdata= uuid= verbose= \
        verifyudev version yes";
    let syntax = Syntax {
        short: "GjmMoOSuU",
        optional: "",
        long: &[LONG],
        abbreviations: true,
    };
    let arguments = Arguments::split(words, &syntax)?;
    let (&command, names) = arguments.operands.split_first()?;
    // Help, the version and any unknown option end the program on the spot.
    if !arguments.are_among("cCfGjmMnoOrSuUvy")
        || arguments.has("", "help")
        || arguments.has("", "version")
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
    let arguments = short_only(words, "pt", "")?;
    (arguments.last_of("adlu")? == b'd')
        .then(|| each(arguments.operands.get(..1)?, Wanted::PartitionsOf))?
}

pub(super) fn cryptsetup(words: &[Vec<u8>]) -> Parsed {
    const LONG: &str = "cancel-deferred cipher= deferred hash= header= header-backup-file= help \
        key-description= key-file= keyfile-offset= keyfile-size= pbkdf= pbkdf-memory= \
        pbkdf-parallel= progress-frequency= test-args timeout= token-type= tries= type= \
        volume-key-file=";
    let syntax = Syntax {
        short: "MTcdhlt",
        optional: "",
        long: &[LONG],
        abbreviations: false,
    };
    let arguments = Arguments::split(words, &syntax)?;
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

/// Each command has its own options, here as of LVM 2.03.40.
fn lvm_syntax(tool: Tool) -> Syntax<'static> {
    const ALL: &str = "commandprofile= config= debug devices= devicesfile= driverloaded= force help \
        journal= lockopt= longhelp nohints nolocking noudevsync profile= quiet reportformat= \
        select= test verbose version yes";
    const CHANGE: &str = "activate= activationmode= addtag= alloc= autobackup= available= deltag= \
        detachprofile ignoreactivationskip ignorelockingfailure ignoremonitoring \
        ignoreskippedcluster metadataprofile= monitor= partial poll= readonly refresh \
        setautoactivation= sysinit";
    const LVCHANGE: &str = "cachemode= cachepolicy= cachesettings= compression= contiguous= deduplication= \
        discards= errorwhenfull= integritysettings= major= maxrecoveryrate= minor= \
        minrecoveryrate= permission= persistent= raidmaxrecoveryrate= raidminrecoveryrate= \
        raidrebuild= raidsyncaction= raidwritebehind= raidwritemostly= readahead= rebuild= \
        resync setactivationskip= syncaction= vdosettings= writebehind= writemostly= zero=";
    const VGCHANGE: &str = "allocation= autoactivation= lockstart lockstop locktype= logicalvolume= majoritypvs \
        maxphysicalvolumes= metadatacopies= persist= physicalextentsize= pvmetadatacopies= \
        removekey= resizable= resizeable= setlockargs= setpersist= systemid= uuid \
        vgmetadatacopies=";
    let (short, long): (_, &[_]) = match tool {
        Tool::Lvchange => ("aACjkMprSZ", &[ALL, CHANGE, LVCHANGE]),
        Tool::Vgchange => ("aAlpsSx", &[ALL, CHANGE, VGCHANGE]),
        Tool::Lvremove => ("AS", &[ALL, "autobackup= nohistory"]),
        _ => ("S", &[ALL]),
    };
    Syntax {
        short,
        optional: "",
        long,
        abbreviations: true,
    }
}

pub(super) fn lvm(tool: Tool, words: &[Vec<u8>]) -> Parsed {
    let arguments = Arguments::split(words, &lvm_syntax(tool))?;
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
        .or((tool == Tool::Vgchange).then(|| vec![Wanted::AllOf(DeviceKind::Lvm)]))
}
