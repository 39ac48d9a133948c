//! The current block among its neighbours, and all that is known of it.

use ratatui::layout::Rect;
use ratatui::style::Style;

use super::Caption;
use crate::base::{Bytes, Count, count_of, shorten};
use crate::device::to_floats;
use crate::heap::{Block, BlockId, Heap, Origin, State, Tenant};
use crate::launch::device_address;
use crate::report::{floats, line_name, missing_stack, tenant_name};
use crate::tui::canvas::{Canvas, Ink, after, below, row, width_of, window};
use crate::tui::command::Command;
use crate::tui::selection::stepped_block;
use crate::tui::session::Session;
use crate::tui::theme::{Paint, USED};
use crate::workload::{FLOAT, Owner, Workload};

pub fn block_name(block: &Block, workload: &Workload) -> String {
    match (block.tenant, block.origin, block.state) {
        (Some(tenant), ..) => tenant_name(workload, tenant),
        (_, Origin::Scratch, _) => "scratch".into(),
        (_, Origin::Padding, _) => "padding".into(),
        (_, Origin::AbandonedTail, _) => "abandoned".into(),
        (_, _, state) => format!("{state:?}").to_lowercase(),
    }
}

fn paint(block: &Block) -> Paint {
    match block.state {
        State::Used => USED,
        State::Free | State::Unmapped => Paint::Dim,
        State::Pending => Paint::Pending,
        State::Stranded => Paint::Stranded,
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, session: &Session) -> Caption {
    let heap = session.machine().heap();
    let Some(current) = session.current_block().filter(|&block| heap.segment_of(block).size > 0) else {
        match session.selection.and_then(|selection| selection.tenant) {
            Some(tenant) => lines(canvas, area, &life(canvas, session, tenant)),
            None => canvas.centred(area, "There are no blocks.", canvas.theme.text(Paint::Dim)),
        }
        return Caption::default();
    };
    let chain = match session.chart().chain(heap[current].segment) {
        // An arena's tail is there even when it is empty.
        [blocks @ .., tail] if heap[*tail].size == 0 && heap[*tail].tenant.is_none() && *tail != current => blocks,
        blocks => blocks,
    };
    let index = chain.iter().position(|&block| block == current).unwrap_or(0);
    links(canvas, row(area, 0), session, chain, index);
    let rest = below(area, if area.height >= 9 { 2 } else { 1 });
    let details = details(canvas, session, current, matches!(area.width, 88..110 | 140..));
    if area.width >= 110 {
        table(canvas, Rect { width: 54, ..rest }, session, chain, index);
        lines(canvas, after(rest, 58), &details);
    } else {
        lines(canvas, rest, &details);
        Some(below(rest, details.len() + 1))
            .filter(|rest| rest.height >= 3)
            .into_iter()
            .for_each(|rest| table(canvas, rest, session, chain, index));
    }
    let segment = heap.segment_of(current);
    let size = Bytes(segment.size - segment.unmapped);
    Caption {
        detail: format!("of #{}: {size}, {} free", segment.number, Bytes(segment.free)),
        keys: vec![vec![canvas.ink(count_of(chain.len(), "block"), Paint::Dim)]],
    }
}

fn lines(canvas: &mut Canvas, area: Rect, lines: &[Vec<Ink>]) {
    lines.iter().enumerate().for_each(|(index, line)| _ = canvas.line(row(area, index), line));
}

/// As many neighbours as fit on one row, on both sides of the current block.
fn links(canvas: &mut Canvas, area: Rect, session: &Session, chain: &[BlockId], current: usize) {
    let heap = session.machine().heap();
    let is_stepped = stepped_block(session.lane(), session.workload()) == Some(chain[current]);
    let link = |index: usize| {
        let block = &heap[chain[index]];
        let size = if block.state == State::Unmapped { String::new() } else { format!(" {}", Bytes(block.size)) };
        let style = match (index == current, session.selection.is_some()) {
            (true, true) => canvas.theme.solid(Paint::Picked),
            (true, false) if is_stepped => canvas.theme.strong(Paint::Step),
            (true, false) => Style::new().bold(),
            _ => canvas.theme.text(paint(block)),
        };
        let arrow = if index + 1 < chain.len() { "⇄" } else { "" };
        [
            (format!("[{}{size}]", shorten(&block_name(block, session.workload()), 16)), style),
            canvas.ink(arrow, Paint::Border),
        ]
    };
    let (mut shown, mut room) = (current..current + 1, area.width.saturating_sub(width_of(&link(current)) + 3));
    for turn in 0..2 * usize::from(area.width) / 8 {
        let next =
            if turn % 2 == 0 { shown.start.checked_sub(1) } else { Some(shown.end).filter(|&next| next < chain.len()) };
        if let Some((next, left)) = next.and_then(|next| Some((next, room.checked_sub(width_of(&link(next)))?))) {
            (shown, room) = (shown.start.min(next)..shown.end.max(next + 1), left);
        }
    }
    let links: Vec<_> = shown.clone().map(|index| (link(index), heap[chain[index]].address)).collect();
    let mut rest = canvas.put(area, if shown.start > 0 { "…⇄" } else { "" }, canvas.theme.text(Paint::Border));
    for (inks, address) in links {
        canvas.on_click(
            Rect { width: width_of(&inks), ..rest }.intersection(area),
            Command::Pick { lane: session.view.lane, address },
        );
        rest = canvas.line(rest, &inks);
    }
    canvas.put(rest, if shown.end < chain.len() { "…" } else { "" }, canvas.theme.text(Paint::Border));
}

fn table(canvas: &mut Canvas, area: Rect, session: &Session, chain: &[BlockId], current: usize) {
    let (heap, workload, rows) =
        (session.machine().heap(), session.workload(), usize::from(area.height).saturating_sub(1));
    canvas.put(row(area, 0), &format!("{:>11} {:>11}  holds", "offset", "size"), canvas.theme.text(Paint::Unlit));
    for (line, index) in (window(current, chain.len(), rows)..chain.len()).take(rows).enumerate() {
        let (area, block) = (row(area, line + 1), &heap[chain[index]]);
        let source = block
            .tenant
            .and_then(|tenant| workload.stacks.blame(tenant.stack))
            .map(|line| format!("  {}", workload.stacks.line(line).short()));
        let numbers = format!("{:>11} {:>11}  ", Bytes(heap.span(chain[index]).offset), Bytes(block.size));
        canvas.line(
            area,
            &[
                (numbers, Style::new()),
                canvas.ink(block_name(block, workload), paint(block)),
                canvas.ink(source.unwrap_or_default(), Paint::Dim),
            ],
        );
        canvas.on_click(area, Command::Pick { lane: session.view.lane, address: block.address });
        if index == current {
            canvas.highlight(area);
        }
    }
}

fn details(canvas: &Canvas, session: &Session, id: BlockId, is_wide: bool) -> Vec<Vec<Ink>> {
    let (machine, heap) = (session.machine(), session.machine().heap());
    let block = &heap[id];
    let absent = session
        .selection
        .and_then(|selection| selection.tenant)
        .filter(|tenant| block.tenant.is_none_or(|own| own.born != tenant.born || own.buffer != tenant.buffer));
    if let Some(tenant) = absent {
        let name = (tenant_name(session.workload(), tenant), Style::new().bold());
        return [
            vec![vec![name, canvas.ink(format!("  {}, not live now", Bytes(tenant.requested)), Paint::Dim)]],
            life(canvas, session, tenant),
        ]
        .concat();
    }
    let exact = |size: u64| {
        let looks_the_same = block
            .tenant
            .is_some_and(|tenant| tenant.requested != block.size && tenant.requested > block.size - block.size / 100);
        if is_wide || looks_the_same { format!("{} B", Count(size)) } else { Bytes(size).to_string() }
    };
    let about = match (block.tenant, block.bin) {
        (Some(tenant), _) if tenant.requested == block.size => {
            format!("{}, as asked, stream {}", exact(block.size), block.stream)
        }
        (Some(tenant), _) => {
            format!("asked {}, given {}, stream {}", exact(tenant.requested), exact(block.size), block.stream)
        }
        (_, Some(bin)) => format!("{}, in bin \"{}\"", exact(block.size), machine.policy().bin_name(bin)),
        _ => exact(block.size),
    };
    let state = canvas.ink(if block.state == State::Pending { " pending" } else { "" }, Paint::Pending);
    let name = (block_name(block, session.workload()), Style::new().bold());
    let address = device_address(heap, block.segment, block.address)
        .map_or("no address yet".into(), |address| format!("{address:#x}"));
    let mut lines =
        vec![vec![name, state, (format!("  {about}"), Style::new()), canvas.ink(format!("  {address}"), Paint::Dim)]];
    lines.extend(
        values(heap, session, block)
            .map(|values| vec![canvas.ink("values ", Paint::Dim), canvas.ink(values, Paint::Good)]),
    );
    lines.extend(block.tenant.into_iter().flat_map(|tenant| life(canvas, session, tenant)));
    lines
}

/// Its first floats, once anything has been written near it.
fn values(heap: &Heap, session: &Session, block: &Block) -> Option<String> {
    const SHOWN: usize = 24;
    let size = block.tenant.map_or(block.size, |tenant| tenant.requested).min((SHOWN as u64 + 1) * FLOAT);
    let (memory, address) =
        (session.machine().host.device.memory(), device_address(heap, block.segment, block.address)?);
    memory.written(address..address + size).next().filter(|_| size >= FLOAT && block.state.is_busy())?;
    Some(floats(&to_floats(&memory.read(address, size)), SHOWN))
}

/// When it comes and goes, and then its stack.
fn life(canvas: &Canvas, session: &Session, tenant: Tenant) -> Vec<Vec<Ink>> {
    let (workload, now) = (session.workload(), session.run.position());
    let at = |step: usize| format!("{} {}", workload.step_noun(), Count(step as u64 + 1));
    let start = match tenant.born.step() {
        Some(step) if step + 1 < now => format!("allocated at {}, {} ago", at(step), Count((now - step - 1) as u64)),
        Some(step) => format!("allocated at {}", at(step)),
        None => "older than the recording".into(),
    };
    // To find the free takes a search, which is made once, at the pick.
    let end = session
        .selection
        .filter(|selection| selection.tenant.is_some())
        .map(|selection| selection.end.map_or("; never freed".into(), |step| format!("; freed at {}", at(step))));
    let mut lines = vec![vec![(start + &end.unwrap_or_default(), Style::new())]];

    let stacks = &workload.stacks;
    let blamed = stacks.blame(tenant.stack);
    let frames =
        stacks.frames(tenant.stack).filter(|frame| frame.owner >= Owner::Runtime || Some(frame.line) == blamed);
    let outwards = frames.skip_while(|frame| Some(frame.line) != blamed).take(40).enumerate();
    lines.extend(outwards.map(|(depth, frame)| {
        let function = if frame.function.is_empty() { String::new() } else { format!(" in {}", frame.function) };
        let library = stacks
            .library_line(tenant.stack)
            .filter(|_| depth == 0)
            .map(|line| format!(", through {}", stacks.line(line).short()));
        let line = canvas.ink(line_name(workload, frame.line), if depth == 0 { Paint::Warning } else { Paint::Dim });
        vec![
            canvas.ink(if depth == 0 { "by " } else { "   " }, Paint::Dim),
            line,
            canvas.ink(function + &library.unwrap_or_default(), Paint::Dim),
        ]
    }));
    let guess = tenant.born.step().filter(|_| blamed.is_none()).and_then(|step| missing_stack(workload, step));
    lines.extend(guess.map(|guess| vec![canvas.ink(format!("no stack: {guess}"), Paint::Dim)]));
    lines
}
