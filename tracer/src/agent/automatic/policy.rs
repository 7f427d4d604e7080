//! What the operator allows the automatic release to do.

use regex_lite::{Regex, escape};
use tracer_model::{ObjectId, Snapshot, Workload};

/// The kernel keeps this much of a command's name, so that much of a listed name matches a command.
const COMMAND_LENGTH: usize = 15;

#[derive(Clone, Debug)]
pub struct Policy {
    /// `None` if no workload is listed.
    exclude: Option<Excluded>,
    /// The most copies in a minute.
    pub limit: usize,
}

#[derive(Clone, Debug)]
struct Excluded {
    workloads: Regex,
    commands: Regex,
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
        let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        let exclude = (!names.is_empty()).then(|| Excluded::new(&names));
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
            if let Some(name) = exclude.find(&workload, &task.command) {
                return Listing::Yes(name);
            } else if workload.lacks_name() {
                listing = Listing::Unknown;
            }
        }
        listing
    }
}

impl Excluded {
    fn new(names: &[&str]) -> Result<Self, regex_lite::Error> {
        let any_of = |names: &[&str]| {
            let patterns = names.iter().map(|name| escape(name).replace(r"\*", ".*"));
            let patterns: Vec<_> = patterns.collect();
            Regex::new(&format!("(?i)^(?:{})$", patterns.join("|")))
        };
        let cut = (names.iter()).map(|name| &name[..name.floor_char_boundary(COMMAND_LENGTH)]);
        let commands: Vec<_> = cut.chain(names.iter().copied()).collect();
        Ok(Self {
            workloads: any_of(names)?,
            commands: any_of(&commands)?,
        })
    }

    /// The name by which a process is listed.
    fn find(&self, workload: &Workload, command: &str) -> Option<String> {
        let mut names = workload.names().into_iter();
        (names.find(|name| self.workloads.is_match(name)))
            .or_else(|| self.commands.is_match(command).then(|| command.to_owned()))
    }
}

#[cfg(test)]
mod tests {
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
            exclude.is_some_and(|it| it.find(&pod, "").is_some())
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
            "backup/node-ag*-other",
        ] {
            assert!(!is_listed(list), "{list}");
        }
    }

    #[test]
    fn a_command_is_listed_by_as_much_of_its_name_as_the_kernel_keeps() {
        let exclude = Excluded::new(&["prometheus-node-exporter"]).unwrap();
        let is_listed = |command| exclude.find(&Workload::default(), command).is_some();
        assert_eq!(
            ["prometheus-node", "prometheus"].map(is_listed),
            [true, false]
        );
    }
}
