//! What a step did to a table of pages, in words.

use crate::alloc::Event;
use crate::base::{Bytes, Count, count_of};

/// Whether one sentence tells of both.
pub fn are_alike(one: &Event, other: &Event) -> bool {
    match (one, other) {
        (Event::TakePage { .. }, Event::TakePage { .. }) => true,
        (Event::DropPage { holders: one, .. }, Event::DropPage { holders: other, .. }) => (*one == 0) == (*other == 0),
        _ => false,
    }
}

/// For events that are alike. `None` unless they are about pages.
pub fn sentence(run: &[Event]) -> Option<String> {
    let is_one = run.len() == 1;
    Some(match *run.first()? {
        Event::CountPages { size, pages, needed, free } => {
            let taken = format!("{} takes {}", Bytes(size), count_of(pages as usize, "page"));
            match needed {
                0 => format!("{taken}, so no new one is needed."),
                _ if needed > free => {
                    format!("{taken}. That needs {} from the queue, which has only {}.", Count(needed), Count(free))
                }
                _ => format!("{taken}. That needs {} of the {} in the queue.", Count(needed), Count(free)),
            }
        }
        Event::TakePage { .. } => {
            format!("{} {} from the front of the queue to the table.", numbers(run), if is_one { "goes" } else { "go" })
        }
        Event::FillPage { page, filled, .. } => {
            format!("It now fills {} of page {page}. Nothing moves.", Bytes(filled))
        }
        Event::SharePages { pages } => {
            format!("The new table has the same {}. None is taken, and nothing is copied.", count_of(pages, "page"))
        }
        Event::CopyPage { from, to, size } => {
            format!("Page {from} is shared, so it cannot be written. Its {} is copied to page {to}.", Bytes(size))
        }
        Event::DropPage { holders: 0, .. } if is_one => {
            format!("{} is in no table now, and goes to the front of the queue.", numbers(run))
        }
        Event::DropPage { holders: 0, .. } => {
            format!("{} are in no table now, and go to the front of the queue, the last foremost.", numbers(run))
        }
        Event::DropPage { .. } if is_one => format!("{} is let go, but another table still has it.", numbers(run)),
        Event::DropPage { .. } => format!("{} are let go, but other tables still have them.", numbers(run)),
        _ => return None,
    })
}

/// "Page 3", "Pages 3, 2 and 4", or a count.
fn numbers(run: &[Event]) -> String {
    const MAX_NAMED: usize = 8;
    let number = |event: &Event| match event {
        Event::TakePage { page, .. } | Event::DropPage { page, .. } => Some(page.to_string()),
        _ => None,
    };
    match &run.iter().take(MAX_NAMED).filter_map(number).collect::<Vec<_>>()[..] {
        [only] => format!("Page {only}"),
        [first @ .., last] if run.len() <= MAX_NAMED => format!("Pages {} and {last}", first.join(", ")),
        _ => count_of(run.len(), "page"),
    }
}
