//! Why a hook is not attached. Each message names the cause, and the remedy if there is one.

use super::Error;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// The one problem that fixes itself.
    #[error("dm_mod is not loaded yet")]
    DmNotLoaded,

    #[error("its kprobes need CAP_SYS_ADMIN, which is optional")]
    DmNotPermitted,

    #[error(
        "this kernel has no fentry, and here its kprobes need CAP_SYS_ADMIN, which is optional"
    )]
    KprobesNotPermitted,

    #[error("this kernel has neither fentry nor kprobes")]
    NoKprobes,

    #[error(
        "this kernel's {function} is ({found}), and busymount can read it only as ({}). \
         Upgrade busymount, or report this kernel's version",
        expected.join(") or (")
    )]
    Prototype {
        function: &'static str,
        found: String,
        expected: &'static [&'static str],
    },

    #[error(
        "this kernel's BTF has no {0} in a form that is known. \
         Upgrade busymount, or report this kernel's version"
    )]
    Layout(&'static str),

    /// As an [`Error`] has it.
    #[error("{0}")]
    Kernel(String),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Kernel(error.to_string())
    }
}

impl Problem {
    /// Whether it comes with the platform or with a default install, so that nothing is broken.
    pub fn is_expected(&self) -> bool {
        match self {
            Self::DmNotLoaded
            | Self::DmNotPermitted
            | Self::KprobesNotPermitted
            | Self::NoKprobes => true,
            Self::Prototype { .. } | Self::Layout(_) | Self::Kernel(_) => false,
        }
    }
}
