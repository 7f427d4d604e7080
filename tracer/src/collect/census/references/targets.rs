//! What the SCSI target (LIO) and the NVMe target serve, as configfs lists it.

use tracer_model::census::KernelUser;
use tracer_model::{DeviceNumber, Printable, printable};

use crate::collect::identity::Files;

const LIO: &str = "/sys/kernel/config/target";
const NVMET: &str = "/sys/kernel/config/nvmet/subsystems";

#[derive(Debug, PartialEq)]
pub enum Backing {
    Device(DeviceNumber),
    /// A file or a device, by the path that it had when it was opened.
    Path(Vec<u8>),
}

pub fn storage_targets(files: &Files) -> Vec<(Backing, KernelUser)> {
    let mut all = backstores(files);
    for subsystem in files.list(NVMET) {
        for id in files.list(format!("{NVMET}/{subsystem}/namespaces")) {
            let read = |name| files.read(format!("{NVMET}/{subsystem}/namespaces/{id}/{name}"));
            let path = read("enable")
                .filter(|it| it.starts_with(b"1"))
                .and_then(|_| read("device_path"));
            let user = KernelUser::Nvmet {
                subsystem: printable(&subsystem),
                id: printable(&id),
            };
            all.extend(path.map(|path| (Backing::Path(path.trim_ascii_end().to_vec()), user)));
        }
    }
    all
}

/// The entries of a directory of LIO's that `wanted` accepts by name, as paths below [`LIO`].
fn below(files: &Files, directory: &str, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let names = files.list(format!("{LIO}/{directory}")).into_iter();
    names
        .filter(|name| wanted(name))
        .map(|name| format!("{directory}/{name}"))
        .collect()
}

fn backstores(files: &Files) -> Vec<(Backing, KernelUser)> {
    let adapters = below(files, "core", |name| {
        name.starts_with("iblock_") || name.starts_with("fileio_")
    });
    let links = if adapters.is_empty() {
        Vec::new()
    } else {
        links(files)
    };
    let backstores = adapters
        .iter()
        .flat_map(|it| below(files, it, |name| !name.starts_with("hba_")));
    let described = backstores.filter_map(|directory| {
        let backing = backing(&files.read(format!("{LIO}/{directory}/info"))?)?;
        let user = KernelUser::Lio {
            backstore: printable(directory.strip_prefix("core/")?),
            links: leading_to(&links, &directory),
        };
        Some((backing, user))
    });
    described.collect()
}

/// Each link that makes a LUN of a backstore, or grants a LUN to an initiator, with its text.
fn links(files: &Files) -> Vec<(String, Vec<u8>)> {
    let each = |directories: Vec<String>, suffix: &str, start: &str| -> Vec<String> {
        let lists = directories.iter().map(|it| format!("{it}{suffix}"));
        lists
            .flat_map(|it| below(files, &it, |name| name.starts_with(start)))
            .collect()
    };
    let mut fabrics = files.list(LIO);
    fabrics.retain(|name| name != "core");
    let groups = each(each(fabrics, "", ""), "", "tpgt_");
    let granted = each(each(groups.clone(), "/acls", ""), "", "lun_");
    let entries = each([granted, each(groups, "/lun", "lun_")].concat(), "", "");
    entries
        .into_iter()
        .filter_map(|it| Some((it.clone(), files.link(format!("{LIO}/{it}"))?)))
        .collect()
}

/// The links that keep a directory, each after those that keep its own.
fn leading_to(links: &[(String, Vec<u8>)], directory: &str) -> Vec<Printable> {
    let to = |directory: &str| {
        let end = format!("/{directory}");
        links
            .iter()
            .filter(move |(_, text)| text.ends_with(end.as_bytes()))
            .map(|(link, _)| link)
    };
    let luns = to(directory)
        .flat_map(|link| to(link.rsplit_once('/').unwrap_or_default().0).chain([link]));
    luns.map(printable).collect()
}

/// See `iblock_show_configfs_dev_params` and `fd_show_configfs_dev_params` in
/// <https://github.com/torvalds/linux/tree/v6.12/drivers/target>.
fn backing(info: &[u8]) -> Option<Backing> {
    let info = printable(info);
    let between = |start: &str, end: &str| Some(info.split_once(start)?.1.rsplit_once(end)?.0);
    if let Some(path) = between("File: ", "  Size: ") {
        return Some(Backing::Path(path.parse::<Printable>().ok()?.to_bytes()));
    }
    let number = between("Major: ", "CLAIMED")?
        .trim()
        .replace(" Minor: ", ":");
    number.parse().ok().map(Backing::Device)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backstore_is_known_by_its_claim_or_its_file() {
        let claimed = b"iBlock device: dm-3  UDEV PATH: /dev/mapper/a\n  Major: 253 Minor: 3  CLAIMED: IBLOCK\n";
        assert_eq!(backing(claimed), "253:3".parse().ok().map(Backing::Device));
        assert_eq!(backing(b"  Major: 0 Minor: 0\n"), None);
        let file = b"TCM FILEIO ID: 0        File: /srv/a b  Size: 1024  Mode: O_DSYNC\n";
        assert_eq!(backing(file), Some(Backing::Path(b"/srv/a b".to_vec())));
    }
}
