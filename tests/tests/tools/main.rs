//! What depends on other programs and on busymount's own command line, but not on the kernel.

mod comparison;
mod disks;
mod others;
mod refusals;
mod spellings;
mod terminal;
mod typed;
mod versions;
mod why;
