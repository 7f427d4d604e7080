//! The holder tree, drawn.

use jiff::Timestamp;

use super::report::device;
use super::{clock_time, counted, some_of};
use crate::report::{Filesystem, Holder, Kind, Mount, Process, Subject, Via};
use crate::{Basis, Cause, Report};

/// The holders of a path, below it.
pub(super) fn in_the_way(
    report: &Report,
    path: &str,
    holders: &[Holder],
    omitted: usize,
) -> Vec<String> {
    if holders.is_empty() {
        return Vec::new();
    }
    under(path, draw(report, holders, omitted, Some("")))
}

pub(super) fn tree(report: &Report) -> Vec<String> {
    match &report.subject {
        Subject::Device { .. } | Subject::Filesystem(_) => {
            draw(report, &report.holders, report.omitted, None)
        }
        _ => in_the_way(report, report.name(), &report.holders, report.omitted),
    }
}

pub(super) fn afterwards(report: &Report) -> Vec<String> {
    let title = match report.subject {
        _ if report.afterwards.is_empty() => return Vec::new(),
        Subject::Mount { .. } => "Not in the way, but keeping the filesystem afterwards:",
        _ => "Not in the way, and gone with the directory:",
    };
    under(title, draw(report, &report.afterwards, 0, None))
}

fn under(title: &str, mut lines: Vec<String>) -> Vec<String> {
    lines.insert(0, title.to_owned());
    lines
}

fn draw(report: &Report, holders: &[Holder], omitted: usize, indent: Option<&str>) -> Vec<String> {
    let mut drawing = Drawing {
        lines: Vec::new(),
        report,
    };
    drawing.list(
        holders,
        omitted,
        indent,
        indent.map(|_| report.name().as_str()),
    );
    drawing.lines
}

struct Drawing<'a> {
    lines: Vec<String>,
    report: &'a Report,
}

fn member(holder: &Holder) -> Option<&Process> {
    match &holder.kind {
        Kind::Process(process) if process.via == Via::Member => Some(process),
        _ => None,
    }
}

impl Drawing<'_> {
    /// `indent` is `None` at the top, where holders stand side by side with no branches.
    /// `base` is the path on the line above, which a process's file need not repeat.
    fn list(
        &mut self,
        holders: &[Holder],
        mut omitted: usize,
        indent: Option<&str>,
        base: Option<&str>,
    ) {
        // The members of a namespace that belong to one workload share a line.
        let mut entries: Vec<(&Holder, usize)> = Vec::new();
        for holder in holders {
            let is_fellow = |other: &Holder| {
                member(holder)
                    .zip(member(other))
                    .is_some_and(|(a, b)| a.workload == b.workload)
            };
            match entries
                .iter_mut()
                .find(|(other, _)| !self.report.unabridged && is_fellow(other))
            {
                Some((_, fellows)) => *fellows += 1,
                None => entries.push((holder, 0)),
            }
        }
        if let [(only, fellows)] = &mut entries[..]
            && member(only).is_some()
        {
            *fellows += std::mem::take(&mut omitted);
        }
        let count = entries.len();
        for (index, (holder, fellows)) in entries.into_iter().enumerate() {
            let (branch, below) = if index + 1 == count && omitted == 0 {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            let prefix = |own| {
                indent
                    .map(|indent| format!("{indent}{own}"))
                    .unwrap_or_default()
            };
            self.lines
                .push(prefix(branch) + &line(holder, fellows, base, self.report));
            if let Kind::Mount(mount) = &holder.kind
                && !mount.other_paths.is_empty()
            {
                let stem = if holder.held_by.is_empty() {
                    "  "
                } else {
                    "│ "
                };
                self.lines.push(format!(
                    "{}{stem}also at {}",
                    prefix(below),
                    some_of(&mount.other_paths, 2)
                ));
            }
            let base = match &holder.kind {
                Kind::Mount(mount) if mount.count == 1 => mount.path.as_deref(),
                _ => None,
            };
            self.list(&holder.held_by, holder.omitted, Some(&prefix(below)), base);
        }
        if omitted > 0 {
            let prefix = indent
                .map(|indent| format!("{indent}└─ "))
                .unwrap_or_default();
            self.lines
                .push(format!("{prefix}and {omitted} more (--all lists them)"));
        }
    }
}

fn line(holder: &Holder, fellows: usize, base: Option<&str>, report: &Report) -> String {
    let now = report.time;
    match &holder.kind {
        Kind::Filesystem(found) => filesystem(found, holder.cause, now),
        Kind::Mount(found) => mount(found, holder.cause, report.basis, now),
        Kind::Namespace(namespace) => format!("mount namespace {}", namespace.inode),
        Kind::Process(found) => process(found, fellows, base),
        Kind::Device(upper) => {
            device(&upper.device)
                + &upper
                    .file
                    .as_ref()
                    .map(|file| format!(" on {file}"))
                    .unwrap_or_default()
        }
        Kind::Swap { path } => format!("swap area {path}"),
        Kind::Kernel(kernel) => {
            let file = kernel.file.as_ref().filter(|_| kernel.file != kernel.name);
            let file = file.map(|file| format!(" has {file} open"));
            format!("{}{}", kernel.description, file.unwrap_or_default())
        }
        Kind::Unexplained {
            opens,
            references,
            opened,
            ..
        } => {
            let what = if *opens > 0 {
                counted(*opens as usize, "open", "opens")
            } else if *references > 1 {
                format!("{references} references")
            } else {
                "a reference".to_owned()
            };
            let by = opened
                .as_ref()
                .map(|actor| format!(", made at {} by {}", clock_time(actor.time, now), actor));
            format!(
                "unexplained: {what} inside the kernel{}",
                by.unwrap_or_default()
            )
        }
    }
}

fn filesystem(filesystem: &Filesystem, cause: Option<Cause>, now: Timestamp) -> String {
    let mut parts = vec![format!("{} filesystem", filesystem.fs_type)];
    parts.extend(filesystem.read_only.then(|| "read-only".to_owned()));
    parts.extend(cause.map(|cause| {
        if cause == Cause::Frozen {
            "frozen"
        } else {
            "still being written out"
        }
        .to_owned()
    }));
    parts.extend(match &filesystem.unmounted {
        Some(actor) => Some(format!(
            "unmounted on the node at {} by {}",
            clock_time(actor.time, now),
            actor
        )),
        None => (!filesystem.on_node).then(|| "not mounted on the node".to_owned()),
    });
    parts.join(", ")
}

fn mount(mount: &Mount, cause: Option<Cause>, basis: Basis, now: Timestamp) -> String {
    let what = match cause {
        Some(Cause::PrivateCopy) if mount.own && basis == Basis::Inferred => {
            "what looks like a workload's own mount"
        }
        Some(Cause::PrivateCopy) if mount.own => "a workload's own mount",
        Some(Cause::PrivateCopy) => "private copy",
        Some(Cause::PrivateParent) => "copy under a private parent",
        Some(Cause::ChildMount) => "copy with a mount below it",
        Some(Cause::TrappedMount) => "trapped mount",
        Some(Cause::NodeMount) => "mount on the node",
        Some(Cause::LazyUnmount) => "lazily unmounted mount",
        Some(Cause::DetachedTree) => "detached mount",
        Some(Cause::OverlayLayer) => "overlay layer",
        Some(Cause::MountBelow) => "mount",
        Some(_) => "mount inside the kernel",
        None if mount.survives_unmount == Some(false) => "copy that follows the node",
        None => "bind of its file",
    };
    let place = [
        mount.root.as_ref().map(|root| format!(" of {root}")),
        mount.path.as_ref().map(|path| format!(" at {path}")),
    ];
    let details = [
        (mount.count > 1).then(|| format!("{} mounts in all", mount.count)),
        mount
            .node_namespace
            .map(|inode| format!("in its namespace {inode}")),
        mount
            .namespace
            .map(|inode| format!("in mount namespace {inode}")),
        mount
            .made
            .as_ref()
            .filter(|_| cause != Some(Cause::NodeMount) || mount.count > 1)
            .map(|actor| {
                format!(
                    "made at {} by {}",
                    clock_time(actor.time, now),
                    actor.command
                )
            }),
        mount.at_risk.then(|| "out of the node's reach".to_owned()),
        (mount.followers > 0).then(|| {
            format!(
                "with {} that will go with it",
                counted(mount.followers, "copy", "copies")
            )
        }),
    ];
    let head = place
        .into_iter()
        .flatten()
        .fold(what.to_owned(), |head, part| head + &part);
    std::iter::once(head)
        .chain(details.into_iter().flatten())
        .collect::<Vec<_>>()
        .join(", ")
}

pub(crate) fn process(process: &Process, fellows: usize, base: Option<&str>) -> String {
    let thread = process
        .tid
        .map(|tid| format!(", thread {tid}"))
        .unwrap_or_default();
    let fellows = if fellows > 0 {
        format!(" and {fellows} more")
    } else {
        String::new()
    };
    let Process { command, pid, .. } = process;
    let who = match &process.workload {
        Some(workload) => format!("{workload} ({command}, pid {pid}{thread}{fellows})"),
        None => format!("{command} (pid {pid}{thread}{fellows})"),
    };
    let fd = process
        .fd
        .map(|fd| format!(" at fd {fd}"))
        .unwrap_or_default();
    let file = process.file.as_deref().filter(|&file| Some(file) != base);
    let relative = file
        .zip(base)
        .and_then(|(file, base)| file.strip_prefix(base)?.strip_prefix('/'));
    let file = relative.or(file).unwrap_or("it");
    let how = match process.via {
        Via::Member => return who,
        Via::Fd if process.writes => format!("has {file} open{fd} for writing"),
        Via::Fd => format!("has {file} open{fd}"),
        Via::Waiting => "waits for it to answer".to_owned(),
        Via::Serving => "is its FUSE daemon".to_owned(),
        Via::Cwd => format!("has {file} as its working directory"),
        Via::Root => format!("has {file} as its root directory"),
        Via::Executable => format!("runs {file}"),
        Via::Mapping => format!("has {file} mapped"),
        Via::Socket => format!("has a socket{fd} bound to {file}"),
        Via::InFlight => format!("has {file} in flight on its socket{fd}"),
        Via::IoUring => format!("has {file} registered with its io_uring{fd}"),
        Via::Unmounting => "is unmounting it".to_owned(),
        Via::Mounting => "is mounting it".to_owned(),
    };
    match process.other_references {
        0 => format!("{who} {how}"),
        others => format!(
            "{who} {how}, and {}",
            counted(others, "more reference", "more references")
        ),
    }
}
