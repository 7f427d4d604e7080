//! The JSON of `why` and `check`. These types repeat the documented schema on purpose: a rename
//! in the product must break a scenario, as it would break a user's script.

use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{NamespaceInode, Outcome, Pid, busymount, eventually, settle_udev, sh};

/// `busymount why TARGET --json`, which asks the agent if one is running.
/// The exit code must agree with the report.
#[track_caller]
pub fn why(target: impl fmt::Display) -> Report {
    let outcome = busymount(&["why", &target.to_string(), "--json"]);
    let report = Report::from_json(json_of(&outcome));
    let (is_held, is_broken) = (report.state != State::Free, !report.faults().is_empty());
    let is_used = |it: &Holder| it.cause == Some(Cause::NodeMount) && !it.held_by.is_empty();
    let is_in_the_way = match report.subject() {
        "device" => is_held,
        "filesystem" => {
            is_broken
                || report.holders[0].field("on_node") == false
                || report.all_holders().into_iter().any(is_used)
        }
        _ => is_held || is_broken,
    };
    outcome.expect_code(is_in_the_way.into());
    report
}

/// `busymount check --json` with `flags`. The exit code must agree with the reports.
#[track_caller]
pub fn check(flags: &[&str]) -> Vec<Report> {
    let outcome = busymount(&[&["check", "--json"], flags].concat());
    let Value::Array(reports) = json_of(&outcome) else {
        panic!("expected an array, got {outcome}");
    };
    outcome.expect_code((!reports.is_empty()).into());
    reports.into_iter().map(Report::from_json).collect()
}

/// `busymount history --json` with `arguments`.
#[track_caller]
pub fn episodes(arguments: &[&str]) -> Vec<Value> {
    let outcome = busymount(&[&["history", "--json"], arguments].concat()).expect_success();
    Vec::deserialize(json_of(&outcome)).expect("it should be an array")
}

#[track_caller]
fn json_of(outcome: &Outcome) -> Value {
    let json = serde_json::from_str(&outcome.stdout);
    let json = json.unwrap_or_else(|error| panic!("expected JSON ({error}), got {outcome}"));
    println!("{json}");
    json
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Free,
    InUse,
    AtRisk,
    Leaked,
    Blocked,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Observed,
    Proven,
    Inferred,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    PrivateCopy,
    PrivateParent,
    ChildMount,
    TrappedMount,
    NodeMount,
    LazyUnmount,
    DetachedTree,
    OverlayLayer,
    Frozen,
    RawOpen,
    StackedDevice,
    LoopDevice,
    Swap,
    NoPaths,
    StuckUnmount,
    Transient,
    Unexplained,
    MountBelow,
    InKernel,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Filesystem,
    Mount,
    Namespace,
    Process,
    Device,
    Swap,
    Kernel,
    Unexplained,
}

#[derive(Debug, Deserialize)]
pub struct Holder {
    pub kind: Kind,
    pub cause: Option<Cause>,
    pub pid: Option<Pid>,
    pub inode: Option<NamespaceInode>,
    #[serde(default)]
    pub held_by: Vec<Self>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Holder {
    /// Any other field, such as `path`, `name`, `via` or `workload`; null if it is absent.
    pub fn field(&self, name: &str) -> &Value {
        self.others.get(name).unwrap_or(&Value::Null)
    }
}

/// One report, shown as its JSON.
#[derive(Deserialize)]
pub struct Report {
    pub state: State,
    pub basis: Basis,
    pub complete: bool,
    pub holders: Vec<Holder>,
    /// The whole of it, for all that has no method here.
    #[serde(skip)]
    pub json: Value,
}

impl Report {
    #[track_caller]
    pub fn from_json(json: Value) -> Self {
        assert_eq!(json["schema"], 1, "in {json}");
        match Self::deserialize(&json) {
            Ok(report) => Self { json, ..report },
            Err(error) => panic!("not a report ({error}): {json}"),
        }
    }

    pub fn device_name(&self) -> &str {
        self.json["device"]["name"].as_str().unwrap_or_default()
    }

    /// The `kind` of its subject.
    pub fn subject(&self) -> &str {
        self.json["subject"]["kind"].as_str().unwrap_or_default()
    }

    /// The `kind` of each fault.
    pub fn faults(&self) -> Vec<&str> {
        let faults = self.json["faults"].as_array().into_iter().flatten();
        faults.filter_map(|fault| fault["kind"].as_str()).collect()
    }

    /// Runs the advised commands as they stand.
    #[track_caller]
    pub fn follow(&self) {
        for command in self.commands() {
            sh(command);
            // On an inference only the plan is advised. Here the operator knows that it is a copy.
            if command.starts_with("busymount release ") && !self.advice().contains("--apply") {
                sh(format!("{command} --apply"));
            }
            // A process that has been told to end takes a moment to, as it would for an operator.
            if command.starts_with("kill ") && !command.contains("-CONT") {
                let pids = command
                    .split(' ')
                    .filter_map(|word| word.parse().ok().map(Pid));
                eventually("the holders to end", || pids.clone().all(Pid::has_ended));
            }
            settle_udev();
        }
    }

    /// Every holder in the tree, each before those that keep it.
    pub fn all_holders(&self) -> Vec<&Holder> {
        let mut all = Vec::new();
        let mut pending: Vec<_> = self.holders.iter().rev().collect();
        while let Some(holder) = pending.pop() {
            all.push(holder);
            pending.extend(holder.held_by.iter().rev());
        }
        all
    }

    pub fn holders_of_kind(&self, kind: Kind) -> Vec<&Holder> {
        let mut holders = self.all_holders();
        holders.retain(|holder| holder.kind == kind);
        holders
    }

    /// Each cause once, in the order that [`Cause`] declares them.
    pub fn causes(&self) -> Vec<Cause> {
        self.distinct(|holder| holder.cause)
    }

    /// Each process once, in ascending order.
    pub fn pids(&self) -> Vec<Pid> {
        self.distinct(|holder| holder.pid)
    }

    /// Each namespace once, in ascending order.
    pub fn namespaces(&self) -> Vec<NamespaceInode> {
        self.distinct(|holder| holder.inode.filter(|_| holder.kind == Kind::Namespace))
    }

    /// Each mount's path once, in ascending order.
    pub fn mount_paths(&self) -> Vec<&str> {
        self.distinct(|holder| {
            holder
                .field("path")
                .as_str()
                .filter(|_| holder.kind == Kind::Mount)
        })
    }

    /// The `tool` and `outcome` of each removal attempt.
    pub fn attempts(&self) -> Vec<(&str, &str)> {
        let attempts = self.json["attempts"].as_array().into_iter().flatten();
        attempts
            .map(|attempt| ["tool", "outcome"].map(|key| attempt[key].as_str().unwrap_or_default()))
            .map(Into::into)
            .collect()
    }

    /// All the advice as one text, to search.
    pub fn advice(&self) -> String {
        self.json["advice"].to_string()
    }

    /// The commands that it advises for freeing the device, in order.
    pub fn commands(&self) -> Vec<&str> {
        self.commands_of("now")
    }

    /// Those to be run before them, which change nothing.
    pub fn checks(&self) -> Vec<&str> {
        self.commands_of("first")
    }

    fn commands_of(&self, topic: &str) -> Vec<&str> {
        let advice = self.json["advice"].as_array().into_iter().flatten();
        let advice = advice.filter(|entry| entry["topic"] == topic);
        let commands = advice.flat_map(|entry| entry["commands"].as_array().into_iter().flatten());
        commands.filter_map(Value::as_str).collect()
    }

    /// The one holder of this kind.
    #[track_caller]
    pub fn only(&self, kind: Kind) -> &Holder {
        match self.holders_of_kind(kind)[..] {
            [only] => only,
            _ => panic!("expected one {kind:?} in {self}"),
        }
    }

    fn distinct<'a, T: Ord>(&'a self, pick: impl Fn(&'a Holder) -> Option<T>) -> Vec<T> {
        let mut picked: Vec<_> = self.all_holders().into_iter().filter_map(pick).collect();
        picked.sort();
        picked.dedup();
        picked
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", self.json)
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
