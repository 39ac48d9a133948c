//! MiniMalloc's CSV of buffer lifetimes, as ML compilers export it and as spreadsheets save it again.

use super::{Fault, Limits};
use crate::base::{parse_size, shorten};
use crate::workload::{BufferId, Evidence, Request, Step, Workload};

/// A header is looked for this far down, below any title.
const HEADER_LINES: usize = 20;
const ALLOCATORS: [&str; 5] = ["tflite-arena", "paddle-best-fit", "ge-caching", "torch", "tf-arena"];

pub struct Header {
    /// Where its line starts.
    offset: usize,
    delimiter: u8,
    names: Vec<String>,
}

impl Header {
    fn column(&self, names: &[&str]) -> Option<usize> {
        self.names.iter().position(|name| names.contains(&name.as_str()))
    }
}

const LOWER: &[&str] = &["lower", "begin", "start"];
const UPPER: &[&str] = &["upper", "end"];
const SIZE: &[&str] = &["size"];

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
pub fn find_header(text: &str) -> Option<Header> {
    let lines =
        text.split_inclusive(['\n', '\r']).scan(0, |end, line| Some((std::mem::replace(end, *end + line.len()), line)));
    let lines = lines.filter(|(_, line)| !line.trim().is_empty() && line.len() < 1000).take(HEADER_LINES);
    lines.flat_map(|line| b",;\t|".map(|delimiter| (line, delimiter))).find_map(|((offset, line), delimiter)| {
        let names = rows(line, delimiter)
            .next()?
            .ok()?
            .iter()
            .map(|name| unquote(name).to_lowercase().replace(' ', "_"))
            .collect();
        let header = Header { offset, delimiter, names };
        ([LOWER, UPPER, SIZE].iter().filter_map(|names| header.column(names)).count() >= 2).then_some(header)
    })
}

/// A quote after a space is not a quote to the CSV reader.
fn unquote(cell: &str) -> &str {
    cell.trim_matches('"').trim()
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

pub fn read(text: &str, header: &Header, limits: Limits) -> Result<Workload, Fault> {
    let required = |names: &[&str]| {
        header
            .column(names)
            .ok_or_else(|| Fault::new(format!("the header has no `{}` column", names[0])).at(text, header.offset))
    };
    let (lower, upper, size) = (required(LOWER)?, required(UPPER)?, required(SIZE)?);
    let (id, alignment) = (header.column(&["id", "buffer", "buffer_id"]), header.column(&["alignment"]));
    // MiniMalloc takes a column called `end` as inclusive.
    let past_end = i128::from(header.names[upper] == "end");

    let mut workload = Workload {
        allocators: ALLOCATORS.map(String::from).into(),
        evidence: Evidence::Lifetimes,
        ..Workload::default()
    };
    let (mut timed, mut sum) = (Vec::new(), 0_u128);
    for row in rows(&text[header.offset..], header.delimiter).skip(1) {
        let row = row.map_err(|error| Fault::new(error.to_string()))?;
        if row.iter().all(str::is_empty) || row[0].starts_with(['#', '`']) && row.len() == 1 {
            continue;
        }
        let fault = |message: String| {
            let rest = &text[header.offset + row.position().map_or(0, |position| position.byte() as usize)..];
            Fault::new(message).at(text, text.len() - rest.trim_start().len())
        };
        if row.iter().skip(header.names.len()).any(|cell| !cell.is_empty()) {
            return Err(fault(
                "this row has more cells than the header; is there a thousands separator in a number?".into(),
            ));
        }
        let cell = |column: usize| row.get(column).map(unquote).filter(|cell| !cell.is_empty());
        let given = |column: usize| {
            let cell = cell(column).ok_or_else(|| fault(format!("this row has no `{}`", header.names[column])))?;
            without_exponent(cell).map_err(fault)
        };
        let time = |column: usize| {
            let cell = given(column)?;
            let digits = cell.strip_suffix(".0").or(cell.strip_suffix(".00")).unwrap_or(&cell);
            let not_whole =
                |_| fault(format!("`{}` must be a whole number, not `{}`", header.names[column], shorten(&cell, 40)));
            digits.parse::<i64>().map(i128::from).map_err(not_whole)
        };
        let bytes = |cell: &str| match cell.split_once('.') {
            Some((_, fraction))
                if fraction.bytes().all(|digit| digit.is_ascii_digit())
                    && (fraction.len() == 3 || fraction.contains(|c| c != '0')) =>
            {
                Err(fault(format!(
                    "`{}` is not a whole number of bytes; write it with no thousands separator",
                    shorten(cell, 40)
                )))
            }
            _ => parse_size(cell).map_err(fault),
        };
        let size = bytes(&given(size)?)?;
        // A buffer can be called `sum` too, so a spreadsheet's total must also add up.
        let label = id.and_then(cell).unwrap_or("total").to_lowercase();
        let is_total = (label.contains("total") || label.starts_with("sum")) && (id.is_some() || cell(lower).is_none());
        if is_total && u128::from(size) == sum && workload.buffers.end() > 1 {
            continue;
        }
        sum += u128::from(size);
        let (start, end) = (time(lower)?, time(upper)? + past_end);
        if end < start {
            return Err(fault(format!("this buffer ends at {end}, before it starts at {start}")));
        }
        let known = workload.buffers.end();
        let name = id.and_then(cell).map_or_else(|| format!("row{}", known + 1), String::from);
        if workload.buffers.intern(&name) < known {
            return Err(fault(format!("the id `{}` is on an earlier row too", shorten(&name, 40))));
        }
        let align = alignment.and_then(cell).map(bytes).transpose()?;
        let request = Request { align, ..Request::new(BufferId::new(known), size) };
        // A lifetime leaves out its upper end, so at one time the frees come first, and an empty one takes no memory.
        if start < end {
            timed.extend([((start, 1), Step::Alloc(request)), ((end, 0), Step::Free(request.buffer))]);
        }
        if timed.len() > limits.steps {
            return Err(fault(format!(
                "the file is over the limit of {} steps; raise that with --max-steps",
                limits.steps
            )));
        }
    }
    if workload.buffers.end() == 0 {
        return Err(Fault::new("there is a header, but no row below it").at(text, header.offset));
    }
    timed.sort_by_key(|(time, _)| *time);
    workload.steps = timed.into_iter().map(|(_, step)| step).chain([Step::Commit]).collect();
    Ok(workload)
}
