//! vLLM takes a share of the whole card. It loads the weights, measures one pass of its largest batch, and gives what is left of
//! the share to the cache of keys and values. What it does after that must mostly fit outside the share.

use LoggedFigure::*;

use super::{EngineFindings, ServingChange, hundredths, lower_share, with_live_divided};
use crate::analysis::{CardPart, CardPicture, CardWhole, Certainty, DiagnosisKind, Wanted};
use crate::base::{GIB, MIB};
use crate::workload::{LoggedFigure, MemoryKind, Message, ServingStage, StartUp, StatedReason};

/// Past this, too little is left for the CUDA context and the graphs.
const HIGHEST_SHARE: f64 = 0.96;
/// Where the log does not give the card's size, it is no more than this.
const MAX_CARD: u64 = 288 * GIB;
/// Tokens in a block of the cache, by default.
const BLOCK: u64 = 16;
/// Half of the last digit that it prints.
const ROUNDING: u64 = 6 * MIB;
/// A cache that is smaller would serve next to nothing.
const USEFUL_CACHE: u64 = GIB / 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VllmChange {
    /// `is_stated` if vLLM worked it out itself.
    MaxModelLen {
        tokens: u64,
        is_stated: bool,
    },
    /// `by` is how much the share must grow.
    RaiseShare {
        to: Option<f64>,
        by: Option<u64>,
    },
    /// With a `max_model_len`, if the smaller cache could not hold the one that it has.
    LowerShare {
        to: Option<f64>,
        max_model_len: Option<u64>,
    },
    /// The most that passes its check at the start.
    ShareThatIsFree {
        to: Option<f64>,
    },
    MaxNumSeqs {
        to: Option<u64>,
    },
    SmallerPass,
    QuantiseCache,
    Eager,
    SmallerWeights,
    ReleaseBeforeWaking,
    /// On the CPU, the cache's size is a setting of its own.
    RaiseHostCache,
}

pub fn find(message: &Message, stage: Option<ServingStage>, card: Option<&CardPicture>) -> EngineFindings {
    let logged = &message.start_up;
    let budget = Some((DiagnosisKind::Budget, Certainty::Certain));
    let all = |changes: Vec<VllmChange>| changes.into_iter().map(ServingChange::Vllm).collect();
    match message.reason {
        _ if message.memory == MemoryKind::Host => {
            let shorter =
                logged.amount(TokensThatFit).map(|tokens| VllmChange::MaxModelLen { tokens, is_stated: true });
            let changes = shorter.into_iter().chain([VllmChange::RaiseHostCache]).collect();
            EngineFindings { diagnosis: None, card: None, changes: all(changes) }
        }
        Some(StatedReason::CacheTooSmall) => {
            EngineFindings { diagnosis: budget, card: budget_picture(logged), changes: all(cache_too_small(logged)) }
        }
        Some(StatedReason::NoRoomForCache) => {
            EngineFindings { diagnosis: budget, card: budget_picture(logged), changes: all(no_room_for_cache(logged)) }
        }
        Some(StatedReason::ShareNotFree) => share_not_free(logged),
        _ => {
            let kv_cache = match stage {
                Some(ServingStage::Profiling) => Some(0),
                // Newer releases capture graphs and warm up once before they have a cache.
                Some(ServingStage::Graphs | ServingStage::WarmUp | ServingStage::Serving) => logged.amount(KvCache),
                _ => None,
            };
            let card = with_live_divided(card, logged.amount(Weights), kv_cache);
            EngineFindings { diagnosis: None, card, changes: all(refused(message, stage)) }
        }
    }
}

/// How far the weights and the working memory overran the share.
fn shortfall(logged: &StartUp) -> Option<u64> {
    logged.number(KvCache).filter(|&bytes| bytes <= 0.0).map(|bytes| -bytes as u64)
}

/// Older releases count the cache only in tokens.
fn needed_cache(logged: &StartUp) -> Option<u64> {
    let in_proportion = || {
        let share = logged.amount(ContextLength)? as f64 / logged.amount(TokensThatFit)? as f64;
        Some((logged.amount(KvCache)? as f64 * share).min(1e15) as u64)
    };
    logged.amount(KvCacheNeeded).or_else(in_proportion)
}

fn budget_picture(logged: &StartUp) -> Option<CardPicture> {
    let weights = logged.amount(Weights)?;
    let kv_cache = logged.amount(KvCache).unwrap_or(0);
    let wanted = needed_cache(logged).map(Wanted::KvCache).or(shortfall(logged).map(Wanted::Shortfall));
    let by_share = || {
        let share = logged.amount(Total)? as f64 * logged.share()?;
        Some((share - logged.number(KvCache)? - weights as f64).max(0.0) as u64)
    };
    let measured = logged.amount(Working).map(|working| working + logged.amount(OutsideTorch).unwrap_or(0));
    let working = measured.or_else(by_share);
    let mut parts =
        vec![(CardPart::Weights, weights), (CardPart::Working, working.unwrap_or(0)), (CardPart::KvCache, kv_cache)];
    let Some((total, working)) = logged.amount(Total).zip(working) else {
        return CardPicture::new(CardWhole::Logged, parts, wanted);
    };
    parts.push((CardPart::Unshared, total.saturating_sub(weights + working + kv_cache)));
    CardPicture::new(CardWhole::Card(total), parts, wanted)
}

/// `None` if the log shows that the card has not that much to spare.
fn raise_share(logged: &StartUp, by: Option<u64>) -> Option<VllmChange> {
    let share = logged.share();

    let to = share
        .zip(logged.amount(Total))
        .zip(by)
        .map(|((share, total), by)| hundredths(share + (by + 2 * ROUNDING) as f64 / total as f64, f64::ceil));
    let on_largest_card = share.map(|share| share + by.unwrap_or(GIB) as f64 / MAX_CARD as f64);
    let has_room = to.or(on_largest_card).is_none_or(|to| to <= HIGHEST_SHARE);
    has_room.then_some(VllmChange::RaiseShare { to, by })
}

fn cache_too_small(logged: &StartUp) -> Vec<VllmChange> {
    let (length, needed, available) = (logged.amount(ContextLength), needed_cache(logged), logged.amount(KvCache));
    let in_proportion = || {
        let share = available?.checked_sub(ROUNDING)? as f64 / (needed? + ROUNDING) as f64;
        Some((length? as f64 * share.min(1.0)) as u64 / BLOCK * BLOCK).filter(|&tokens| tokens > 0)
    };
    let stated = logged.amount(TokensThatFit);
    let tokens = stated.or_else(in_proportion);
    let mut changes =
        Vec::from_iter(tokens.map(|tokens| VllmChange::MaxModelLen { tokens, is_stated: stated.is_some() }));
    changes
        .extend(raise_share(logged, needed.zip(available).map(|(needed, available)| needed.saturating_sub(available))));
    if tokens.zip(length).is_some_and(|(tokens, length)| 2 * tokens >= length) && !logged.has(HasQuantisedCache) {
        changes.push(VllmChange::QuantiseCache);
    }
    changes.push(VllmChange::SmallerWeights);
    changes
}

fn no_room_for_cache(logged: &StartUp) -> Vec<VllmChange> {
    let shortfall = shortfall(logged);
    let mut changes = Vec::from_iter(raise_share(logged, shortfall.map(|bytes| bytes + USEFUL_CACHE)));
    let working = budget_picture(logged).and_then(|card| card.part(CardPart::Working));
    if working.zip(shortfall).is_none_or(|(working, shortfall)| working > shortfall + USEFUL_CACHE / 2) {
        changes.push(VllmChange::SmallerPass);
    }
    changes.push(VllmChange::SmallerWeights);
    changes
}

fn share_not_free(logged: &StartUp) -> EngineFindings {
    let Some((free, total)) = logged.number(FreeAtStart).map(|free| free as u64).zip(logged.amount(Total)) else {
        let changes = vec![ServingChange::FreeTheCard, ServingChange::Vllm(VllmChange::ShareThatIsFree { to: None })];
        return EngineFindings {
            diagnosis: Some((DiagnosisKind::HeldElsewhere, Certainty::Likely)),
            card: None,
            changes,
        };
    };
    let taken = total.saturating_sub(free);
    let to = hundredths(free.saturating_sub(ROUNDING) as f64 / total as f64, f64::floor);
    let lower = ServingChange::Vllm(VllmChange::ShareThatIsFree { to: Some(to) });
    // Its own CUDA context is made before it looks, and NCCL's buffers too.
    let (diagnosis, changes) = match taken {
        _ if to < 0.1 => ((DiagnosisKind::HeldElsewhere, Certainty::Certain), vec![ServingChange::FreeTheCard]),
        _ if to < 0.7 => ((DiagnosisKind::HeldElsewhere, Certainty::Likely), vec![ServingChange::FreeTheCard, lower]),
        ..GIB => ((DiagnosisKind::Budget, Certainty::Certain), vec![lower]),
        _ => ((DiagnosisKind::HeldElsewhere, Certainty::Likely), vec![lower, ServingChange::FreeTheCard]),
    };
    let wanted = logged.share().map(|share| Wanted::Share((total as f64 * share) as u64));
    let card =
        CardPicture::new(CardWhole::Card(total), vec![(CardPart::Outside, taken), (CardPart::Free, free)], wanted);
    EngineFindings { diagnosis: Some(diagnosis), card, changes }
}

/// All that a lower share gives up comes out of the cache, which must still hold one request.
fn lower(message: &Message) -> VllmChange {
    let logged = &message.start_up;
    let to = lower_share(logged.share(), message);
    let tokens_left = || {
        let given_up = (logged.share()? - to?) * message.figures.total.or(logged.amount(Total))? as f64;
        let kept = 1.0 - (given_up + ROUNDING as f64) / logged.amount(KvCache)? as f64;
        Some((logged.amount(CacheTokens)? as f64 * kept) as u64 / BLOCK * BLOCK)
    };
    match tokens_left() {
        Some(0) => VllmChange::SmallerWeights,
        tokens => VllmChange::LowerShare {
            to,
            max_model_len: tokens.filter(|&tokens| Some(tokens) < logged.amount(ContextLength)),
        },
    }
}

/// PyTorch or the driver refused a request.
fn refused(message: &Message, stage: Option<ServingStage>) -> Vec<VllmChange> {
    let logged = &message.start_up;
    let lower = lower(message);
    let fewer = VllmChange::MaxNumSeqs { to: logged.amount(Sequences).map(|now| now / 4).filter(|&to| to > 0) };
    match stage {
        Some(ServingStage::Weights) => vec![VllmChange::SmallerWeights],
        Some(ServingStage::Profiling) => vec![VllmChange::SmallerPass, VllmChange::SmallerWeights],
        Some(ServingStage::WarmUp) => vec![fewer, lower],
        Some(ServingStage::Graphs) if !logged.has(IsEager) => vec![lower, fewer, VllmChange::Eager],
        Some(ServingStage::Waking) => vec![VllmChange::ReleaseBeforeWaking, lower],
        Some(ServingStage::KvCache) => vec![lower],
        Some(_) => vec![lower, VllmChange::SmallerPass],
        None if logged.has(KvCache) => vec![lower, VllmChange::SmallerPass],
        None if logged.has(Weights) => vec![VllmChange::SmallerPass, lower],
        None => vec![lower, VllmChange::SmallerPass, VllmChange::SmallerWeights],
    }
}
