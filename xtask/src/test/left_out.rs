//! What could not be tested because this machine has no conda client.

use std::{collections::BTreeSet, env, sync::Mutex, sync::PoisonError};

use anyhow::Result;

use crate::host::conda::NoClient;

#[derive(Default)]
pub struct LeftOut {
    /// Whether anything may be.
    is_allowed: bool,
    names: Mutex<BTreeSet<String>>,
}

impl LeftOut {
    /// In CI nothing may be left out, since nobody reads the log of a run that passed.
    pub fn unless_in_ci() -> Self {
        Self {
            is_allowed: !means_yes(&env::var("CI").unwrap_or_default()),
            ..Self::default()
        }
    }

    /// Turns the lack of a client into `None`, and remembers `name`. Any other error stays one.
    pub fn excuse<T>(&self, name: &str, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if self.is_allowed && error.downcast_ref::<NoClient>().is_some() => {
                let mut names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
                names.insert(name.to_owned());
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub fn print(self) {
        let names = self
            .names
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        for name in &names {
            println!("LEFT OUT {name}");
        }
        if !names.is_empty() {
            println!(
                "Those need packages from conda-forge: put micromamba, mamba or conda on PATH"
            );
        }
    }
}

fn means_yes(value: &str) -> bool {
    !["", "0", "false", "no"].contains(&value.trim().to_lowercase().as_str())
}

#[cfg(test)]
mod tests {
    use anyhow::{Context as _, anyhow};

    use super::*;

    #[test]
    fn only_a_missing_client_is_excused_and_never_in_ci() {
        let no_client = || Err::<(), _>(NoClient("etcd".into())).context("cannot build");
        for (ci, is_excused) in [("", true), ("false", true), ("true", false), ("1", false)] {
            let left_out = LeftOut {
                is_allowed: !means_yes(ci),
                ..LeftOut::default()
            };
            assert!(
                left_out
                    .excuse::<()>("broken", Err(anyhow!("no disk")))
                    .is_err()
            );
            assert_eq!(left_out.excuse("cluster", no_client()).is_ok(), is_excused);
            let names = left_out.names.into_inner().unwrap();
            assert_eq!(
                Vec::from_iter(names),
                is_excused.then_some("cluster").as_slice()
            );
        }
    }
}
