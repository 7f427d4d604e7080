//! With a source missing, slow or false, busymount says so, and neither clears nor releases.

mod agent;
mod check;
mod release;
