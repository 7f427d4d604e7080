//! The `config.json` that a runtime writes for runc or crun.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Learnt;
use crate::collect::identity::files::Document;
use crate::collect::identity::{Bind, Workload};

#[derive(Deserialize)]
struct Annotated<A> {
    annotations: A,
}

#[derive(Deserialize)]
struct Placed {
    linux: Option<Linux>,
}

#[derive(Deserialize)]
struct Linux {
    #[serde(rename = "cgroupsPath")]
    cgroup: Option<String>,
}

#[derive(Deserialize)]
struct Mounts {
    mounts: Vec<Mount>,
}

#[derive(Deserialize)]
struct Mount {
    destination: String,
    source: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    options: Option<Vec<String>>,
}

impl Mount {
    fn bind(self) -> Option<Bind> {
        let options = self.options.unwrap_or_default();
        let words = options.iter().chain(&self.kind).map(String::as_str);
        let last_of = |wanted: &[&str]| {
            let mut words = words.clone();
            words.rfind(|word| wanted.contains(&word.strip_prefix('r').unwrap_or(word)))
        };
        last_of(&["bind"])?;
        // Every runtime here spells it out, and this is the default of each.
        let propagation =
            last_of(&["private", "slave", "shared", "unbindable"]).unwrap_or("rprivate");
        Some(Bind::new(&self.source?, &self.destination, propagation))
    }
}

/// The cgroup that the runtime asked for.
pub fn cgroup(config: &Document) -> Option<String> {
    config.decode::<Placed>()?.linux?.cgroup
}

/// Gives the workload its binds, and the names that `apply` finds in the annotations.
pub fn describe<A: DeserializeOwned>(
    config: &Document,
    workload: &mut Workload,
    apply: impl FnOnce(A, &mut Workload),
) -> Learnt {
    let mut learnt = Learnt {
        cgroup: cgroup(config),
        ..Learnt::default()
    };
    if let Some(Mounts { mounts }) = config.decode() {
        workload.set_binds(mounts.into_iter().filter_map(Mount::bind));
        learnt.binds = true;
    }
    if let Some(Annotated { annotations }) = config.decode() {
        apply(annotations, workload);
        learnt.names = true;
    }
    learnt
}
