//! What `busymount list` prints.

use super::some_of;
use crate::list::{List, Row};

const HEAD: [&str; 6] = ["NAME", "TYPE", "STATE", "VOLUME", "PATHS", "FAULTS"];
const MAX_PATHS: usize = 4;

fn cells(row: &Row) -> [String; 6] {
    let volume = row.volume.as_ref().and_then(|it| it.names().next());
    let cells = [
        row.name.to_string(),
        row.kind.to_string(),
        row.state.to_string(),
        volume.unwrap_or_default().to_owned(),
        some_of(&row.paths, MAX_PATHS),
        some_of(&row.faults, usize::MAX),
    ];
    cells.map(|it| if it.is_empty() { "-".to_owned() } else { it })
}

pub fn list(list: &List) -> String {
    if list.rows.is_empty() {
        return "no volume or multipath map was found\n".to_owned();
    }
    let rows = list.rows.iter().map(|row| cells(row).join("\t"));
    let rows = [HEAD.join("\t")].into_iter().chain(rows);
    rows.map(|row| row + "\n").collect()
}
