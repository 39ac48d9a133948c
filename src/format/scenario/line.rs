//! Steps as they are typed: in words (`alloc a 4MiB stream=1`), or just as a file has them.

use serde::de::DeserializeOwned;

use super::bare_kernel;
use super::expand::Expander;
use super::syntax::{Distribution, Draw, Item, RequestSize, Size, Sizes};
use super::write::spell;
use crate::base::{parse_size, unknown};
use crate::format::{Limits, Reader};
use crate::workload::{Pool, Step, Stream, Workload};

/// A step's word, and what follows it.
pub struct Verb {
    pub word: &'static str,
    pub usage: &'static str,
    read: fn(&mut Words) -> Result<Item, String>,
}

const fn verb(word: &'static str, usage: &'static str, read: fn(&mut Words) -> Result<Item, String>) -> Verb {
    Verb { word, usage, read }
}

pub const VERBS: [Verb; 24] = [
    verb("alloc", "NAME SIZE|Random(MIN,MAX) [align=N] [stream=N] [pool=N] [prefer=NAME] [frame=FILE:LINE]", alloc),
    verb("free", "NAME", |words| Ok(Item::Free(words.name()?))),
    verb("resize", "NAME SIZE", |words| name_and_size(words).map(|(name, size)| Item::Resize { name, size })),
    verb("fork", "NAME from SOURCE", fork),
    verb("empty_cache", "", |_| Ok(Item::EmptyCache)),
    verb("commit", "", |_| Ok(Item::Commit)),
    verb("reset", "", |_| Ok(Item::Reset)),
    verb("record_stream", "NAME STREAM", |words| {
        Ok(Item::RecordStream { name: words.name()?, stream: words.stream()? })
    }),
    verb("sync", "STREAM", |words| Ok(Item::Sync(words.stream_or_default()?))),
    verb("record_event", "EVENT STREAM", |words| {
        Ok(Item::RecordEvent { name: words.name()?, stream: words.stream_or_default()? })
    }),
    verb("wait_event", "EVENT STREAM", |words| {
        Ok(Item::WaitEvent { name: words.name()?, stream: words.stream_or_default()? })
    }),
    verb("create_pool", "POOL [no_split=true] [use_on_oom=true] [flushes=true]", create_pool),
    verb("delete_pool", "POOL", |words| Ok(Item::DeletePool(words.pool()?))),
    verb("repeat", "TIMES [reverse] STEP; STEP…  ({i} or {i+1} in a name or a size counts the rounds)", repeat),
    verb("churn", "COUNT size=MIN..MAX lifetime=MIN..MAX [seed=N] [name=PREFIX] [growth=SIZE] [keep=true]", churn),
    verb("note", "TEXT", |words| Ok(Item::Note(words.take_whole().into()))),
    verb("expect", "KEY=VALUE…  (status=oom, offset=0, reserved=4MiB)", expect),
    verb("write", "NAME FLOAT…", write),
    verb("read", "NAME", |words| Ok(Item::Read(words.name()?))),
    verb(
        "load_op",
        "NAME inputs=[SIZE,…] outputs=[SIZE,…] tasks=[Task(kernel:Relu(n:4),args:[Input(0),Output(0)])]",
        load_op,
    ),
    verb("load_dynamic_op", "NAME inputs=COUNT outputs=COUNT kernel=Relu", load_dynamic_op),
    verb(
        "launch",
        "OP INPUT… -> OUTPUT… [input_shapes=[[2,3]] output_shapes=[[2,3]]]  (or a kernel for OP: launch relu x -> y stream=1)",
        launch,
    ),
    verb("capture", "GRAPH [pool=N] [stream=N] STEP; STEP…  (alloc, free and launch)", capture),
    verb("replay", "GRAPH", |words| Ok(Item::Replay(words.name()?))),
];

/// Adds the steps of one typed line. After an error the workload is not to be used.
pub fn append_line(workload: &mut Workload, line: &str, reader: &Reader) -> Result<(), String> {
    let item = read_step(line, reader.limits)?;
    if workload.ends_in_capture() {
        workload.steps.push(Step::EndCapture);
    }
    // What a trace's buffers are called does not last beyond the line, so there a repeat is saved spelt out.
    let source = (!workload.evidence.is_recorded()).then(|| spell(&item));
    let mut expander = Expander::new(workload, reader).for_typing();
    expander.add(&item, || source.as_deref()).map_err(|mistake| mistake.message)?;
    expander.finish().map(drop).map_err(|mistake| mistake.message)
}

/// A verb without what people spell in different ways: its case, `_` and `-`.
pub fn squeeze(word: &str) -> String {
    word.to_lowercase().replace(['_', '-'], "")
}

fn read_step(line: &str, limits: Limits) -> Result<Item, String> {
    let line = line.trim();
    let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let is_as_in_a_file =
        first.contains('(') || rest.trim_start().starts_with('(') && first.starts_with(char::is_uppercase);
    if is_as_in_a_file {
        return from_ron(line.trim_end_matches(','), limits);
    }
    let Some(verb) = VERBS.iter().find(|verb| squeeze(verb.word) == squeeze(first)) else {
        return Err(unknown("step", first, &VERBS.map(|verb| verb.word)));
    };
    let mut words =
        Words { verb, limits, unsplit: rest.trim(), plain: Vec::new(), options: Vec::new(), known_keys: Vec::new() };
    let item = (verb.read)(&mut words)?;
    words.finish()?;
    Ok(item)
}

fn from_ron<T: DeserializeOwned>(text: &str, limits: Limits) -> Result<T, String> {
    super::options(limits).from_str(text).map_err(|error| super::explain(&error.code))
}

/// What follows a verb. Each word and each `key=value` is taken once, and whatever is left over is a mistake.
struct Words<'a> {
    verb: &'a Verb,
    limits: Limits,
    /// The text, until it is split into the two lists below.
    unsplit: &'a str,
    /// The last first.
    plain: Vec<String>,
    options: Vec<(String, String)>,
    known_keys: Vec<&'static str>,
}

impl<'a> Words<'a> {
    fn misused(&self) -> String {
        format!("write: {} {}", self.verb.word, self.verb.usage)
    }

    /// For a verb that is followed by free text.
    fn take_whole(&mut self) -> &'a str {
        std::mem::take(&mut self.unsplit)
    }

    /// Takes a `Random(…)` out of the text, if it has one.
    fn take_random(&mut self) -> Result<Option<Draw>, String> {
        const OPENING: &str = " random(";
        let Some(start) = self.unsplit.to_ascii_lowercase().find(OPENING) else { return Ok(None) };
        let (fields, after) = self.unsplit[start + OPENING.len()..].split_once(')').ok_or(RANDOM_USAGE)?;
        let before = &self.unsplit[..start];
        for part in [after, before] {
            self.unsplit = part;
            self.split()?;
        }
        random(fields).map(Some)
    }

    fn split(&mut self) -> Result<(), String> {
        for word in shlex::split(self.take_whole()).ok_or("a quote is never closed")?.into_iter().rev() {
            match word.split_once('=') {
                Some((key, value)) => self.options.push((key.into(), value.into())),
                None => self.plain.push(word),
            }
        }
        Ok(())
    }

    fn is_at_end(&mut self) -> Result<bool, String> {
        self.split()?;
        Ok(self.plain.is_empty())
    }

    fn name(&mut self) -> Result<Box<str>, String> {
        self.split()?;
        self.plain.pop().map(Box::from).ok_or_else(|| self.misused())
    }

    fn stream(&mut self) -> Result<Stream, String> {
        self.name()?.parse().map(Stream).map_err(|_| self.misused())
    }

    /// A last word, or `stream=N`, or else 0.
    fn stream_or_default(&mut self) -> Result<Stream, String> {
        if self.is_at_end()? { Ok(self.value("stream")?.unwrap_or_default()) } else { self.stream() }
    }

    fn pool(&mut self) -> Result<Pool, String> {
        self.name()?.parse().map(Pool).map_err(|_| self.misused())
    }

    fn rest(&mut self) -> Vec<String> {
        self.plain.drain(..).rev().collect()
    }

    fn text(&mut self, key: &'static str) -> Option<Box<str>> {
        self.known_keys.push(key);
        let index = self.options.iter().position(|(own, _)| own == key)?;
        Some(self.options.remove(index).1.into())
    }

    /// An option whose value is spelt as in a file.
    fn value<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<Option<T>, String> {
        self.text(key).map(|text| from_ron(&text, self.limits).map_err(|error| format!("{key}: {error}"))).transpose()
    }

    fn required<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<T, String> {
        self.value(key)?.ok_or_else(|| self.misused())
    }

    fn size(&mut self, key: &'static str) -> Result<Option<Size>, String> {
        self.text(key).map(|text| parse_size(&text).map(Size)).transpose()
    }

    /// One size, or several in brackets.
    fn sizes(&mut self, key: &'static str) -> Result<Sizes, String> {
        let text = self.text(key).unwrap_or_default();
        let sizes = match text.strip_prefix('[').and_then(|list| list.strip_suffix(']')) {
            Some(list) => list.split(',').collect(),
            None => vec![&*text],
        };
        Ok(Sizes(sizes.into_iter().filter(|size| !size.is_empty()).map(parse_size).collect::<Result<_, _>>()?))
    }

    /// One value, or a range. The other distributions need the step to be spelt as in a file.
    fn distribution(&mut self, key: &'static str) -> Result<Box<Distribution>, String> {
        let text = self.text(key).ok_or_else(|| self.misused())?;
        let value = |text: &str| parse_size(text).map(Size).map_err(|error| format!("{key}: {error}"));
        Ok(Box::new(match text.split_once("..") {
            Some((min, max)) => Distribution::Uniform { min: value(min)?, max: value(max)? },
            None => Distribution::Fixed(value(&text)?),
        }))
    }

    fn finish(mut self) -> Result<(), String> {
        self.split()?;
        match self.options.first() {
            Some((key, _)) if !self.known_keys.is_empty() && !self.known_keys.contains(&&**key) => {
                Err(unknown("field", key, &self.known_keys))
            }
            None if self.plain.is_empty() => Ok(()),
            _ => Err(self.misused()),
        }
    }
}

fn create_pool(words: &mut Words) -> Result<Item, String> {
    Ok(Item::CreatePool {
        pool: words.pool()?,
        no_split: words.value("no_split")?.unwrap_or(false),
        use_on_oom: words.value("use_on_oom")?.unwrap_or(false),
        flushes: words.value("flushes")?.unwrap_or(false),
    })
}

fn name_and_size(words: &mut Words) -> Result<(Box<str>, RequestSize), String> {
    let drawn = words.take_random()?;
    let name = words.name()?;
    let size = match (drawn, &words.rest()[..]) {
        (Some(drawn), []) => RequestSize::Drawn(drawn),
        // `4 MiB` is two words, but `4 8` is not 48.
        (None, size @ ([_] | [_, _])) => RequestSize::parse(&size.join(" "))?,
        _ => return Err(words.misused()),
    };
    Ok((name, size))
}

fn alloc(words: &mut Words) -> Result<Item, String> {
    let (name, size) = name_and_size(words)?;
    Ok(Item::Alloc {
        name,
        size,
        align: words.size("align")?,
        stream: words.value("stream")?.unwrap_or_default(),
        pool: words.value("pool")?.unwrap_or_default(),
        prefer: words.text("prefer"),
        frame: words.text("frame"),
    })
}

fn fork(words: &mut Words) -> Result<Item, String> {
    let name = words.name()?;
    let from = match (words.text("from"), &words.rest()[..]) {
        (Some(from), []) => from,
        (None, [from]) => from.as_str().into(),
        (None, [word, from]) if word == "from" => from.as_str().into(),
        _ => return Err(words.misused()),
    };
    Ok(Item::Fork { name, from })
}

const RANDOM_USAGE: &str = "write: Random(MIN, MAX), or Random(min: 1, max: 64KiB, seed: 7)";

/// Its fields are named, or else in order.
fn random(fields: &str) -> Result<Draw, String> {
    const KEYS: [&str; 3] = ["min", "max", "seed"];
    let mut values = [None; 3];
    for (place, field) in fields.split(',').filter(|field| !field.trim().is_empty()).enumerate() {
        let (index, value) = match field.split_once([':', '=']) {
            Some((key, value)) => (KEYS.iter().position(|known| *known == key.trim()).ok_or(RANDOM_USAGE)?, value),
            None => (place, field),
        };
        *values.get_mut(index).ok_or(RANDOM_USAGE)? = Some(parse_size(value.trim().trim_matches('"'))?);
    }
    let [Some(min), Some(max), seed] = values else { return Err(RANDOM_USAGE.into()) };
    Ok(Draw::between(min, max, seed.unwrap_or(0))?)
}

fn repeat(words: &mut Words) -> Result<Item, String> {
    let (times, body) = words.take_whole().split_once(char::is_whitespace).ok_or_else(|| words.misused())?;
    let times = times.parse().map_err(|_| words.misused())?;
    let reversed = body.trim_start().strip_prefix("reverse ");
    Ok(Item::Repeat { times, reverse: reversed.is_some(), steps: inner_steps(reversed.unwrap_or(body), words.limits)? })
}

fn capture(words: &mut Words) -> Result<Item, String> {
    let whole = words.take_whole();
    let (_, mut body) = whole.split_once(char::is_whitespace).ok_or_else(|| words.misused())?;
    while let Some((_, rest)) = body.trim_start().split_once(char::is_whitespace).filter(|(word, _)| word.contains('='))
    {
        body = rest;
    }
    words.unsplit = &whole[..whole.len() - body.len()];
    Ok(Item::Capture {
        name: words.name()?,
        pool: words.value("pool")?,
        stream: words.value("stream")?.unwrap_or_default(),
        steps: inner_steps(body, words.limits)?,
    })
}

fn inner_steps(body: &str, limits: Limits) -> Result<Vec<Item>, String> {
    let nesting = limits.nesting.checked_sub(1).ok_or("repeats nest deeper than the limit")?;
    body.split(';').map(|step| read_step(step, Limits { nesting, ..limits })).collect()
}

fn churn(words: &mut Words) -> Result<Item, String> {
    Ok(Item::Churn {
        count: words.name()?.parse().map_err(|_| words.misused())?,
        name: words.text("name"),
        size: words.distribution("size")?,
        lifetime: words.distribution("lifetime")?,
        seed: words.value("seed")?.unwrap_or_default(),
        growth: words.size("growth")?,
        keep: words.value("keep")?.unwrap_or(false),
    })
}

fn expect(words: &mut Words) -> Result<Item, String> {
    words.split()?;
    if words.options.is_empty() {
        return Err(words.misused());
    }
    Ok(Item::Expect {
        allocator: words.text("allocator"),
        status: words.value("status")?,
        segment: words.value("segment")?,
        offset: words.size("offset")?,
        block_size: words.size("block_size")?,
        reserved: words.size("reserved")?,
        high_water: words.size("high_water")?,
        free_blocks: words.value("free_blocks")?,
        largest_free_block: words.size("largest_free_block")?,
        reason: words.text("reason"),
        hazard: words.text("hazard"),
        rebased: words.value("rebased")?,
        values: words.value("values")?,
    })
}

fn write(words: &mut Words) -> Result<Item, String> {
    let name = words.name()?;
    let values: Result<Vec<f32>, _> = words.rest().iter().map(|word| word.trim_end_matches(',').parse()).collect();
    match values {
        Ok(values) if !values.is_empty() => Ok(Item::Write { name, values: values.into() }),
        _ => Err(words.misused()),
    }
}

fn load_op(words: &mut Words) -> Result<Item, String> {
    Ok(Item::LoadOp {
        name: words.name()?,
        inputs: words.sizes("inputs")?,
        outputs: words.sizes("outputs")?,
        scratch: words.sizes("scratch")?,
        tasks: words.required("tasks")?,
        stream: words.value("stream")?.unwrap_or_default(),
    })
}

fn load_dynamic_op(words: &mut Words) -> Result<Item, String> {
    Ok(Item::LoadDynamicOp {
        name: words.name()?,
        inputs: words.required("inputs")?,
        outputs: words.required("outputs")?,
        kernel: words.required("kernel")?,
        value: words.value("value")?.unwrap_or_default(),
        scratch: words.sizes("scratch")?,
        stream: words.value("stream")?.unwrap_or_default(),
    })
}

fn launch(words: &mut Words) -> Result<Item, String> {
    let mut op = words.name()?;
    if let Some(stream) = words.value("stream")? {
        op = bare_kernel::on_stream(&op, stream)?;
    }
    let mut buffers = words.rest().into_iter().map(Box::from);
    Ok(Item::Launch {
        op,
        inputs: buffers.by_ref().take_while(|word| &**word != "->").collect(),
        outputs: buffers.collect(),
        input_shapes: words.value("input_shapes")?.unwrap_or_default(),
        output_shapes: words.value("output_shapes")?.unwrap_or_default(),
    })
}
