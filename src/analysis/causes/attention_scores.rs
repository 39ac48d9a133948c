//! Attention that makes its scores, of length by length for every head, where a fused kernel would not.

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::base::{FastMap, FastSet};
use crate::job::StackHint;
use crate::workload::{RowEdit, SeenShape, ShapeOrigin, elements};

/// A head is this many times narrower than the length, or else its scores are no larger than its other tensors.
const LENGTHS_PER_HEAD_WIDTH: u64 = 2;

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let searches = moment.job.found.searches();
    let shapes: Vec<&SeenShape> = searches.iter().flat_map(|search| &search.shapes).collect();
    let widths: FastSet<u64> =
        searches.iter().flat_map(|search| &search.weights).flat_map(|weight| weight.lengths.iter().copied()).collect();
    // The length, by the number of scores.
    let mut lengths = FastMap::<u64, u64>::default();
    for shape in &shapes {
        let [ref heads @ .., rows, columns] = shape.lengths[..] else { continue };
        let is_scores = match shape.origin {
            _ if heads.is_empty() || rows != columns => false,
            ShapeOrigin::Softmax | ShapeOrigin::MatrixProduct => true,
            // With gradients off no graph tells, and a picture is square too. But queries of that length are at hand.
            ShapeOrigin::Unknown => {
                (heads.len() > 1 || !widths.contains(&columns))
                    && shapes.iter().any(|other| is_queries_for(&other.lengths, heads, rows))
            }
        };
        if is_scores {
            lengths.insert(elements(&shape.lengths), rows);
        }
    }
    lengths.extend(of_failed_request(moment, &widths));

    let length_of = |row: usize| match moment.sighting_or_like(row).and_then(|seen| seen.tensor.whole_shape()) {
        _ if !moment.is_data(row) => None,
        Some(shape) => {
            lengths.get(&elements(&shape.lengths)).filter(|&&length| shape.lengths.ends_with(&[length, length]))
        }
        // The mask of a dropout has one byte for each.
        None => moment.element_counts(row, [4, 2, 1]).find_map(|count| lengths.get(&count)),
    };
    if lengths.is_empty() {
        return None;
    }
    let rows = moment.if_large(moment.unclaimed_where(|row| length_of(row).is_some()))?;
    let length = *rows.iter().filter_map(|&row| length_of(row)).max()?;
    let edits = moment.all_where(|row| length_of(row).is_some()).map(|row| (row, RowEdit::Drop)).collect();
    Some(Claim { kind: CauseKind::AttentionScores { length }, rows, edits: Some(edits) })
}

fn is_queries_for(shape: &[u64], heads: &[u64], length: u64) -> bool {
    matches!(shape, [own @ .., rows, width] if own == heads && *rows == length && *width <= length / LENGTHS_PER_HEAD_WIDTH)
}

/// The first scores may be what could not be made. Their size is then that of queries which are at hand, times their keys.
fn of_failed_request(moment: &JobMoment, widths: &FastSet<u64>) -> Option<(u64, u64)> {
    let request = moment.row(moment.failed?);
    if moment.job.hint(request.stack) == Some(StackHint::Layer)
        && !moment.passes_through(request.stack, "/activation.py")
    {
        return None;
    }
    moment.search?.shapes.iter().find_map(|shape| {
        let [ref heads @ .., length, _] = shape.lengths[..] else { return None };
        let count = elements(heads).saturating_mul(length.saturating_mul(length));
        let is_queries = !heads.is_empty()
            && is_queries_for(&shape.lengths, heads, length)
            && (heads.len() > 1 || !widths.contains(&length));
        (is_queries && [2, 4].map(|item| count.saturating_mul(item)).contains(&request.size)).then_some((count, length))
    })
}
