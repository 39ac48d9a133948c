//! MiniMalloc's CSV of buffer lifetimes, as ML compilers export it and as spreadsheets save it again.

use super::{Limits, ReadError};
use crate::base::{count_of, parse_size, shorten};
use crate::workload::{BufferNames, Schedule, ScheduledBuffer, Workload};

/// A header is looked for this far down, below any title.
const HEADER_LINES: usize = 20;
const ALLOCATORS: [&str; 5] = ["tflite-arena", "paddle-best-fit", "ge-caching", "torch", "tf-arena"];

pub struct CsvHeader {
    /// Where its line starts.
    offset: usize,
    delimiter: u8,
    names: Vec<String>,
}

impl CsvHeader {
    fn read(line: &str, offset: usize, delimiter: u8) -> Option<Self> {
        let cells = rows(line, delimiter).next()?.ok()?;
        let names = cells.iter().map(|name| unquote(name).to_lowercase().replace(' ', "_")).collect();
        let header = Self { offset, delimiter, names };
        let known = [LOWER, UPPER, SIZE].iter().filter(|names| header.column(names).is_some()).count();
        (known >= 2).then_some(header)
    }

    fn column(&self, names: &[&str]) -> Option<usize> {
        self.names.iter().position(|name| names.contains(&name.as_str()))
    }
}

const LOWER: &[&str] = &["lower", "begin", "start"];
const UPPER: &[&str] = &["upper", "end"];
const SIZE: &[&str] = &["size"];
const OFFSET: &[&str] = &["offset"];

fn rows(text: &str, delimiter: u8) -> csv::StringRecordsIntoIter<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes())
        .into_records()
}

/// The first line that names at least two of the columns.
pub fn find_header(text: &str) -> Option<CsvHeader> {
    const MAX_HEADER_LENGTH: usize = 1000;
    let mut offset = 0;
    let mut lines_tried = 0;
    for line in text.split_inclusive(['\n', '\r']) {
        if !line.trim().is_empty() && line.len() < MAX_HEADER_LENGTH {
            if let Some(header) = b",;\t|".iter().find_map(|&delimiter| CsvHeader::read(line, offset, delimiter)) {
                return Some(header);
            }
            lines_tried += 1;
            if lines_tried == HEADER_LINES {
                break;
            }
        }
        offset += line.len();
    }
    None
}

/// A quote after a space is not a quote to the CSV reader.
fn unquote(cell: &str) -> &str {
    cell.trim_matches('"').trim()
}

/// Whether a spreadsheet would evaluate the cell, once any apostrophes at its start are gone. A negative number is safe.
fn is_formula(cell: &str) -> bool {
    let bare = cell.trim_start_matches('\'');
    bare.trim_start().starts_with(['=', '+', '-', '@']) && bare.parse::<i64>().is_err()
}

/// An apostrophe makes a cell text.
fn as_text(id: &str) -> String {
    if is_formula(id) { format!("'{id}") } else { id.into() }
}

/// The opposite of [`as_text`].
fn id_in(cell: &str) -> String {
    cell.strip_prefix('\'').filter(|id| is_formula(id)).unwrap_or(cell).into()
}

/// Spells out `9.95328E+05`. A spreadsheet writes a long number so with its last digits dropped, and that is refused.
fn without_exponent(cell: &str) -> Result<String, String> {
    let parts = cell.split_once(['e', 'E']).and_then(|(digits, power)| Some((digits, power.parse::<usize>().ok()?)));
    let Some((digits, power)) = parts else { return Ok(cell.into()) };
    match digits.split_once('.').unwrap_or((digits, "")) {
        (whole, fraction) if fraction.len() == power => Ok(format!("{whole}{fraction}")),
        _ => Err(format!("`{}` may have been rounded; save the column as plain whole numbers", shorten(cell, 40))),
    }
}

/// Where each column is.
struct CsvColumns {
    lower: usize,
    upper: usize,
    size: usize,
    id: Option<usize>,
    alignment: Option<usize>,
    gaps: Option<usize>,
    offset: Option<usize>,
}

struct CsvRow<'a> {
    cells: &'a csv::StringRecord,
    header: &'a CsvHeader,
}

impl CsvRow<'_> {
    fn is_filler(&self) -> bool {
        let is_comment = self.cells.len() == 1 && self.cells[0].starts_with(['#', '`']);
        is_comment || self.cells.iter().all(str::is_empty)
    }

    fn cell(&self, column: usize) -> Option<&str> {
        self.cells.get(column).map(unquote).filter(|cell| !cell.is_empty())
    }

    fn number(&self, column: usize) -> Result<String, String> {
        without_exponent(self.cell(column).ok_or_else(|| format!("this row has no `{}`", self.header.names[column]))?)
    }

    /// Wide, so that one past the latest time is a time too.
    fn time(&self, column: usize) -> Result<i128, String> {
        let cell = self.number(column)?;
        let digits = cell.strip_suffix(".0").or(cell.strip_suffix(".00")).unwrap_or(&cell);
        match digits.parse::<i64>() {
            Ok(time) => Ok(time.into()),
            Err(_) => {
                Err(format!("`{}` must be a whole number, not `{}`", self.header.names[column], shorten(&cell, 40)))
            }
        }
    }
}

fn bytes(cell: &str) -> Result<u64, String> {
    if let Some((_, fraction)) = cell.split_once('.')
        && fraction.bytes().all(|digit| digit.is_ascii_digit())
        && (fraction.len() == 3 || fraction.contains(|digit| digit != '0'))
    {
        return Err(format!(
            "`{}` is not a whole number of bytes; write it with no thousands separator",
            shorten(cell, 40)
        ));
    }
    parse_size(cell)
}

/// The buffers of the rows so far.
struct CsvTable {
    columns: CsvColumns,
    names: BufferNames,
    entries: Vec<ScheduledBuffer>,
    steps: usize,
    total_size: u128,
}

impl CsvTable {
    fn add(&mut self, row: &CsvRow) -> Result<(), String> {
        let CsvColumns { lower, upper, size, id, alignment, gaps, offset } = self.columns;
        if row.cells.iter().skip(row.header.names.len()).any(|cell| !cell.is_empty()) {
            return Err("this row has more cells than the header; is there a thousands separator in a number?".into());
        }
        if gaps.and_then(|gaps| row.cell(gaps)).is_some() {
            return Err(
                "this buffer has `gaps`, which no allocator here can use: it keeps a block for its whole life. \
                        Empty that column to count each buffer in full"
                    .into(),
            );
        }
        let size = bytes(&row.number(size)?)?;
        if self.is_row_of_totals(row, size) {
            return Ok(());
        }
        self.total_size += u128::from(size);
        let start = row.time(lower)?;
        // MiniMalloc takes a column called `end` as inclusive.
        let end = row.time(upper)? + i128::from(row.header.names[upper] == "end");
        if end < start {
            return Err(format!("this buffer ends at {end}, before it starts at {start}"));
        }
        let index = self.names.end();
        let name = id.and_then(|id| row.cell(id)).map_or_else(|| format!("row{}", index + 1), id_in);
        if self.names.intern(&name) < index {
            return Err(format!("the id `{}` is on an earlier row too", shorten(&name, 40)));
        }
        let align =
            alignment.and_then(|alignment| row.cell(alignment)).map(bytes).transpose()?.filter(|&align| align > 0);
        // Tools write -1 or nothing for a buffer that has no offset yet.
        let offset = offset.and_then(|offset| bytes(&row.number(offset).ok()?).ok());
        self.entries.push(ScheduledBuffer { lower: start, upper: end, size, align, offset });
        self.steps += if start < end { 2 } else { 0 };
        Ok(())
    }

    /// A buffer can be called `sum` too, so a spreadsheet's total must also add up.
    fn is_row_of_totals(&self, row: &CsvRow, size: u64) -> bool {
        let is_labelled_so = match self.columns.id {
            Some(id) => row
                .cell(id)
                .map(str::to_lowercase)
                .is_none_or(|label| label.contains("total") || label.starts_with("sum")),
            None => row.cell(self.columns.lower).is_none(),
        };
        is_labelled_so && u128::from(size) == self.total_size && self.names.end() > 1
    }
}

pub fn read(text: &str, header: &CsvHeader, limits: Limits) -> Result<Workload, ReadError> {
    let required = |names: &[&str]| {
        header
            .column(names)
            .ok_or_else(|| ReadError::new(format!("the header has no `{}` column", names[0])).at(text, header.offset))
    };
    let columns = CsvColumns {
        lower: required(LOWER)?,
        upper: required(UPPER)?,
        size: required(SIZE)?,
        id: header.column(&["id", "buffer", "buffer_id"]),
        alignment: header.column(&["alignment"]),
        gaps: header.column(&["gaps"]),
        offset: header.column(OFFSET),
    };
    let mut table = CsvTable { columns, names: BufferNames::default(), entries: Vec::new(), steps: 0, total_size: 0 };
    for cells in rows(&text[header.offset..], header.delimiter).skip(1) {
        let cells = cells.map_err(|error| ReadError::new(error.to_string()))?;
        let row = CsvRow { cells: &cells, header };
        if row.is_filler() {
            continue;
        }
        let fault = |message: String| {
            let rest = &text[header.offset + cells.position().map_or(0, |position| position.byte() as usize)..];
            ReadError::new(message).at(text, text.len() - rest.trim_start().len())
        };
        table.add(&row).map_err(fault)?;
        if table.steps > limits.steps {
            return Err(fault(format!(
                "the file is over the limit of {} steps; raise that with --max-steps",
                limits.steps
            )));
        }
    }
    if table.names.end() == 0 {
        return Err(ReadError::new("there is a header, but no row below it").at(text, header.offset));
    }
    let schedule = Schedule { entries: table.entries, ..Schedule::default() };
    let warnings = doubt_of_offsets(&schedule, &table.names).into_iter().collect();
    Ok(Workload { allocators: ALLOCATORS.map(String::from).into(), warnings, ..schedule.into_workload(table.names) })
}

fn doubt_of_offsets(schedule: &Schedule, names: &BufferNames) -> Option<String> {
    let entries = &schedule.entries;
    entries.iter().find_map(|entry| entry.offset)?;
    let name = |index: usize| shorten(names.get(index).unwrap_or_default(), 40);
    let lacks_offset = |entry: &ScheduledBuffer| entry.takes_room() && entry.offset.is_none();
    if let Some(first) = entries.iter().position(lacks_offset) {
        let lacking = count_of(entries.iter().filter(|entry| lacks_offset(entry)).count(), "buffer");
        return Some(format!(
            "The file's offsets are not used, since there is none for {lacking}, such as `{}`.",
            name(first)
        ));
    }
    if let Some(overlap) = schedule.overlap() {
        let [earlier, later] = [entries[overlap.earlier], entries[overlap.later]];
        return Some(format!(
            "The file's offsets overlap: at time {}, `{}` and `{}` both have the byte at {}.",
            later.lower,
            name(overlap.earlier),
            name(overlap.later),
            earlier.offset.max(later.offset)?
        ));
    }
    let is_misaligned = |entry: &ScheduledBuffer| {
        entry.offset.zip(entry.align).is_some_and(|(offset, align)| !offset.is_multiple_of(align))
    };
    let first = entries.iter().position(is_misaligned)?;
    Some(format!("The file's offset for `{}` is not a multiple of its alignment.", name(first)))
}

/// Whether it is a CSV with offsets, as [`write`] makes.
pub fn has_offsets(text: &str) -> bool {
    find_header(text).is_some_and(|header| header.column(OFFSET).is_some())
}

/// Each buffer with its id. There is a column of alignments only if some buffer needs one.
pub fn write<'a>(buffers: impl Iterator<Item = (&'a str, ScheduledBuffer)> + Clone) -> csv::Result<Vec<u8>> {
    let has_alignments = buffers.clone().any(|(_, entry)| entry.align > Some(1));
    let mut text = Vec::new();
    // Where a spreadsheet takes one of these for the separator, a formula could start after it.
    let has_separator = buffers.clone().any(|(id, _)| id.contains([';', '\t']));
    let quotes = if has_separator { csv::QuoteStyle::NonNumeric } else { csv::QuoteStyle::Necessary };
    let mut writer = csv::WriterBuilder::new().quote_style(quotes).from_writer(&mut text);
    let last: &[&str] = if has_alignments { &["alignment", "offset"] } else { &["offset"] };
    writer.write_record(["id", "lower", "upper", "size"].iter().chain(last))?;
    for (id, ScheduledBuffer { lower, upper, size, align, offset }) in buffers {
        if has_alignments {
            writer.serialize((as_text(id), lower, upper, size, align.unwrap_or(1), offset))?;
        } else {
            writer.serialize((as_text(id), lower, upper, size, offset))?;
        }
    }
    writer.flush()?;
    drop(writer);
    Ok(text)
}
