//! What has been released, and must keep working: every name that a script or a dashboard can use.
//!
//! Each scenario takes the real binary through some states, turns what it shows into one-line
//! facts, and fails for each line of its lists in `pinned/` that it did not see. Facts that are in
//! no list are allowed. `-v` prints them, so that a release can add its own to the lists.
//!
//! A line that has been released is never changed or removed.

mod command_line;
mod episodes;
mod facts;
mod filesystems;
mod health;
mod holders;
mod node;
mod refusals;
mod seen;
mod shipped;
mod trace;
