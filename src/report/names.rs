//! What steps, buffers and source lines are called.

use crate::analysis::{Blame, Holder, last_line_before};
use crate::base::{Bytes, Count, Precise, count_of, shorten, without_homes};
use crate::heap::{AllocationInfo, Block, BlockOrigin, Span, State};
use crate::launch::Operand;
use crate::stage::BlockView;
use crate::workload::{
    Action, Birth, BufferId, LineId, Question, SourceLine, StackId, Stacks, Step, TraceEntry, Workload,
};

/// How far back a trace is searched for a name. The search is made for every row of every frame.
const LOOK_BACK: usize = 20_000;

pub fn allocation_name(workload: &Workload, allocation: AllocationInfo) -> String {
    operand_name(workload, allocation.into())
}

pub fn block_name(block: &Block, workload: &Workload) -> String {
    content_name(block.allocation, block.origin, block.state, workload)
}

pub fn block_view_name(block: &BlockView, workload: &Workload) -> String {
    content_name(block.allocation, block.origin, block.state, workload)
}

fn content_name(allocation: Option<AllocationInfo>, origin: BlockOrigin, state: State, workload: &Workload) -> String {
    match (allocation, origin) {
        (Some(allocation), _) => allocation_name(workload, allocation),
        (None, BlockOrigin::Scratch) => "scratch".into(),
        (None, BlockOrigin::Padding) => "padding".into(),
        (None, BlockOrigin::AbandonedTail) => "abandoned".into(),
        // Padding and abandoned tails are stranded too, and the word is kept for the sum of all three.
        (None, BlockOrigin::Ordinary) if state == State::Stranded => "freed".into(),
        (None, BlockOrigin::Ordinary | BlockOrigin::Page) => state.name().into(),
    }
}

pub fn operand_name(workload: &Workload, operand: Operand) -> String {
    match operand {
        Operand::Buffer(buffer, born) => shorten(&workload.buffer_name(buffer, born), 60).into(),
        Operand::Scratch(index) => format!("scratch {index}"),
    }
}

/// The name that a buffer has at step `index`, unless it is a trace's and was allocated long before.
fn name_at(workload: &Workload, buffer: BufferId, index: usize) -> Option<String> {
    if let Some(name) = workload.buffers.get(buffer.index()) {
        return Some(shorten(name, 60).into());
    }
    let asks = |at: &usize| workload.steps[*at].request().is_some_and(|request| request.buffer == buffer);
    let born = (index.saturating_sub(LOOK_BACK)..=index).rfind(asks).map(Birth::at);
    born.or((index <= LOOK_BACK).then_some(Birth::BEFORE_RECORDING)).map(|born| workload.buffer_name(buffer, born))
}

/// Much as it would be typed.
pub fn step_name(workload: &Workload, index: usize) -> String {
    let name = |buffer: &BufferId| name_at(workload, *buffer, index).unwrap_or_else(|| "…".into());
    let names = |buffers: &[BufferId]| buffers.iter().take(8).map(name).collect::<Vec<_>>().join(" ");
    let step = workload.steps[index].own();
    let mut text = match step {
        Step::Edited(_) | Step::Recorded(TraceEntry { action: Action::Dropped, .. }) => {
            format!("no {}", step_name(workload.original(), index))
        }
        Step::Alloc(request) => {
            let align = request.align.map(|align| format!(" align={align}")).unwrap_or_default();
            let prefer = request.prefer.map(|buffer| format!(" prefer={}", name(&buffer))).unwrap_or_default();
            format!("alloc {} {}{align}{prefer}", name(&request.buffer), Bytes(request.size))
        }
        Step::Resize(request) => format!("resize {} {}", name(&request.buffer), Bytes(request.size)),
        Step::Fork { request, from } => format!("fork {} from {}", name(&request.buffer), name(from)),
        Step::Free(buffer) | Step::Read(buffer) => format!("{} {}", step.op(), name(buffer)),
        Step::EmptyCache | Step::Commit | Step::Reset | Step::EndCapture => step.op().into(),
        Step::Capture(capture) => format!("capture {}", shorten(&capture.graph, 60)),
        Step::Replay(graph) => format!("replay {}", shorten(graph, 60)),
        Step::RecordStream(buffer, stream) => format!("record_stream {} {stream}", name(buffer)),
        Step::Sync(stream) => format!("sync {stream}"),
        Step::RecordEvent(event, stream) | Step::WaitEvent(event, stream) => {
            format!("{} {} {stream}", step.op(), shorten(event, 60))
        }
        Step::CreatePool(pool, _) | Step::DeletePool(pool) => format!("{} {}", step.op(), pool.0),
        Step::Write(buffer, values) => format!(
            "write {} {}",
            name(buffer),
            floats(&values.iter().take(5).copied().map(Some).collect::<Vec<_>>(), 4)
        ),
        Step::Load(op) => format!("{} {}", step.op(), shorten(&op.name, 60)),
        Step::Launch(launch) => {
            let words =
                ["launch", &shorten(&launch.op, 60), &names(&launch.inputs), "->", &names(&launch.outputs)].join(" ");
            words.trim_end_matches([' ', '-', '>']).replace("  ", " ")
        }
        Step::Recorded(entry) => match (entry.action, entry.buffer) {
            (Action::Snapshot | Action::Annotate | Action::PassedOver | Action::Ignored, _) => step.op().into(),
            (Action::Oom, _) => format!("alloc {}", Bytes(entry.size)),
            (Action::FreeRequested, Some(buffer)) => format!("free {} {}", name(&buffer), Bytes(entry.size)),
            (Action::FreeCompleted, Some(buffer)) => format!("freed {} {}", name(&buffer), Bytes(entry.size)),
            (_, Some(buffer)) => format!("alloc {} {}", name(&buffer), Bytes(entry.size)),
            _ => format!("{} {}", step.op(), Bytes(entry.size)),
        },
    };
    if let Some((model, schedule)) = workload.model().zip(workload.schedule())
        && let Step::Alloc(_) = step
        && let Some(time) = schedule.time_of(step)
    {
        text += &format!(" for {}", model.operator(time));
    }
    if let Some(request) = step.request().filter(|request| request.stream.0 != 0) {
        text += &format!(" stream={}", request.stream);
    }
    if let Some(request) =
        step.request().filter(|request| request.pool.is_private() && request.pool.graph_index().is_none())
    {
        text += &format!(" pool={}", request.pool.0);
    }
    text
}

/// A question's choices, each with its number.
pub fn choices(question: &Question) -> Option<String> {
    let Question::Choice { choices, .. } = question else { return None };
    let numbered: Vec<String> =
        (1..).zip(choices.iter()).map(|(number, choice)| format!("[{number}] {choice}")).collect();
    Some(numbered.join("   "))
}

/// An unknown one is a question mark.
pub fn floats(values: &[Option<f32>], most: usize) -> String {
    let show = |value: &Option<f32>| match value {
        None => "?".into(),
        Some(value) if value.fract() == 0.0 && value.abs() < 1e7 => value.to_string(),
        Some(value) => format!("{value:?}"),
    };
    let more = (values.len() > most).then(|| "…".to_owned());
    values.iter().take(most).map(show).chain(more).collect::<Vec<_>>().join(" ")
}

/// The file with its last folder, and the number.
pub fn line_name(stacks: &Stacks, line: LineId) -> String {
    short_line_name(stacks.line(line))
}

pub fn short_line_name(line: &SourceLine) -> String {
    // The last folder may be a person's name.
    let full = without_homes(&line.to_string()).into_owned();
    if line.number.is_none() {
        // A label, such as an op's name, is no path.
        return shorten(&full, 100).into();
    }
    shorten(full.rmatch_indices(['/', '\\']).nth(1).map_or(&*full, |(at, _)| &full[at + 1..]), 100).into()
}

/// The library that these stacks' line called into, and the lines that called it. Each only if it is true of them all.
pub fn surroundings(stacks: &Stacks, all: &[StackId]) -> Option<String> {
    let (&first, others) = all.split_first()?;
    let short = |line: LineId| shorten(&stacks.line(line).short(), 60).into_owned();
    let mut parts = Vec::new();
    if let Some(line) = stacks.library_line(first)
        && others.iter().all(|&other| stacks.library_line(other) == Some(line))
    {
        parts.push(format!("in {}", short(line)));
    }
    let is_shared = |line: &LineId| others.iter().all(|&other| stacks.callers(other).any(|caller| caller == *line));
    let mut callers: Vec<String> = stacks.callers(first).filter(is_shared).map(short).collect();
    callers.dedup();
    if callers.len() > 3 {
        callers.splice(2..callers.len() - 1, ["…".into()]);
    }
    if !callers.is_empty() {
        parts.push(format!("called from {}", callers.join(" < ")));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Why a request of a trace has no stack: the backward pass runs on a thread with no Python frames.
pub fn missing_stack(workload: &Workload, step: usize) -> Option<String> {
    Some(backward_guess(workload, last_line_before(workload, step)?))
}

pub fn backward_guess(workload: &Workload, line_before: LineId) -> String {
    format!("probably the backward pass, after {}", line_name(&workload.stacks, line_before))
}

pub fn blame_name(workload: &Workload, blame: Blame) -> String {
    match blame {
        Blame::Line(line) => line_name(&workload.stacks, line),
        Blame::Scratch => "op scratch".into(),
        Blame::Older if workload.evidence.is_trace() => "older than the recording".into(),
        Blame::Older | Blame::NoStack => "no stack".into(),
    }
}

/// A scenario's buffers say more by their names than by having no stack.
fn holder_name(workload: &Workload, holder: &Holder) -> String {
    let buffers = if holder.paged_buffers.is_empty() { holder.blocks } else { holder.paged_buffers.len() };
    match (holder.blame, holder.example, buffers) {
        (Blame::NoStack, Some(allocation), 0 | 1) if !workload.evidence.is_recorded() => {
            allocation_name(workload, allocation)
        }
        (Blame::NoStack, Some(allocation), _) if !workload.evidence.is_recorded() => {
            format!("{} and {} more", allocation_name(workload, allocation), Count(buffers as u64 - 1))
        }
        _ => blame_name(workload, holder.blame),
    }
}

/// Its name, to stand in a sentence.
pub fn holder_phrase(workload: &Workload, holder: &Holder) -> String {
    let guess = || holder.example.and_then(|allocation| missing_stack(workload, allocation.born.step()?));
    match holder.blame {
        Blame::Older if workload.evidence.is_trace() => "memory older than the recording".into(),
        Blame::NoStack | Blame::Older if workload.evidence.is_recorded() => {
            format!("memory with no stack{}", guess().map(|guess| format!(" ({guess})")).unwrap_or_default())
        }
        _ => holder_name(workload, holder),
    }
}

/// Its name, its blocks, and where they came from.
pub fn holder_row(workload: &Workload, holder: &Holder) -> String {
    let context = holder.example.and_then(|allocation| match holder.blame {
        Blame::NoStack => missing_stack(workload, allocation.born.step()?),
        _ => surroundings(&workload.stacks, &holder.by_stack.keys().copied().collect::<Vec<_>>()),
    });
    let context = context.map(|text| format!("; {text}")).unwrap_or_default();
    let blocks = if holder.blocks == 0 { "pending".into() } else { count_of(holder.blocks, "block") };
    format!("{}  ({blocks}{context})", holder_name(workload, holder))
}

pub fn place(span: Span) -> String {
    match span.offset {
        0 => format!("the start of #{}", span.segment),
        offset => format!("#{}+{}", span.segment, Precise(offset)),
    }
}
