//! The API server. Every request has a deadline, and every list comes in pages.

mod connection;
mod error;
pub mod objects;

use std::time::Duration;

use kube::api::{
    DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
};
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracer_model::printable;

pub use self::connection::Connection;
pub use self::error::{Error, inert};
use self::objects::Named;

const PAGE: u32 = 500;

/// A kind of object, by its place in the API.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Resource {
    group: &'static str,
    plural: &'static str,
}

impl Resource {
    pub const CLAIMS: Self = Self::core("persistentvolumeclaims");
    pub const EVENTS: Self = Self::core("events");
    pub const NODES: Self = Self::core("nodes");
    pub const PODS: Self = Self::core("pods");
    pub const VOLUMES: Self = Self::core("persistentvolumes");
    pub const DAEMON_SETS: Self = Self::of("apis/apps/v1", "daemonsets");
    pub const JOBS: Self = Self::of("apis/batch/v1", "jobs");
    pub const ATTACHMENTS: Self = Self::of("apis/storage.k8s.io/v1", "volumeattachments");

    pub const fn of(group: &'static str, plural: &'static str) -> Self {
        Self { group, plural }
    }

    pub const fn core(plural: &'static str) -> Self {
        Self::of("api/v1", plural)
    }

    fn within(self, namespace: Option<&str>) -> Request {
        let Self { group, plural } = self;
        Request::new(match namespace {
            Some(namespace) => format!("/{group}/namespaces/{namespace}/{plural}"),
            None => format!("/{group}/{plural}"),
        })
    }
}

/// Which objects to list. The default is all, in every namespace.
#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    pub namespace: Option<&'a str>,
    pub labels: Option<&'a str>,
    pub fields: Option<&'a str>,
}

impl<'a> Filter<'a> {
    pub fn namespace(namespace: &'a str) -> Self {
        Self {
            namespace: Some(namespace),
            ..Self::default()
        }
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct PageMetadata {
    r#continue: Option<String>,
}

pub struct Api {
    client: kube::Client,
    server: String,
    timeout: Duration,
    /// For all that it takes to get one agent's answer.
    pub node_timeout: Duration,
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

impl Api {
    /// That of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// For a port-forward or an exec.
    pub fn pods(&self, namespace: &str) -> kube::Api<k8s_openapi::api::core::v1::Pod> {
        kube::Api::namespaced(self.client.clone(), namespace)
    }

    /// Gives `request` the deadline, and its error a remedy.
    pub async fn call<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        match tokio::time::timeout(self.timeout, request).await {
            Ok(result) => result.map_err(|error| Error::new(error, &self.server)),
            Err(_) => Err(Error::Unreachable {
                server: inert(&self.server),
                cause: inert(format_args!("no answer in {:?}", self.timeout)),
            }),
        }
    }

    async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T, Error> {
        let request = request.map_err(|error| Error::Other(inert(error)))?;
        self.call(self.client.request(request)).await
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<T>, Error> {
        if !is_name(name) {
            return Ok(None);
        }
        let request = resource.within(namespace).get(name, &GetParams::default());
        match self.send(request).await {
            Err(Error::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Only one page is in memory at a time.
    pub async fn each<T: DeserializeOwned>(
        &self,
        resource: Resource,
        filter: Filter<'_>,
        mut take: impl FnMut(T),
    ) -> Result<(), Error> {
        let mut parameters = ListParams {
            label_selector: filter.labels.map(str::to_owned),
            field_selector: filter.fields.map(str::to_owned),
            limit: Some(PAGE),
            ..ListParams::default()
        };
        loop {
            let request = resource.within(filter.namespace).list(&parameters);
            let page: Page<T> = self.send(request).await?;
            page.items.into_iter().flatten().for_each(&mut take);
            parameters.continue_token = page.metadata.r#continue.filter(|it| !it.is_empty());
            if parameters.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        resource: Resource,
        filter: Filter<'_>,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        self.each(resource, filter, |it| all.push(it)).await?;
        Ok(all)
    }

    pub async fn create(
        &self,
        resource: Resource,
        namespace: &str,
        object: &Value,
    ) -> Result<Named, Error> {
        let (place, body) = (resource.within(Some(namespace)), object.to_string());
        self.send(place.create(&PostParams::default(), body.into()))
            .await
    }

    pub async fn patch(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
        change: &Value,
    ) -> Result<Named, Error> {
        let place = resource.within(Some(namespace));
        self.send(place.patch(name, &PatchParams::default(), &Patch::Merge(change)))
            .await
    }

    /// Leaves another object of that name alone. This one stays until what it owns has gone.
    pub async fn delete(
        &self,
        resource: Resource,
        namespace: &str,
        name: &str,
        uid: &str,
    ) -> Result<(), Error> {
        let place = resource.within(Some(namespace));
        let only = Preconditions {
            uid: Some(uid.to_owned()),
            resource_version: None,
        };
        let request = place.delete(name, &DeleteParams::foreground().preconditions(only));
        match self.send::<serde::de::IgnoredAny>(request).await {
            Err(Error::NotFound(_) | Error::Conflict(_)) => Ok(()),
            deleted => deleted.map(drop),
        }
    }
}

/// Whether an object can have this name, which is then also safe in a URL, a selector and a command.
pub fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    text.len() <= 253
        && !text.is_empty()
        && !text.starts_with(['-', '.'])
        && text.bytes().all(is_allowed)
}

/// A name as it was typed. No name has white space or capitals, so neither can be meant.
pub fn name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    is_name(&name).then_some(name).ok_or_else(|| {
        let text = printable(text);
        format!(
            "\"{text}\" cannot be a name in Kubernetes, which has only letters, digits, - and ."
        )
    })
}
