//! What the operator allows the automatic release to do.

use regex_lite::{Regex, escape};
use tracer_model::{ObjectId, Snapshot};

/// The kernel keeps this much of a command's name, so that much of a listed name matches too.
const COMMAND_LENGTH: usize = 15;

#[derive(Clone, Debug)]
pub struct Policy {
    /// `None` if no workload is listed.
    exclude: Option<Regex>,
    /// The most copies in a minute.
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Listing {
    No,
    /// By this name.
    Yes(String),
    /// A workload there has no name, and may be one that is listed.
    Unknown,
}

impl Policy {
    /// Each of `lists` has names between commas or spaces.
    pub fn new(lists: &[String], limit: usize) -> Result<Self, regex_lite::Error> {
        let is_separator =
            |character: char| ",;\"'".contains(character) || character.is_whitespace();
        let names = lists.iter().flat_map(|list| list.split(is_separator));
        let patterns: Vec<_> = (names.filter(|name| !name.is_empty()))
            .flat_map(|name| [name, &name[..name.floor_char_boundary(COMMAND_LENGTH)]])
            .map(|name| escape(name).replace(r"\*", ".*"))
            .collect();
        let exclude = (!patterns.is_empty())
            .then(|| Regex::new(&format!("(?i)^(?:{})$", patterns.join("|"))));
        Ok(Self {
            exclude: exclude.transpose()?,
            limit,
        })
    }

    /// Whether any process that is in the namespace, or keeps it, is of a listed workload.
    pub(super) fn listing(&self, snapshot: &Snapshot, namespace: ObjectId) -> Listing {
        let Some(exclude) = &self.exclude else {
            return Listing::No;
        };
        let mut listing = Listing::No;
        for task in snapshot.census.tasks_of(namespace) {
            let workload = snapshot.workload_of(task).unwrap_or_default();
            let mut names = workload
                .names()
                .into_iter()
                .chain([task.command.to_string()]);
            if let Some(name) = names.find(|name| exclude.is_match(name)) {
                return Listing::Yes(name);
            } else if workload.lacks_name() {
                listing = Listing::Unknown;
            }
        }
        listing
    }
}

#[cfg(test)]
mod tests {
    use tracer_model::Workload;

    use super::*;

    #[test]
    fn a_pod_is_listed_however_the_list_is_typed() {
        let pod = Workload {
            namespace: Some("backup".into()),
            pod: Some("node-agent-x7k2p".into()),
            ..Workload::default()
        };
        let is_listed = |list: &str| {
            let exclude = Policy::new(&[list.to_owned()], 1).unwrap().exclude;
            exclude.is_some_and(|it| pod.names().iter().any(|name| it.is_match(name)))
        };
        for list in [
            "backup/node-agent",
            "backup/node-agent-x7k2p",
            "backup/*",
            "node-agent",
            "tuned, Backup/Node-Agent ,",
            "\"tuned\" 'backup/node-*'\r\n",
        ] {
            assert!(is_listed(list), "{list}");
        }
        for list in [
            "",
            " , ",
            "node",
            "other/node-agent",
            "backup/node.agent",
            "(|",
        ] {
            assert!(!is_listed(list), "{list}");
        }
    }
}
