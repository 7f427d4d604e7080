//! The fields of Kubernetes' objects that are used here. The rest is skipped as it is read, which
//! keeps a list of 100,000 pods quick and small.
//!
//! The API server sees to it that names are plain. Any other text is made printable before it is shown.

use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec, Status = IgnoredAny> {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

pub type Named = Object<IgnoredAny>;
pub type Pod = Object<PodSpec, PodStatus>;
pub type Node = Object<IgnoredAny, NodeStatus>;
pub type Claim = Object<ClaimSpec>;
pub type PersistentVolume = Object<VolumeSpec, VolumeStatus>;
pub type Attachment = Object<AttachmentSpec>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub deletion_timestamp: Option<IgnoredAny>,
    pub annotations: Annotations,
    owner_references: Vec<OwnerReference>,
}

impl Metadata {
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|it| it.controller)
    }

    pub fn is_ending(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "busymount/allow-private-host-path")]
    pub allow_private_host_path: Option<String>,
    #[serde(rename = "busymount/release-service-account")]
    pub release_service_account: Option<String>,
    #[serde(rename = "meta.helm.sh/release-name")]
    pub helm_release: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    controller: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub ephemeral_containers: Vec<Container>,
    pub volumes: Vec<PodVolume>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub restart_policy: String,
    pub volume_mounts: Vec<VolumeMount>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: String,
    pub sub_path: String,
    pub mount_propagation: String,
    pub recursive_read_only: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodVolume {
    pub name: String,
    pub host_path: Option<HostPath>,
    persistent_volume_claim: Option<ClaimName>,
    ephemeral: Option<IgnoredAny>,
    /// Storage that the pod names by itself, with no claim.
    #[serde(
        rename = "iscsi",
        alias = "fc",
        alias = "rbd",
        alias = "nfs",
        alias = "cephfs"
    )]
    pub inline: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct HostPath {
    pub path: String,
    pub r#type: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimName {
    claim_name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub message: String,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ContainerStatus {
    pub name: String,
    #[serde(rename = "containerID")]
    pub container_id: String,
    pub state: ContainerState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub running: Option<IgnoredAny>,
    pub waiting: Option<Waiting>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

impl PodStatus {
    pub fn has_ended(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.phase.as_str())
    }

    /// kubelet starts no container before it has mounted all of the pod's volumes.
    pub fn has_started(&self) -> bool {
        let mut all = (self.container_statuses.iter()).chain(&self.init_container_statuses);
        self.phase != "Pending" || all.any(|it| !it.container_id.is_empty())
    }
}

impl Pod {
    pub fn claims(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| {
            let named = volume.persistent_volume_claim.as_ref();
            let generated = || format!("{}-{}", self.metadata.name, volume.name);
            (named.map(|it| it.claim_name.clone())).or(volume.ephemeral.map(|_| generated()))
        })
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub volumes_in_use: Vec<String>,
    pub volumes_attached: Vec<AttachedVolume>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AttachedVolume {
    pub name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub volume_name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub access_modes: Vec<String>,
    pub claim_ref: Option<Reference>,
    pub csi: Option<Csi>,
    pub iscsi: Option<Iscsi>,
    pub fc: Option<FibreChannel>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct VolumeStatus {
    pub phase: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Csi {
    pub driver: String,
    pub volume_handle: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Iscsi {
    pub iqn: String,
    pub lun: u32,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct FibreChannel {
    #[serde(rename = "targetWWNs")]
    pub target_wwns: Vec<String>,
    pub lun: u32,
    pub wwids: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSpec {
    pub node_name: String,
    pub source: AttachmentSource,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSource {
    pub persistent_volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub message: String,
    pub count: u32,
    pub last_timestamp: Option<jiff::Timestamp>,
}
