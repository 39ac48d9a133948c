//! A score for every word of a large vocabulary at every position, of which a loss makes several copies.

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::base::FastSet;
use crate::workload::{HolderSearch, RowEdit, elements};

/// A head has over this many times as many rows as columns.
const ROWS_PER_COLUMN: u64 = 5;
/// How many chunks the saving is for.
pub const LOSS_CHUNKS: u64 = 8;

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let searches = moment.job.found.searches();
    let (vocabulary, width) = head(searches)?;
    let mut counts = FastSet::default();
    for shape in searches.iter().flat_map(|search| &search.shapes).map(|shape| &shape.lengths) {
        match shape[..] {
            [_, .., last] if last == vocabulary => _ = counts.insert(elements(shape)),
            // The head's input gives the size of logits that could not be made.
            [ref tokens @ .., last] if last == width && !tokens.is_empty() => {
                counts.insert(elements(tokens).saturating_mul(vocabulary));
            }
            _ => {}
        }
    }
    // That is the head itself, or its gradient.
    counts.remove(&vocabulary.saturating_mul(width));
    let is_logits = |row: usize| match moment.sighting_or_like(row).and_then(|seen| seen.tensor.whole_shape()) {
        _ if !moment.is_data(row) || moment.pass_of(row).is_none() => false,
        Some(shape) => shape.lengths.last() == Some(&vocabulary) && shape.lengths != [width, vocabulary],
        None => moment.element_counts(row, [2, 4]).any(|count| counts.contains(&count)),
    };
    let rows = moment.if_large(moment.unclaimed_where(is_logits))?;
    let edits = moment.all_where(is_logits).map(|row| (row, RowEdit::Scale(1.0 / LOSS_CHUNKS as f64))).collect();
    let is_chunked = rows.iter().any(|&row| moment.job.is_checkpointed(moment.row(row).stack));
    Some(Claim { kind: CauseKind::Logits { vocabulary, is_chunked }, rows, edits: (!is_chunked).then_some(edits) })
}

/// The rows and columns of the largest. A wide hidden layer has that shape too, but another layer takes its result.
fn head(searches: &[HolderSearch]) -> Option<(u64, u64)> {
    let weights = || searches.iter().flat_map(|search| &search.weights);
    let inputs: FastSet<u64> = weights().filter_map(|weight| weight.lengths.get(1).copied()).collect();
    let heads = weights().filter(|weight| weight.is_outer).filter_map(|weight| match weight.lengths[..] {
        [rows, columns] if rows / ROWS_PER_COLUMN >= columns && !inputs.contains(&rows) => Some((rows, columns)),
        _ => None,
    });
    heads.max()
}
