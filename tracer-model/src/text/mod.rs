//! Text for a terminal. Its reader is in the middle of an incident, so the verdict comes first.

mod check;
mod failed_unmounts;
mod history;
pub(crate) mod holders;
mod list;
pub mod release;
mod report;
mod summary;
mod terminal;
mod words;

pub use self::check::{caveats, check, full_check};
pub use self::history::{history, lasted};
pub use self::list::list;
pub use self::report::{advice, labelled, report};
pub use self::terminal::Terminal;
pub use self::words::{clock_time, counted, roughly, shortened, some_of};
