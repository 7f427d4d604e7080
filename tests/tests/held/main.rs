//! Every way to hold a device. Each scenario checks the report, then does as it advises.

mod advice;
mod copies;
mod filesystems;
mod manners;
mod namespaces;
mod references;
mod sick;
mod stacks;
