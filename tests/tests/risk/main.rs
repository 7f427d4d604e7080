//! Before the flush fails and after: warnings, history, and silence on a healthy node.

mod at_risk;
mod history;
mod live;
mod quiet;
mod storm;
