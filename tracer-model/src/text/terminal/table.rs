//! Columns, aligned and narrowed until they fit.

use super::shorten::{self, Hashes};
use super::wrap::width;
use super::{Terminal, colour};

const GAP: usize = 2;
const NARROWEST: usize = 13;

impl Terminal {
    pub(super) fn table(self, lines: &[&str], hashes: &Hashes) -> Vec<String> {
        let cells = |line: &str| {
            line.split('\t')
                .map(|it| hashes.shorten(it, false))
                .collect()
        };
        let rows: Vec<Vec<_>> = lines.iter().map(|line| cells(line)).collect();
        let widths = self.column_widths(&rows);
        let lines = rows.iter().enumerate().map(|(index, row)| {
            let cells = row.iter().zip(&widths).map(|(text, &room)| {
                let text = shorten::cell(text, room);
                let padding = " ".repeat((room + GAP).saturating_sub(width(&text)));
                match index {
                    0 => self.paint(colour::LABEL, &text) + &padding,
                    _ => self.paint(colour::of_state(&text), &text) + &padding,
                }
            });
            cells.collect::<String>().trim_end().to_owned()
        });
        lines.collect()
    }

    fn column_widths(self, rows: &[Vec<String>]) -> Vec<usize> {
        let room = self.width.filter(|_| self.shorten).unwrap_or(usize::MAX);
        let widest = |column: usize| {
            rows.iter()
                .filter_map(|row| Some(width(row.get(column)?)))
                .max()
        };
        let mut widths: Vec<_> = (0..).map_while(widest).collect();
        while widths.iter().map(|it| it + GAP).sum::<usize>() - GAP > room {
            match widths.iter_mut().max() {
                Some(widest) if *widest > NARROWEST => *widest -= 1,
                _ => break,
            }
        }
        widths
    }
}
