//! Tells a target that has had no episode from a word that names nothing.

use std::path::Path;

use anyhow::{Result, bail};
use tracer_model::history::History;
use tracer_model::{Detail, Query};

use super::note;
use crate::agent::protocol::{self, Answer, Request};
use crate::collect::{Collector, NodeSettings};

pub fn expect_known(socket: &Path, target: &Query) -> Result<()> {
    let request = Request::Why {
        target: target.clone(),
        detail: Detail::Grouped,
    };
    let unknown = match protocol::ask(socket, &request) {
        Ok(Answer::Unknown(unknown)) => Some(unknown),
        Ok(_) => None,
        Err(_) => match Collector::open(NodeSettings::default()) {
            Ok(mut collector) => collector.find(target, &History::default()).err(),
            Err(error) => {
                note(format_args!(
                    "cannot tell whether anything is called \"{}\": {error}",
                    target.text
                ));
                None
            }
        },
    };
    match unknown {
        Some(unknown) => bail!("no episode has that name, and {unknown}"),
        None => Ok(()),
    }
}
