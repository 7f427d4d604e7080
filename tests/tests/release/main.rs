//! `busymount release`: what it frees, and above all what it refuses.

mod freeing;
mod races;
mod refusals;

use scenarios::release::{all_mounts, each, json, release};
