//! Why tracing cannot start. Each message names the cause and then the remedy.

use std::error::Error as StdError;
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "missing privileges: {missing}. Run as root, or give the container CAP_BPF and CAP_PERFMON"
    )]
    Privileges { missing: String },

    #[error(
        "cannot read the kernel's BTF at {path}: {cause}. \
         Use Linux 5.10 or later, or RHEL 8.5 or later, built with CONFIG_DEBUG_INFO_BTF, with /sys mounted"
    )]
    NoBtf {
        path: &'static str,
        cause: io::Error,
    },

    #[error("the kernel's BTF is unusable: {0}. Use a kernel built with CONFIG_DEBUG_INFO_BTF")]
    BadBtf(&'static str),

    #[error(
        "this kernel is not supported: its BTF has no {0} in a form that is known. \
         Use Linux 5.10 or later, or RHEL 8.5 or later, and the newest busymount"
    )]
    MissingMember(&'static str),

    #[error(
        "this kernel has no function {0} to attach to. Upgrade busymount, or report this kernel's version"
    )]
    MissingHook(String),

    #[error("the kernel refused {what}: {cause}. {remedy}")]
    Refused {
        what: String,
        cause: String,
        remedy: &'static str,
    },
}

pub(super) fn innermost<'a>(error: &'a (dyn StdError + 'static)) -> &'a (dyn StdError + 'static) {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error)
}

impl Error {
    /// Keeps only the innermost cause: aya's outer messages carry whole verifier logs.
    pub(super) fn refused(what: impl Into<String>, error: &(dyn StdError + 'static)) -> Self {
        tracing::debug!(%error, "the kernel's full answer");
        let innermost = innermost(error);
        let denied = innermost
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        let remedy = if super::privileges::locked_down() {
            "Kernel lockdown is in confidentiality mode: boot with lockdown=integrity"
        } else if denied {
            "Run as root on the node itself, and allow bpf() in seccomp, AppArmor and SELinux; \
             under CRI-O before 1.31, set seccompProfile.type to Unconfined; \
             before Linux 5.11, add CAP_SYS_RESOURCE"
        } else {
            "Use Linux 5.10 or later, or RHEL 8.5 or later, with BPF tracing; --log.level debug shows the full answer"
        };
        let cause = innermost
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned();
        Self::Refused {
            what: what.into(),
            cause: tracer_model::text::shortened(&cause, 160),
            remedy,
        }
    }
}
