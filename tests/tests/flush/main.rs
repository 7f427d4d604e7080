//! The main job, on every kernel: see a flush fail, and name the namespace that holds the mount.

mod commands;
mod dm_module;
mod gone_cgroups;
mod private_copy;
mod quiet;
mod startup;
mod wrappers;
