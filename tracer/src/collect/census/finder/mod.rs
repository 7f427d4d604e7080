//! From a path, a source, a number or a pod's UID to a subject.

mod names;
mod paths;

use tracer_model::census::Location;
use tracer_model::{DeviceKey, Gap, Query, Subject};

use super::context::{Context, Placed};
use super::{Scope, Sources};
use crate::kernel::Address;

pub struct Finder<'a> {
    context: Context<'a>,
    query: &'a Query,
    /// The namespace in which the query was typed, unless that is the node.
    asker: Option<Address>,
    all_mounts: Option<Vec<Placed>>,
}

impl<'a> Finder<'a> {
    pub fn new(sources: &'a Sources<'a>, query: &'a Query) -> Self {
        let mut context = Context::new(sources, Scope::Holders);
        let node = &context.census.node.namespaces;
        let inode = query
            .namespace
            .filter(|&it| node.iter().all(|own| own.inode != it));
        if inode.is_some() {
            context.load_all_namespaces();
        }
        let mut namespaces = context.census.namespaces.iter();
        let asker = namespaces
            .find(|(_, found)| Some(found.inode) == inode)
            .map(|(&id, _)| id);
        Self {
            context,
            query,
            asker,
            all_mounts: None,
        }
    }

    /// Why something that was not found may exist all the same.
    pub fn gap(self) -> Option<Gap> {
        self.context.finish().gaps.first().copied()
    }

    pub fn devices_of(&self, filesystem: Address) -> Vec<DeviceKey> {
        let devices = self.context.devices_of(filesystem);
        devices.map(|it| it.info.key).collect()
    }

    fn mount(&self, mount: Address) -> Option<Subject> {
        let found = self.context.census.mounts.get(mount)?;
        Some(Subject::Mount {
            filesystem: found.filesystem,
            id: found.id,
        })
    }

    /// What the node sees at a directory that another namespace has too.
    fn on_node(&mut self, dentry: Address) -> Option<Location> {
        let census = &self.context.census;
        let mount = *(census.mounts.directories(dentry))
            .find_map(|it| census.node.by_root.get(&it)?.first())?;
        Some(self.context.topmost(Location { mount, dentry }))
    }

    fn all_mounts(&mut self) -> Vec<Placed> {
        self.all_mounts
            .get_or_insert_with(|| self.context.all_mounts())
            .clone()
    }
}
