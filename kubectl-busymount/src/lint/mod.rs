//! Finds the mounts in a manifest that would take a private copy of the node's volumes.

#[cfg(test)]
mod tests;
mod tree;

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};
use tracer_model::{Printable, printable};

use self::tree::{Content, Node};
use crate::api::inert;
use crate::api::objects::{Annotations, PodSpec};
use crate::manifests::{KubeletDirectories, PrivateMount, is_allowed, private_mounts};

pub const MAX_BYTES: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is neither YAML nor JSON: {0}")]
    Syntax(Printable),
    #[error(
        "line {0} is a template's. Render it first, as in `helm template CHART | kubectl busymount lint -`"
    )]
    Template(usize),
    #[error("the hostPath of the mount at line {0} has a variable in it. Render the file first")]
    Variable(usize),
    #[error("line {0} is plain text, and no Kubernetes object")]
    Text(usize),
    #[error("the pod at line {0} is not valid: {1}")]
    Pod(usize, Printable),
}

#[derive(Serialize)]
pub struct Finding {
    pub file: Printable,
    /// Of the volumeMount.
    pub line: usize,
    /// The chart's file, by the comment that `helm template` writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<Printable>,
    kind: Printable,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Printable>,
    name: Printable,
    #[serde(flatten)]
    mount: PrivateMount,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            file,
            line,
            kind,
            name,
            mount,
            ..
        } = self;
        let namespace = self
            .namespace
            .as_ref()
            .map(|it| format!("{it}/"))
            .unwrap_or_default();
        let [container, host, inside] =
            [&mount.container, &mount.host_path, &mount.mount_path].map(printable);
        write!(
            out,
            "{file}:{line}: {kind} {namespace}{name}, container {container}: the mount of hostPath {host} at \
             {inside} keeps private copies of the node's volumes. Set mountPropagation: HostToContainer"
        )?;
        if mount.is_recursive_read_only {
            out.write_str(", and remove recursiveReadOnly")?;
        }
        self.source
            .as_ref()
            .map_or(Ok(()), |it| write!(out, " (from {it})"))
    }
}

#[derive(Default)]
pub struct Linted {
    pub objects: usize,
    pub findings: Vec<Finding>,
}

pub fn lint(file: &Printable, bytes: &[u8], kubelet: &KubeletDirectories) -> Result<Linted, Error> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // Each of the files that `cat` has joined may start with a byte order mark.
    let text = text.replace("\n\u{feff}", "\n");
    let numbered = || (1..).zip(text.lines());
    let documents = tree::parse(&text).map_err(|error| {
        let mut lines = numbered().filter(|(_, line)| line.contains("{{") && line.contains("}}"));
        match (lines.next(), error.location()) {
            (Some((line, _)), Some(at)) if line as u64 <= at.line() + 1 => Error::Template(line),
            _ => Error::Syntax(inert(error)),
        }
    })?;
    let sources =
        numbered().filter_map(|(at, line)| Some((at, line.strip_prefix("# Source: ")?.trim())));
    let mut walk = Walk {
        file,
        kubelet,
        sources: sources.collect(),
        linted: Linted::default(),
    };
    for document in &documents {
        if document.text().is_some() {
            return Err(Error::Text(document.line));
        }
        walk.visit(document, None, None)?;
    }
    Ok(walk.linted)
}

struct Walk<'a> {
    file: &'a Printable,
    kubelet: &'a KubeletDirectories,
    sources: Vec<(usize, &'a str)>,
    linted: Linted,
}

impl Walk<'_> {
    /// A pod is known by its shape, so that it is found in any kind, custom ones too. `object` is
    /// the nearest above that has a kind.
    fn visit<'n>(
        &mut self,
        node: &'n Node,
        parent: Option<&'n Node>,
        mut object: Option<&'n Node>,
    ) -> Result<(), Error> {
        let Content::Map(entries) = &node.content else {
            return node
                .items()
                .iter()
                .try_for_each(|it| self.visit(it, None, object));
        };
        let has = |key| node.get(key).is_some();
        // A reference to an object has a kind too. An item of a typed list may have none.
        let is_item = parent.is_none() && has("metadata") && has("spec");
        if is_item || has("kind") && (object.is_none() || has("metadata")) {
            self.linted.objects += 1;
            object = Some(node);
        }
        let has_items = |key| node.get(key).is_some_and(|it| !it.items().is_empty());
        if has_items("volumes")
            && ["containers", "initContainers", "volumeMounts"]
                .into_iter()
                .any(has_items)
        {
            self.check_pod(node, parent, object)?;
        }
        for (key, value) in entries {
            // `{{ .Values.name }}` is valid YAML: a map, whose key is a map.
            if matches!(key.content, Content::Map(_)) {
                return Err(Error::Template(key.line));
            }
            self.visit(value, Some(node), object)?;
        }
        Ok(())
    }

    fn check_pod(
        &mut self,
        spec: &Node,
        parent: Option<&Node>,
        object: Option<&Node>,
    ) -> Result<(), Error> {
        let mut json = spec.to_json();
        // An operator's resource may have the mounts of its main container beside the volumes.
        if let Some(mounts) = json.get("volumeMounts").cloned()
            && let Some(fields) = json.as_object_mut()
            && let Value::Array(containers) = fields.entry("containers").or_insert(json!([]))
        {
            containers.push(json!({"name": "(its own)", "volumeMounts": mounts}));
        }
        let pod: PodSpec =
            serde_json::from_value(json).map_err(|it| Error::Pod(spec.line, inert(it)))?;
        let annotations = parent.and_then(|it| it.get("metadata")?.get("annotations"));
        let annotations =
            annotations.and_then(|it| serde_json::from_value::<Annotations>(it.to_json()).ok());
        if annotations.is_some_and(|it| is_allowed(&it)) {
            return Ok(());
        }
        let named = |key| object?.get("metadata")?.get(key)?.text().map(printable);
        for (mount, [outer, inner]) in private_mounts(&pod) {
            let container = spec.get(mount.list).and_then(|it| it.items().get(outer));
            let entry = container.unwrap_or(spec).get("volumeMounts");
            let line = entry
                .and_then(|it| it.items().get(inner))
                .unwrap_or(spec)
                .line;
            if ["{{", "${"].iter().any(|it| mount.host_path.contains(it)) {
                return Err(Error::Variable(line));
            }
            if !self.kubelet.have_volumes_at(&mount.host_path) {
                continue;
            }
            let above = &self.sources[..self.sources.partition_point(|it| it.0 < line)];
            self.linted.findings.push(Finding {
                file: self.file.clone(),
                line,
                source: above.last().map(|it| printable(it.1)),
                kind: printable(
                    object
                        .and_then(|it| it.get("kind")?.text())
                        .unwrap_or("object"),
                ),
                namespace: named("namespace"),
                name: named("name")
                    .or_else(|| named("generateName"))
                    .unwrap_or("without a name".into()),
                mount,
            });
        }
        Ok(())
    }
}
