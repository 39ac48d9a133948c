//! The program's lines around the one that is looked at, each with the live bytes that were allocated through it.

use ratatui::layout::Rect;

use super::{Canvas, Caption};
use crate::base::Bytes;
use crate::report::{line_name, no_source, site_name};
use crate::tui::draw::{Paint, Styled, after, below, window};
use crate::tui::state::{AppCommand, PickCommand, Session};
use crate::workload::LineId;

const MARGIN_COLUMNS: u16 = 10;

/// One row: a line of the file, or without the file just its name.
struct SourceRow {
    text: String,
    number: u32,
    live: Option<(LineId, u64)>,
}

pub fn draw(canvas: &mut Canvas, mut area: Rect, session: &Session) -> Caption {
    let Some(line) = session.source_line() else {
        canvas.centred(area, "Nothing here has a source line.", canvas.theme.text(Paint::Dim));
        return Caption::default();
    };
    let workload = session.workload();
    let number_of = |line: LineId| workload.stacks.line(line).number.unwrap_or(0);
    let holders = session.lines_beside(line);
    let rows: Vec<SourceRow> = match session.facts().sources.file(line) {
        Ok(lines) => {
            let first = window((number_of(line) as usize).saturating_sub(1), lines.len(), area.height.into());
            let row = |(number, text): (u32, &String)| SourceRow {
                text: text.clone(),
                number,
                live: holders.iter().copied().find(|&(line, _)| number_of(line) == number),
            };
            (1..).zip(lines).skip(first).take(area.height.into()).map(row).collect()
        }
        Err(why) => {
            let told = format!("{} {}.", workload.stacks.line(line).file_name(), no_source(why));
            canvas.put(area, &told, canvas.theme.text(Paint::Dim));
            area = below(area, 1);
            let current = holders.iter().position(|&(other, _)| other == line).unwrap_or(0);
            let row = |&(line, bytes): &(LineId, u64)| SourceRow {
                text: site_name(workload, line),
                number: number_of(line),
                live: Some((line, bytes)),
            };
            holders.iter().skip(window(current, holders.len(), area.height.into())).map(row).collect()
        }
    };

    let digits = rows.iter().map(|row| row.number.to_string().len()).max().unwrap_or(1);
    for (place, row) in area.rows().zip(rows) {
        if let Some((own, bytes)) = row.live {
            let margin = Rect { width: MARGIN_COLUMNS.min(place.width), ..place };
            canvas.line_right(margin, &[canvas.painted(Bytes(bytes), Paint::Warning)]);
            canvas.on_click(place, AppCommand::pick(PickCommand::Line(own)));
        }
        canvas.line(
            after(place, MARGIN_COLUMNS),
            &[canvas.dim(format!(" {:>digits$} │ ", row.number)), Styled::plain(row.text)],
        );
        if row.number == number_of(line) {
            canvas.highlight(place);
            canvas.cell(place.x - 1, place.y, '▸', canvas.theme.text(Paint::Accent));
        }
    }
    let legend = vec![vec![canvas.dim("in the margin: live, allocated through that line")]];
    Caption { detail: line_name(&workload.stacks, line), legend }
}
