//! One pass asks for far more than any other, as a batch with one long sample does.

use super::cause::{CauseKind, Claim};
use super::moment::JobMoment;
use crate::base::FastSet;
use crate::job::{JobPlace, Pass};
use crate::workload::{Role, RowEdit, StackId};

const MIN_EARLIER_PASSES: usize = 3;

/// The running pass against all the others that got through, stack by stack.
pub struct PassSizes {
    /// By stack, its largest request in another pass over its largest in this one. 1 if either has none.
    factors: Vec<f64>,
    /// How many times as much this pass asks for.
    pub ratio: f64,
    /// The same, of the model's own requests.
    pub in_model: f64,
}

impl PassSizes {
    pub fn of(moment: &JobMoment) -> Option<Self> {
        let (index, pass) = (moment.pass?, moment.current_pass()?);
        let own = moment.rows_of(pass.start..pass.forward_end);
        // A library's workspace is made once, with the stack of some layer.
        let is_of_the_pass = |&row: &usize| moment.role(row) != Role::Workspace;
        let mut largest = vec![[0, 0]; moment.workload.stacks.count()];
        for (other, each) in moment.job.passes.iter().enumerate() {
            let rows = moment.rows_of(each.start..each.forward_end);
            // A real OOM is explained by what came before it.
            if other == index || !each.is_cut && (other < index || moment.failed.is_none()) {
                for row in rows.filter(is_of_the_pass).map(|row| moment.row(row)) {
                    let size = &mut largest[row.stack.index()][usize::from(other == index)];
                    *size = row.size.max(*size);
                }
            }
        }
        let factor = |&[other, own]: &[u64; 2]| if other.min(own) == 0 { 1.0 } else { other as f64 / own as f64 };
        let factors: Vec<f64> = largest.iter().map(factor).collect();
        let ratio = |counts: &dyn Fn(usize) -> bool| {
            let (mut asked, mut usual) = (0.0, 0.0);
            for row in own.clone().filter(is_of_the_pass).filter(|&row| counts(row)).map(|row| moment.row(row)) {
                asked += row.size as f64;
                usual += row.size as f64 * factors[row.stack.index()];
            }
            if usual > 0.0 { asked / usual } else { 1.0 }
        };
        let (ratio, in_model) = (ratio(&|_| true), ratio(&|row| moment.place(row) == JobPlace::Forward));
        Some(Self { factors, ratio, in_model })
    }
}

pub fn check(moment: &JobMoment) -> Option<Claim> {
    let (index, pass) = (moment.pass?, moment.current_pass()?);
    let is_alike = |other: &&Pass| other.entry == pass.entry;
    if moment.job.passes[..index].iter().filter(is_alike).count() < MIN_EARLIER_PASSES {
        return None;
    }
    let sizes = moment.pass_sizes().filter(|sizes| sizes.ratio > 2.0)?;
    let weights: FastSet<u64> = moment
        .unclaimed_where(|row| moment.role(row) == Role::Weights)
        .iter()
        .map(|&row| moment.row(row).size)
        .collect();
    let factor = |row: usize| match moment.row(row) {
        _ if !moment.is_data(row) => None,
        own if own.start() < pass.forward_end && own.stack != StackId::EMPTY => {
            Some(sizes.factors[own.stack.index()].min(1.0))
        }
        // The backward pass has no stacks. What is not a weight's gradient is an activation's.
        own => (!weights.contains(&own.size)).then_some(1.0 / sizes.ratio),
    };
    let rows =
        moment.if_large(moment.unclaimed_where(|row| moment.pass_of(row) == moment.pass && factor(row).is_some()))?;
    let edits = moment.rows_of(pass.start..pass.end).filter_map(|row| Some((row, RowEdit::Scale(factor(row)?))));
    let passes = if moment.failed.is_some() { &moment.job.passes[..=index] } else { &moment.job.passes };
    let others = passes.iter().filter(is_alike).count() - 1;
    Some(Claim { kind: CauseKind::LongBatch { ratio: sizes.ratio, others }, rows, edits: Some(edits.collect()) })
}
