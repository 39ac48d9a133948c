//! All that is known of one block, as lines of text: its sizes, its address, its values, its life and its stack.

use crate::base::{Bytes, Count, count_of};

use crate::engine::Simulator;
use crate::heap::{AllocationInfo, Block, BlockId, State};
use crate::launch::device_address;
use crate::report::{allocation_name, block_name, floats, line_name, missing_stack, role_name};
use crate::tui::draw::{Paint, Styled, role_paint};
use crate::tui::panels::Canvas;
use crate::tui::state::Session;
use crate::workload::{FLOAT, FrameKind, Workload};

const VALUES_SHOWN: usize = 24;
const FRAMES_SHOWN: usize = 40;

pub fn of_block(canvas: &Canvas, session: &Session, id: BlockId, is_wide: bool) -> Vec<Vec<Styled>> {
    let sim = session.sim();
    let block = &sim.heap()[id];
    if let Some(picked) = session.picked().and_then(|pick| pick.allocation)
        && block.allocation.is_none_or(|own| own.born != picked.born || own.buffer != picked.buffer)
    {
        let name = Styled::bold(allocation_name(session.workload(), picked));
        let mut lines = vec![vec![name, canvas.dim(format!("  {}, not live now", Bytes(picked.requested)))]];
        lines.extend(life(canvas, session, picked));
        return lines;
    }

    let address = match device_address(sim.heap(), block.segment, block.address) {
        Some(address) => format!("{address:#x}"),
        None => "no address yet".into(),
    };
    let mut lines = vec![vec![
        Styled::bold(block_name(block, session.workload())),
        canvas.painted(if block.state == State::Pending { " pending" } else { "" }, Paint::Pending),
        Styled::plain(format!("  {}", sizes(sim, block, is_wide))),
        canvas.dim(format!("  {address}")),
    ]];
    lines.extend(page(canvas, sim, id));
    if let Some(values) = values(sim, block) {
        lines.push(vec![canvas.dim("values "), canvas.painted(values, Paint::Good)]);
    }
    if let Some(allocation) = block.allocation {
        lines.extend(life(canvas, session, allocation));
    }
    lines
}

/// For a page, its number and the table that it is labelled with.
fn page(canvas: &Canvas, sim: &Simulator, id: BlockId) -> Option<Vec<Styled>> {
    const ENTRIES_SHOWN: usize = 100;
    let tables = sim.page_tables()?;
    let table = tables.table(sim.heap()[id].allocation?.buffer)?;
    let page = (sim.heap().span(id).offset / tables.page_size()) as u32;
    let entries: Vec<String> = table.pages.iter().take(ENTRIES_SHOWN).map(u32::to_string).collect();
    Some(vec![
        Styled::plain(format!("page {page}, in {}", count_of(tables.holders(page) as usize, "table"))),
        canvas.dim(format!("  its table: {}", entries.join(" "))),
    ])
}

fn sizes(sim: &Simulator, block: &Block, is_wide: bool) -> String {
    let nearly_all = block.size - block.size / 100;
    let would_look_the_same = block
        .allocation
        .is_some_and(|allocation| nearly_all < allocation.requested && allocation.requested < block.size);
    let show =
        |size: u64| if is_wide || would_look_the_same { format!("{} B", Count(size)) } else { Bytes(size).to_string() };
    match (block.allocation, block.bin) {
        (Some(allocation), _) if sim.page_tables().is_some() => {
            format!("has {} in this page of {}", show(allocation.requested), show(block.size))
        }
        (Some(allocation), _) if allocation.requested == block.size => {
            format!("{}, as asked, stream {}", show(block.size), block.stream)
        }
        (Some(allocation), _) => {
            format!("asked {}, given {}, stream {}", show(allocation.requested), show(block.size), block.stream)
        }
        (None, Some(bin)) => format!("{}, in bin \"{}\"", show(block.size), sim.policy().bin_name(bin)),
        (None, None) => show(block.size),
    }
}

/// Its first floats, once anything has been written near it.
fn values(sim: &Simulator, block: &Block) -> Option<String> {
    let size =
        block.allocation.map_or(block.size, |allocation| allocation.requested).min((VALUES_SHOWN as u64 + 1) * FLOAT);
    let address = device_address(sim.heap(), block.segment, block.address)?;
    let memory = sim.ctx.device.memory();
    let bytes = address..address + size;
    if size < FLOAT
        || !block.state.is_busy()
        || memory.is_known(bytes.clone()) && memory.written(bytes).next().is_none()
    {
        return None;
    }
    Some(floats(&memory.values(address, size / FLOAT), VALUES_SHOWN))
}

/// When a buffer comes and goes, and then its stack.
pub fn life(canvas: &Canvas, session: &Session, allocation: AllocationInfo) -> Vec<Vec<Styled>> {
    let workload = session.workload();
    let now = session.run().position();
    let at = |step: usize| format!("{} {}", workload.step_noun(), Count(step as u64 + 1));
    let mut span = match allocation.born.step() {
        Some(step) if step + 1 < now => format!("allocated at {}, {} ago", at(step), Count((now - step - 1) as u64)),
        Some(step) => format!("allocated at {}", at(step)),
        None => "older than the recording".into(),
    };
    // To find the free takes a search, which is made once, at the pick.
    if let Some(pick) = session.picked().filter(|pick| pick.allocation.is_some()) {
        span += &pick.end.map_or("; never freed".into(), |step| format!("; freed at {}", at(step)));
    }
    let mut lines = vec![vec![Styled::plain(span)]];
    let job = &session.facts().job;
    if job.is_known {
        let role = job.role(allocation);
        let name = job.name(allocation).map(|name| format!(" {name}")).unwrap_or_default();
        lines[0].insert(0, canvas.painted(format!("{}{name}  ", role_name(role)), role_paint(role)));
    }
    lines.extend(stack(canvas, workload, allocation));
    lines
}

/// From the line to blame, outwards.
fn stack(canvas: &Canvas, workload: &Workload, allocation: AllocationInfo) -> Vec<Vec<Styled>> {
    let stacks = &workload.stacks;
    let Some(blamed) = stacks.blame(allocation.stack) else {
        let guess = allocation.born.step().and_then(|step| missing_stack(workload, step));
        return guess.map(|guess| vec![vec![canvas.dim(format!("no stack: {guess}"))]]).unwrap_or_default();
    };
    let frames = stacks.frames(allocation.stack).skip_while(|frame| frame.line != blamed);
    let mut lines = Vec::new();
    for frame in frames.filter(|frame| frame.owner >= FrameKind::Runtime || frame.line == blamed).take(FRAMES_SHOWN) {
        let name = line_name(&workload.stacks, frame.line);
        let mut context = if frame.function.is_empty() { String::new() } else { format!(" in {}", frame.function) };
        if !lines.is_empty() {
            lines.push(vec![canvas.dim(format!("   {name}{context}"))]);
            continue;
        }
        if let Some(library) = stacks.library_line(allocation.stack) {
            context += &format!(", through {}", stacks.line(library).short());
        }
        lines.push(vec![canvas.dim("by "), canvas.painted(name, Paint::Warning), canvas.dim(context)]);
    }
    lines
}
