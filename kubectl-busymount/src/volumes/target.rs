//! From what was typed, such as `pod/db-0`, to the volumes that it stands for.

use anyhow::{Result, bail};
use serde::de::DeserializeOwned;
use tracer_model::printable;

use crate::api::objects::{Claim, Object, PersistentVolume, Pod};
use crate::api::{self, Api, Filter, Resource};
use crate::output::note;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Kind {
    #[strum(to_string = "pod")]
    Pod,
    #[strum(to_string = "pvc")]
    Claim,
    #[strum(to_string = "pv")]
    Volume,
}

impl Kind {
    pub fn parse(word: &str) -> Option<Self> {
        Some(match word.trim().to_ascii_lowercase().as_str() {
            "po" | "pod" | "pods" => Self::Pod,
            "pvc" | "pvcs" | "persistentvolumeclaim" | "persistentvolumeclaims" => Self::Claim,
            "pv" | "pvs" | "persistentvolume" | "persistentvolumes" => Self::Volume,
            _ => return None,
        })
    }

    pub fn resource(self) -> Resource {
        match self {
            Self::Pod => Resource::PODS,
            Self::Claim => Resource::CLAIMS,
            Self::Volume => Resource::VOLUMES,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Target {
    pub kind: Kind,
    /// `None` for all that the selector matches.
    pub name: Option<String>,
}

/// The pods that were named, and the volumes of all that was.
#[derive(Default)]
pub struct Wanted {
    pub pods: Vec<Pod>,
    pub volumes: Vec<PersistentVolume>,
}

impl Target {
    /// Whether the words start with a kind, and so are no names on a node.
    pub fn is_meant(words: &[String]) -> bool {
        let first = words.first().and_then(|it| it.split('/').next());
        first.and_then(Kind::parse).is_some()
    }

    /// As for kubectl: `KIND/NAME…`, `KIND NAME…`, or `KIND` with a selector.
    pub fn parse(words: &[String], has_selector: bool) -> Result<Vec<Self>> {
        let named = |kind, name: &str| {
            let name = api::name(name).map_err(anyhow::Error::msg)?;
            Ok(Self {
                kind,
                name: Some(name),
            })
        };
        let with_kind = |word: &String| match word.split_once('/') {
            Some((kind, name)) if let Some(kind) = Kind::parse(kind) => named(kind, name),
            _ => bail!(
                "\"{}\" is no pod/NAME, pvc/NAME or pv/NAME. For a whole node, there is `check NODE`",
                printable(word)
            ),
        };
        let kind = words.first().and_then(|word| Kind::parse(word));
        match (kind, words.get(1..).unwrap_or_default(), has_selector) {
            (Some(kind), [], true) => Ok(vec![Self { kind, name: None }]),
            (_, _, true) => {
                bail!("with a selector, give a kind and no name, as in `pods -l app=db`")
            }
            (Some(kind), [], false) => {
                bail!("name the {kind}, as in {kind}/NAME, or select some with -l")
            }
            (Some(kind), rest, false) => rest.iter().map(|name| named(kind, name)).collect(),
            (None, ..) => words.iter().map(with_kind).collect(),
        }
    }

    async fn objects<S, T>(&self, api: &Api, mut filter: Filter<'_>) -> Result<Vec<Object<S, T>>>
    where
        Object<S, T>: DeserializeOwned,
    {
        let kind = self.kind;
        filter.namespace = filter.namespace.filter(|_| kind != Kind::Volume);
        let by_name = (self.name.as_ref()).map(|name| format!("metadata.name={name}"));
        filter.fields = by_name.as_deref();
        let found: Vec<Object<S, T>> = api.list(kind.resource(), filter).await?;
        let (place, remedy) = match filter.namespace {
            Some(it) => (
                format!(" in the namespace {it}"),
                "Name another with -n, or look in all with -A".to_owned(),
            ),
            None if kind == Kind::Volume => {
                (String::new(), "`kubectl get pv` lists them".to_owned())
            }
            None => (
                " in any namespace".to_owned(),
                format!("`kubectl get {kind} -A` lists them"),
            ),
        };
        match (&self.name, &found[..]) {
            (Some(name), []) => bail!("there is no {kind} {name}{place}. {remedy}"),
            (None, []) => bail!("no {kind} matches the selector{place}. {remedy}"),
            (Some(name), [_, _, ..]) => {
                let namespaces = found.iter().map(|it| &it.metadata.namespace);
                let namespaces = tracer_model::text::some_of(namespaces, 5);
                bail!("several namespaces have a {kind} {name}: {namespaces}. Name one with -n")
            }
            _ => Ok(found),
        }
    }
}

impl Wanted {
    pub async fn find(api: &Api, targets: &[Target], filter: Filter<'_>) -> Result<Self> {
        let mut wanted = Self::default();
        for target in targets {
            match target.kind {
                Kind::Pod => {
                    for pod in target.objects(api, filter).await? {
                        wanted.add_pod(api, pod).await?;
                    }
                }
                Kind::Claim => {
                    for claim in target.objects(api, filter).await? {
                        wanted.add_claim(api, &claim).await?;
                    }
                }
                Kind::Volume => wanted.volumes.extend(target.objects(api, filter).await?),
            }
        }
        (wanted.volumes).sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        (wanted.volumes).dedup_by(|a, b| a.metadata.name == b.metadata.name);
        Ok(wanted)
    }

    async fn add_pod(&mut self, api: &Api, pod: Pod) -> Result<()> {
        let namespace = &pod.metadata.namespace;
        for name in pod.claims() {
            match api.get(Resource::CLAIMS, Some(namespace), &name).await? {
                Some(claim) => self.add_claim(api, &claim).await?,
                None => note(format_args!(
                    "the claim {namespace}/{} does not exist",
                    printable(name)
                )),
            }
        }
        self.pods.push(pod);
        Ok(())
    }

    async fn add_claim(&mut self, api: &Api, claim: &Claim) -> Result<()> {
        let (namespace, name) = (&claim.metadata.namespace, &claim.metadata.name);
        match api
            .get(Resource::VOLUMES, None, &claim.spec.volume_name)
            .await?
        {
            Some(volume) => self.volumes.push(volume),
            None => note(format_args!(
                "the claim {namespace}/{name} is bound to no volume. See `kubectl describe pvc -n {namespace} {name}`"
            )),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str, has_selector: bool) -> Result<Vec<Target>> {
        let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
        Target::parse(&words, has_selector)
    }

    #[test]
    fn a_target_is_written_in_any_of_kubectls_ways() {
        for line in [
            "pvc/data",
            "pvc data",
            "PersistentVolumeClaim/Data",
            "pvcs/data\r",
        ] {
            let (kind, name) = (Kind::Claim, Some("data".to_owned()));
            assert_eq!(
                parse(line, false).unwrap(),
                [Target { kind, name }],
                "{line}"
            );
        }
        assert_eq!(parse("pod/a pv/b", false).unwrap().len(), 2);
        assert_eq!(parse("pods", true).unwrap()[0].name, None);
    }

    #[test]
    fn any_other_says_how_to_write_it() {
        for (line, has_selector, words) in [
            ("db-0", false, "is no pod/NAME"),
            ("node/a", false, "`check NODE`"),
            ("pod", false, "pod/NAME"),
            ("pod/a", true, "no name"),
            ("pod/", false, "cannot be a name"),
            ("pod/prod/db-0", false, "cannot be a name"),
            ("pv/a,spec.x=y", false, "cannot be a name"),
        ] {
            let error = parse(line, has_selector).unwrap_err().to_string();
            assert!(error.contains(words), "{line}: {error}");
        }
    }
}
