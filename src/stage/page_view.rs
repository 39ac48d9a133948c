//! A paged allocator's tables and its queue, at one moment of a step.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::alloc::{Event, PageTable};
use crate::engine::Simulator;
use crate::workload::{BufferId, Step};

/// No more of the queue is listed.
const MAX_QUEUED: usize = 64;

pub struct PageView {
    /// The oldest first.
    pub tables: Vec<PageTable>,
    /// Its front.
    pub queue: VecDeque<u64>,
    pub free_pages: u64,
    /// The buffer that the step is about.
    pub subject: Option<BufferId>,
}

/// What the tables say of one physical page.
#[derive(Clone, Copy)]
pub struct PageUse {
    /// One that has it.
    pub buffer: BufferId,
    pub holders: usize,
    pub filled: u64,
}

impl PageView {
    /// `settled` is the simulator before the step, or else `after` it. `events` are the step's so far.
    pub fn of(settled: &Simulator, after: &Simulator, step: Option<&Step>, events: &[Event]) -> Option<Self> {
        let known = settled.page_tables()?;
        let mut view = Self {
            tables: known.tables().cloned().collect(),
            queue: known.queue(settled.heap()).take(MAX_QUEUED).collect(),
            free_pages: known.free_pages(),
            subject: step.and_then(|step| step.request().map(|request| request.buffer).or(step.freed())),
        };
        if let Some(subject) = view.subject.filter(|_| settled.position < after.position) {
            let end = after.page_tables()?.table(subject);
            for &event in events {
                view.play(event, subject, end);
            }
        }
        view.tables.sort_by_key(|table| (table.born, table.request.buffer));
        Some(view)
    }

    /// `end` is the subject's table after the whole step.
    fn play(&mut self, event: Event, subject: BufferId, end: Option<&PageTable>) {
        if !matches!(
            event,
            Event::TakePage { .. } | Event::FillPage { .. } | Event::SharePages { .. } | Event::DropPage { .. }
        ) {
            return;
        }
        let mut table = self.tables.extract_if(.., |table| table.request.buffer == subject).next();
        if let Some(end) = end {
            let pages = table.map(|table| table.pages).unwrap_or_default();
            table = Some(PageTable { pages, ..end.clone() });
        }
        let Some(mut table) = table else { return };
        let pages = Arc::make_mut(&mut table.pages);
        match event {
            Event::SharePages { .. } => pages.extend(end.iter().flat_map(|end| end.pages.iter())),
            Event::TakePage { page, index, .. } => {
                pages.truncate(index);
                pages.push(page);
                self.queue.pop_front();
                self.free_pages -= 1;
            }
            Event::DropPage { page, holders, .. } => {
                pages.retain(|&own| own != page);
                if holders == 0 {
                    self.queue.push_front(page.into());
                    self.free_pages += 1;
                }
            }
            _ => {}
        }
        self.tables.push(table);
    }

    /// By page.
    pub fn uses(&self, page_size: u64) -> BTreeMap<u32, PageUse> {
        let mut uses = BTreeMap::new();
        for table in &self.tables {
            for (index, &page) in table.pages.iter().enumerate() {
                let known = uses.entry(page).or_insert(PageUse { buffer: table.request.buffer, holders: 0, filled: 0 });
                known.holders += 1;
                known.filled = known.filled.max(table.filled(index, page_size));
            }
        }
        uses
    }
}
