//! One line of `busymount trace`.

use std::fmt;

use serde::Serialize;
use tracer_model::diagnosis::HolderSummary;
use tracer_model::history::Tool;
use tracer_model::report::Actor;
use tracer_model::text::some_of;
use tracer_model::{NamespaceInode, Printable};

#[derive(Debug, Serialize)]
pub struct Line {
    pub event: &'static str,
    #[serde(flatten)]
    pub actor: Actor,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<NamespaceInode>,
    /// `ok`, `busy`, or another error in words.
    pub result: String,
    #[serde(flatten)]
    pub details: Details,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Details {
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

impl Line {
    /// `result` is zero, or a negative error number.
    pub fn new(event: &'static str, actor: Actor, result: i32) -> Self {
        let result = match result.saturating_neg() {
            0 => "ok".to_owned(),
            libc::EBUSY => "busy".to_owned(),
            number => errno::Errno(number).to_string().to_lowercase(),
        };
        Self {
            event,
            actor,
            device: None,
            path: None,
            namespace: None,
            result,
            details: Details::None {},
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} {:<9}",
            self.actor.time.strftime("%T%.3f"),
            self.event
        )?;
        if let Details::Lost { lost } = self.details {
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
        match &self.details {
            Details::Unmount { lazy: true, .. } => out.write_str(" lazily")?,
            Details::Unmount { force: true, .. } => out.write_str(" by force")?,
            Details::Copy {
                parent_namespace,
                mounts,
            } => write!(out, " from mnt:[{parent_namespace}], {mounts} mounts")?,
            _ => {}
        }
        write!(out, " by {}", self.actor)?;
        match &self.details {
            Details::Removal { holders, .. } if !holders.is_empty() => {
                write!(out, ": held by {}", some_of(holders, 3))
            }
            _ => Ok(()),
        }
    }
}
