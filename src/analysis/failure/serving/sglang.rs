//! SGLang takes a share of what was free when it started, for the weights and the cache of keys and values. The rest is its
//! working memory.

use LoggedFigure::*;

use super::{EngineFindings, ServingChange, hundredths, lower_share, with_live_divided};
use crate::analysis::{CardPart, CardPicture, CardWhole, Certainty, DiagnosisKind, Wanted};
use crate::base::GIB;
use crate::workload::{LoggedFigure, Message, ServingStage, StartUp, StatedReason};

/// With less beside the weights, there is no room for both a cache and a pass.
const MIN_ROOM: u64 = 2 * GIB;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SglangChange {
    /// At `least` the cache gets nothing, and at `to` it gets `kv_cache` and leaves `working`.
    ShareFor {
        least: f64,
        to: f64,
        kv_cache: u64,
        working: u64,
    },
    RaiseShare,
    LowerShare {
        to: Option<f64>,
    },
    MaxRunningRequests,
    ChunkedPrefill {
        to: Option<u64>,
    },
    GraphBatch {
        to: Option<u64>,
    },
    SmallerWeights,
}

pub fn find(message: &Message, stage: Option<ServingStage>, card: Option<&CardPicture>) -> EngineFindings {
    let logged = &message.start_up;
    let all = |changes: Vec<SglangChange>| changes.into_iter().map(ServingChange::Sglang).collect();
    let budget = Some((DiagnosisKind::Budget, Certainty::Certain));
    match message.reason {
        Some(StatedReason::NoRoomForCache) => {
            EngineFindings { diagnosis: budget, card: budget_picture(logged), changes: all(no_room_for_cache(logged)) }
        }
        Some(StatedReason::CacheFull | StatedReason::Retracted) => {
            let changes = all(vec![SglangChange::MaxRunningRequests, SglangChange::RaiseShare]);
            EngineFindings {
                diagnosis: Some((DiagnosisKind::Budget, Certainty::Likely)),
                card: budget_picture(logged),
                changes,
            }
        }
        Some(StatedReason::UnevenCards) => {
            let diagnosis = Some((DiagnosisKind::HeldElsewhere, Certainty::Likely));
            EngineFindings { diagnosis, card: None, changes: vec![ServingChange::FreeTheCard] }
        }
        _ => {
            let card = with_live_divided(card, weights(logged), kv_cache(logged));
            EngineFindings { diagnosis: None, card, changes: all(refused(message, stage)) }
        }
    }
}

fn free_at_start(logged: &StartUp) -> Option<u64> {
    logged.amount(FreeAtStart).or_else(|| Some(logged.amount(FreeAfterWeights)? + logged.amount(Weights)?))
}

fn weights(logged: &StartUp) -> Option<u64> {
    free_at_start(logged)?.checked_sub(logged.amount(FreeAfterWeights)?)
}

fn kv_cache(logged: &StartUp) -> Option<u64> {
    logged.amount(FreeAfterWeights)?.checked_sub(logged.amount(FreeAfterCache)?)
}

fn budget_picture(logged: &StartUp) -> Option<CardPicture> {
    let (free, weights) = (free_at_start(logged)?, weights(logged)?);
    let parts = match kv_cache(logged) {
        Some(kv_cache) => vec![(CardPart::Working, free - weights - kv_cache), (CardPart::KvCache, kv_cache)],
        None => vec![(CardPart::Free, free - weights)],
    };
    let shortfall = logged.share().and_then(|share| weights.checked_sub((free as f64 * share) as u64));
    let parts = [vec![(CardPart::Weights, weights)], parts].concat();
    CardPicture::new(CardWhole::FreeAtStart(free), parts, shortfall.map(Wanted::Shortfall))
}

fn no_room_for_cache(logged: &StartUp) -> Vec<SglangChange> {
    let Some((free, weights)) = free_at_start(logged).zip(weights(logged)) else {
        return vec![SglangChange::RaiseShare, SglangChange::SmallerWeights];
    };
    if free - weights < MIN_ROOM {
        return vec![SglangChange::SmallerWeights];
    }
    let least = (weights as f64 / free as f64).max(logged.number(LeastShare).unwrap_or(0.0));
    let to = hundredths((least + 1.0) / 2.0, f64::floor);
    // If the share was already above the least, something that the log does not size comes out of it too.
    if to <= least || to >= 1.0 || logged.share().is_some_and(|share| share > least + 0.005) {
        return vec![SglangChange::RaiseShare, SglangChange::MaxRunningRequests, SglangChange::SmallerWeights];
    }
    let part = |share: f64| (free as f64 * share) as u64;
    let change = SglangChange::ShareFor { least, to, kv_cache: part(to - least), working: part(1.0 - to) };
    vec![change, SglangChange::SmallerWeights]
}

/// PyTorch or the driver refused a request.
fn refused(message: &Message, stage: Option<ServingStage>) -> Vec<SglangChange> {
    let logged = &message.start_up;
    let least = weights(logged).zip(free_at_start(logged)).map(|(weights, free)| weights as f64 / free as f64);
    let to = lower_share(logged.share(), message);
    // A share that the weights alone would fill is no use.
    let lower = Some(SglangChange::LowerShare { to }).filter(|_| to.zip(least).is_none_or(|(to, least)| to > least));
    let smaller = |figure: LoggedFigure, by: u64| logged.amount(figure).map(|now| now / by).filter(|&to| to > 0);
    let prefill = Some(SglangChange::ChunkedPrefill { to: smaller(BatchTokens, 2) });
    let changes = match stage {
        Some(ServingStage::Weights) => vec![Some(SglangChange::SmallerWeights)],
        Some(ServingStage::Graphs) => vec![lower, Some(SglangChange::GraphBatch { to: smaller(GraphBatch, 4) })],
        Some(ServingStage::KvCache) => vec![lower, Some(SglangChange::SmallerWeights)],
        Some(_) => vec![lower, prefill, Some(SglangChange::MaxRunningRequests)],
        None => vec![lower, prefill, Some(SglangChange::SmallerWeights)],
    };
    changes.into_iter().flatten().collect()
}
