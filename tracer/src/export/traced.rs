//! One line of `busymount trace`.

use std::fmt;

use serde::Serialize;

use super::text::{doer, some_of};
use crate::diagnosis::HolderSummary;
use crate::diagnosis::report::Actor;
use crate::history::Tool;
use crate::kernel::NamespaceInode;

#[derive(Debug, Serialize)]
pub struct Traced {
    pub event: &'static str,
    #[serde(flatten)]
    pub actor: Actor,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<NamespaceInode>,
    /// `ok`, `busy`, or another error in words.
    pub result: String,
    #[serde(flatten)]
    pub particulars: Particulars,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Particulars {
    None {},
    Unmount {
        lazy: bool,
        force: bool,
    },
    Copy {
        parent_namespace: NamespaceInode,
        mounts: u32,
    },
    Removal {
        tool: Tool,
        holders: Vec<HolderSummary>,
    },
    Lost {
        lost: u64,
    },
}

impl Traced {
    /// `result` is zero, or a negative error number.
    pub fn new(event: &'static str, actor: Actor, result: i32) -> Self {
        let result = match result.saturating_neg() {
            0 => "ok".to_owned(),
            libc::EBUSY => "busy".to_owned(),
            number => std::io::Error::from_raw_os_error(number)
                .to_string()
                .split(" (")
                .next()
                .unwrap_or_default()
                .to_lowercase(),
        };
        Self {
            event,
            actor,
            device: None,
            path: None,
            namespace: None,
            result,
            particulars: Particulars::None {},
        }
    }
}

impl fmt::Display for Traced {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} {:<9}",
            self.actor.time.strftime("%T%.3f"),
            self.event
        )?;
        if let Particulars::Lost { lost } = self.particulars {
            return write!(out, " {lost} events were dropped");
        }
        write!(
            out,
            " {:<4} {:<10}",
            self.result,
            self.device.as_deref().unwrap_or("-")
        )?;
        self.path
            .iter()
            .try_for_each(|path| write!(out, " {path}"))?;
        self.namespace
            .iter()
            .try_for_each(|inode| write!(out, " mnt:[{inode}]"))?;
        match &self.particulars {
            Particulars::Unmount { lazy: true, .. } => out.write_str(" lazily")?,
            Particulars::Unmount { force: true, .. } => out.write_str(" by force")?,
            Particulars::Copy {
                parent_namespace,
                mounts,
            } => write!(out, " from mnt:[{parent_namespace}], {mounts} mounts")?,
            _ => {}
        }
        write!(out, " by {}", doer(&self.actor))?;
        match &self.particulars {
            Particulars::Removal { holders, .. } if !holders.is_empty() => {
                write!(out, ": held by {}", some_of(holders, 3))
            }
            _ => Ok(()),
        }
    }
}
