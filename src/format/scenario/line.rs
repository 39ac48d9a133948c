//! Steps as they are typed: in words (`alloc a 4MiB stream=1`), or just as a file has them.

use super::expand::Expander;
use super::syntax::Item;
use super::write::quoted;
use crate::base::{parse_size, unknown};
use crate::format::Reader;
use crate::workload::Workload;

/// Each verb, and what follows it.
pub const VERBS: [(&str, &str); 15] = [
    ("alloc", "NAME SIZE [align=N] [stream=N] [prefer=NAME] [frame=FILE:LINE]"),
    ("free", "NAME"),
    ("empty_cache", ""),
    ("commit", ""),
    ("reset", ""),
    ("record_stream", "NAME STREAM"),
    ("sync", "STREAM"),
    ("repeat", "TIMES STEP; STEP…  ({i} in a name counts the rounds)"),
    ("note", "TEXT"),
    ("expect", "KEY=VALUE…  (status=oom, offset=0, reserved=4MiB)"),
    ("write", "NAME FLOAT…"),
    ("read", "NAME"),
    ("load_op", "NAME inputs=[SIZE,…] outputs=[SIZE,…] tasks=[Task(kernel:Relu(n:4),args:[Input(0),Output(0)])]"),
    ("load_dynamic_op", "NAME inputs=COUNT outputs=COUNT kernel=Relu"),
    ("launch", "OP INPUT… -> OUTPUT… [input_shapes=[[2,3]] output_shapes=[[2,3]]]"),
];

/// Adds the steps of one typed line. After an error the workload is not to be used.
pub fn append_line(workload: &mut Workload, line: &str, reader: &Reader) -> Result<(), String> {
    let source = to_ron(line.trim(), reader.limits.nesting)?;
    let item: Item = super::options(reader.limits).from_str(&source).map_err(|error| super::explain(&error.code))?;
    // What a trace's buffers are called does not last beyond the line, so there its text cannot be kept.
    let keep = !workload.evidence.is_recorded();
    let mut expander = Expander::new(workload, reader);
    expander.add(&item, || keep.then_some(&source)).and_then(|()| expander.finish()).map_err(|mistake| mistake.message)
}

fn to_ron(line: &str, nesting: usize) -> Result<String, String> {
    let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    if first.contains('(') || rest.trim_start().starts_with('(') && first.starts_with(char::is_uppercase) {
        return Ok(line.trim_end_matches(',').into());
    }
    let squeeze = |word: &str| word.to_lowercase().replace(['_', '-'], "");
    let Some((verb, usage)) = VERBS.into_iter().find(|(verb, _)| squeeze(verb) == squeeze(first)) else {
        return Err(unknown("step", first, &VERBS.map(|(verb, _)| verb)));
    };
    let misused = || format!("write: {verb} {usage}");
    match verb {
        "note" => return Ok(format!("Note({})", quoted(rest.trim()))),
        "repeat" => {
            let (times, body) = rest.trim().split_once(char::is_whitespace).ok_or_else(misused)?;
            let times: u64 = times.parse().map_err(|_| misused())?;
            let nesting = nesting.checked_sub(1).ok_or("repeats nest deeper than the limit")?;
            let steps: Vec<String> =
                body.split(';').map(|step| to_ron(step.trim(), nesting)).collect::<Result<_, _>>()?;
            return Ok(format!("Repeat(times: {times}, steps: [{}])", steps.join(", ")));
        }
        _ => {}
    }

    let words = shlex::split(rest).ok_or("a quote is never closed")?;
    let (options, words): (Vec<&str>, Vec<&str>) =
        words.iter().map(String::as_str).partition(|word| word.contains('='));
    let mut fields: Vec<String> = options.iter().filter_map(|option| option.split_once('=')).map(field).collect();
    let list = |items: Vec<String>| format!("[{}]", items.join(", "));
    let names = |names: &[&str]| list(names.iter().map(|name| quoted(name)).collect());
    let number = |word: &str| word.parse::<u16>().map_err(|_| misused());
    let (step, leading) = match (verb, words.as_slice()) {
        ("free", [name]) if fields.is_empty() => return Ok(format!("Free({})", quoted(name))),
        ("read", [name]) if fields.is_empty() => return Ok(format!("Read({})", quoted(name))),
        ("sync", []) if fields.is_empty() => return Ok("Sync(0)".into()),
        ("sync", [stream]) if fields.is_empty() => return Ok(format!("Sync({})", number(stream)?)),
        ("empty_cache", []) if fields.is_empty() => return Ok("EmptyCache".into()),
        ("commit", []) if fields.is_empty() => return Ok("Commit".into()),
        ("reset", []) if fields.is_empty() => return Ok("Reset".into()),
        ("expect", []) if !fields.is_empty() => ("Expect", None),
        ("alloc", [name, size @ ..]) if matches!(size.len(), 1 | 2) => {
            // `4 MiB` is two words, but `4 8` is not 48.
            let size = size.join(" ");
            parse_size(&size)?;
            ("Alloc", Some(format!("name: {}, size: {}", quoted(name), quoted(&size))))
        }
        ("record_stream", [name, stream]) => {
            ("RecordStream", Some(format!("name: {}, stream: {}", quoted(name), number(stream)?)))
        }
        ("write", [name, values @ ..]) if !values.is_empty() => {
            let float = |word: &&str| {
                word.trim_end_matches(',').parse::<f32>().map(|value| format!("{value:?}")).map_err(|_| misused())
            };
            (
                "Write",
                Some(format!(
                    "name: {}, values: {}",
                    quoted(name),
                    list(values.iter().map(float).collect::<Result<_, _>>()?)
                )),
            )
        }
        ("load_op", [name]) => ("LoadOp", Some(format!("name: {}", quoted(name)))),
        ("load_dynamic_op", [name]) => ("LoadDynamicOp", Some(format!("name: {}", quoted(name)))),
        ("launch", [op, buffers @ ..]) => {
            let arrow = buffers.iter().position(|word| *word == "->").unwrap_or(buffers.len());
            let (inputs, outputs) = (&buffers[..arrow], buffers.get(arrow + 1..).unwrap_or_default());
            ("Launch", Some(format!("op: {}, inputs: {}, outputs: {}", quoted(op), names(inputs), names(outputs))))
        }
        _ => return Err(misused()),
    };
    fields.splice(..0, leading);
    Ok(format!("{step}({})", fields.join(", ")))
}

/// `key=value` as a field, with quotes where a file would need them.
fn field((key, value): (&str, &str)) -> String {
    let size = |word: &str| if word.parse::<u64>().is_ok() { word.into() } else { quoted(word) };
    let value = match key {
        "prefer" | "frame" | "allocator" | "reason" | "hazard" => quoted(value),
        "align" | "offset" | "block_size" | "reserved" | "high_water" | "largest_free_block" => size(value),
        "inputs" | "outputs" | "scratch" => match value.strip_prefix('[').and_then(|list| list.strip_suffix(']')) {
            Some(list) => format!(
                "[{}]",
                list.split(',').filter(|word| !word.is_empty()).map(size).collect::<Vec<_>>().join(", ")
            ),
            None => size(value),
        },
        _ => value.into(),
    };
    format!("{key}: {value}")
}
