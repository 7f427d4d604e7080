//! The `config.json` that a runtime writes for runc or crun.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::identity::{Bind, Workload};

#[derive(Deserialize)]
struct Annotated<A> {
    annotations: A,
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

/// Gives the workload its binds, and returns the annotations.
pub fn describe<A: DeserializeOwned>(config: &[u8], workload: &mut Workload) -> Option<A> {
    if let Ok(Mounts { mounts }) = serde_json::from_slice(config) {
        workload.set_binds(mounts.into_iter().filter_map(Mount::bind));
    }
    let Annotated { annotations } = serde_json::from_slice(config).ok()?;
    Some(annotations)
}
