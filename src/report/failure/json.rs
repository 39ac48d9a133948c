//! The JSON of `explain`.

use serde::Serialize;

use super::advice;
use super::message::json::MessagesJson;
use crate::alloc::ModelCheck;
use crate::analysis::{
    ArithmeticCause, Basis, Blame, DiagnosisKind, Explanation, Holdings, MatchingBlock, MemoryBreakdown, Remedy,
    RequestOrigin, ReservedBreakdown, StreamOrPoolBytes, Verdict,
};
use crate::engine::Shortage;
use crate::heap::Span;
use crate::job::{ByRole, EstimateBasis, Phase, PhaseKind, RoleBreakdown};
use crate::report::causes::json::{CausesJson, causes};
use crate::report::holders::cache;
use crate::report::{Commands, blame_name, forecast, headline};
use crate::workload::{AppliedEdit, LineId, Pool, ProcessInfo, Stream, Totals, Workload};

#[derive(Serialize)]
pub struct Devices<'a> {
    pub devices: Vec<AnyDevice<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum AnyDevice<'a> {
    WithHeap(Box<DeviceJson<'a>>),
    WithMessages(MessagesJson<'a>),
}

#[derive(Serialize)]
pub struct DeviceJson<'a> {
    device: u32,
    owner: String,
    host_memory: bool,
    allocator: String,
    events: usize,
    partial: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    live_file: Option<LiveFileJson>,
    #[serde(rename = "final")]
    at_end: Totals,
    iterations: Option<usize>,
    peak: DevicePeakJson,
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<AtJson>,
    pinned_by: Vec<NonReleasableJson>,
    ooms: Vec<OomJson>,
    growth: Vec<GrowthJson>,
    flushes: Vec<FlushJson>,
    reserved_growth: Vec<CacheGrowthJson>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    edits: &'a [AppliedEdit],
    model: Option<ModelCheck>,
    repairs: u64,
    warnings: &'a [String],
    job: Option<&'a ProcessInfo>,
}

#[derive(Serialize)]
struct LiveFileJson {
    last_seen: f64,
    ended: bool,
    gaps: usize,
    thinned_events: usize,
    #[serde(rename = "forewarnings")]
    forecasts: Vec<String>,
}

#[derive(Serialize)]
struct DevicePeakJson {
    reserved: u64,
    requested: u64,
    event: Option<usize>,
    #[serde(flatten)]
    causes: CausesJson,
    #[serde(flatten)]
    moment: MomentJson,
}

#[derive(Serialize)]
struct AtJson {
    position: usize,
    reserved: u64,
    requested: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocks: Option<Vec<MatchJson>>,
    #[serde(flatten)]
    moment: MomentJson,
}

#[derive(Serialize)]
struct MomentJson {
    #[serde(flatten)]
    phase: PhaseJson,
    reserved_by_state: ReservedBreakdown,
    #[serde(flatten)]
    live: LiveJson,
}

#[derive(Serialize)]
struct PhaseJson {
    iteration: Option<usize>,
    phase: Option<PhaseKind>,
}

impl From<Option<Phase>> for PhaseJson {
    fn from(phase: Option<Phase>) -> Self {
        Self { iteration: phase.and_then(|phase| phase.iteration), phase: phase.map(|phase| phase.kind) }
    }
}

#[derive(Serialize)]
struct ToComeJson {
    gradients: u64,
    optimizer: Option<u64>,
    assumed: bool,
}

#[derive(Serialize)]
struct LiveSiteJson {
    frame: Option<String>,
    bytes: u64,
}

#[derive(Serialize)]
struct TensorJson {
    name: String,
    bytes: u64,
    shape: Option<Vec<u64>>,
    dtype: Option<String>,
}

#[derive(Serialize)]
struct OomJson {
    event: usize,
    request: u64,
    device_free: u64,
    reserved: u64,
    allocated: u64,
    pending: u64,
    total: Option<u64>,
    limit: Option<u64>,
    limit_bounds: Option<[u64; 2]>,
    cached_free: u64,
    largest_free_block: u64,
    cause: ArithmeticCause,
    diagnosis: DiagnosisKind,
    verdict: String,
    #[serde(flatten)]
    causes: CausesJson,
    advice: Vec<AdviceJson>,
    frame: Option<String>,
    op: Option<String>,
    shortfall: u64,
    survived: bool,
    #[serde(flatten)]
    phase: PhaseJson,
    to_come: Option<ToComeJson>,
    #[serde(flatten)]
    live: LiveJson,
    pinned_by: Option<Vec<NonReleasableJson>>,
    idle_blocks: Vec<IdleJson>,
}

#[derive(Serialize)]
pub(super) struct AdviceJson {
    pub basis: Basis,
    pub text: String,
}

/// The lists are `null` for an OOM whose heap was not walked.
#[derive(Default, Serialize)]
struct LiveJson {
    live_by: Option<Vec<HolderJson>>,
    live_by_role: Option<ByRole>,
    live_by_site: Option<Vec<LiveSiteJson>>,
    named_tensors: Option<Vec<TensorJson>>,
    live_by_stream: Option<Vec<StreamJson>>,
    live_by_pool: Option<Vec<PoolJson>>,
    reserved_by_stream: Option<Vec<StreamJson>>,
    reserved_by_pool: Option<Vec<PoolJson>>,
    pending_by: Option<Vec<PendingJson>>,
}

#[derive(Serialize)]
struct HolderJson {
    frame: Option<String>,
    label: String,
    bytes: u64,
    blocks: usize,
}

#[derive(Serialize)]
struct PendingJson {
    frame: Option<String>,
    label: String,
    bytes: u64,
}

#[derive(Serialize)]
struct StreamJson {
    stream: Stream,
    bytes: u64,
}

#[derive(Serialize)]
struct PoolJson {
    pool: Pool,
    bytes: u64,
}

#[derive(Serialize)]
struct NonReleasableJson {
    frame: Option<String>,
    label: String,
    live: u64,
    #[serde(rename = "pinned")]
    non_releasable: u64,
}

#[derive(Serialize)]
struct IdleJson {
    #[serde(flatten)]
    span: Span,
    obstacle: &'static str,
}

#[derive(Serialize)]
struct GrowthJson {
    frame: String,
    bytes: u64,
    events: usize,
    iterations: Option<usize>,
}

#[derive(Serialize)]
struct FlushJson {
    event: usize,
    released: u64,
    frame: Option<String>,
}

#[derive(Serialize)]
struct CacheGrowthJson {
    frame: Option<String>,
    segments: usize,
    bytes: u64,
    reason: String,
    obstacle: &'static str,
    event: usize,
}

#[derive(Serialize)]
struct MatchJson {
    address: u64,
    size: u64,
    frame: Option<String>,
    role: &'static str,
    stream: Stream,
    event: Option<usize>,
}

/// One entry of `devices`.
pub fn explanation<'a>(
    found: &Explanation,
    at: Option<&MemoryBreakdown>,
    workload: &'a Workload,
    commands: &Commands,
) -> DeviceJson<'a> {
    let peak = &found.peak;
    let growth = found.growth.iter().map(|growth| GrowthJson {
        frame: frame(workload, growth.line),
        bytes: growth.bytes,
        events: growth.steps,
        iterations: growth.iterations,
    });
    let flushes = found.cache.flushes.iter().map(|flush| FlushJson {
        event: flush.step,
        released: flush.released,
        frame: workload.stacks.blame(flush.stack).map(|line| frame(workload, line)),
    });
    let reserved_growth = found.cache.growth.iter().map(|line| CacheGrowthJson {
        frame: blamed_frame(workload, line.blame),
        segments: line.segments,
        bytes: line.bytes,
        reason: cache::reason(&line.example),
        obstacle: line.example.obstacle.name(),
        event: line.example.step,
    });
    DeviceJson {
        device: workload.evidence.gpu(),
        owner: workload.evidence.owner(),
        host_memory: workload.evidence.is_host_memory(),
        allocator: found.placer.to_string(),
        events: workload.steps.len(),
        partial: workload.evidence.starts_in_mid_run(),
        live_file: workload.evidence.live().map(|live| LiveFileJson {
            last_seen: live.last_seen,
            ended: live.has_ended,
            gaps: live.losses(),
            thinned_events: live.thinned_until,
            forecasts: found.forecasts.iter().map(|warning| forecast(warning, workload).text).collect(),
        }),
        at_end: found.at_end,
        peak: DevicePeakJson {
            reserved: peak.reserved,
            requested: peak.requested,
            event: peak.moment.position.checked_sub(1),
            causes: causes(&found.peak_causes, workload),
            moment: moment(&peak.moment, workload),
        },
        iterations: found.job.iterations(),
        at: at.map(|at| AtJson {
            position: at.position,
            reserved: at.reserved.total,
            requested: at.reserved.live,
            blocks: at
                .matches
                .as_ref()
                .map(|matches| matches.blocks.iter().map(|each| block(each, workload)).collect()),
            moment: moment(at, workload),
        }),
        pinned_by: kept(&found.held_at_end, workload),
        ooms: found.verdicts.iter().map(|verdict| oom(verdict, workload, commands)).collect(),
        growth: growth.collect(),
        flushes: flushes.collect(),
        reserved_growth: reserved_growth.collect(),
        edits: workload.edits(),
        model: found.model,
        repairs: found.model.map_or(0, |model| model.repairs),
        warnings: &workload.warnings,
        job: workload.evidence.process(),
    }
}

fn block(block: &MatchingBlock, workload: &Workload) -> MatchJson {
    MatchJson {
        address: block.address,
        size: block.size,
        frame: blamed_frame(workload, block.blame),
        role: block.role.name(),
        stream: block.stream,
        event: block.allocation.and_then(|allocation| allocation.born.step()),
    }
}

fn moment(moment: &MemoryBreakdown, workload: &Workload) -> MomentJson {
    let live = live(&moment.held, &moment.breakdown, workload);
    MomentJson { phase: moment.phase.into(), reserved_by_state: moment.reserved, live }
}

fn oom(verdict: &Verdict, workload: &Workload, commands: &Commands) -> OomJson {
    let oom = &verdict.oom;
    let holdings = oom.detail.as_ref().map(|detail| &detail.holdings);
    let idle = oom.detail.iter().flat_map(|detail| &detail.largest);
    // A script knows which file it asked about.
    let unnamed = commands.without_file();
    let advice = verdict.advice.iter().map(|each| {
        let commands = if matches!(each.remedy, Remedy::Fit { .. }) { &unnamed } else { commands };
        AdviceJson { basis: each.basis, text: advice::sentence(each, verdict, workload, commands) }
    });
    OomJson {
        event: oom.event,
        request: oom.request,
        device_free: oom.device_free,
        reserved: oom.reserved,
        allocated: oom.live,
        pending: oom.pending,
        total: oom.card_total,
        limit: oom.limit,
        limit_bounds: if let Shortage::Limit(limit) = oom.shortage { Some([limit.least, limit.most]) } else { None },
        cached_free: oom.cached_free,
        largest_free_block: oom.largest_free_block,
        cause: oom.cause,
        diagnosis: verdict.diagnosis.kind(),
        verdict: headline(verdict, workload).text,
        causes: verdict.causes.as_ref().map(|found| causes(found, workload)).unwrap_or_default(),
        advice: advice.collect(),
        frame: verdict.source.and_then(RequestOrigin::line).map(|line| frame(workload, line)),
        op: workload.evidence.failed_op().filter(|_| oom.is_recorded).map(String::from),
        shortfall: oom.floor(),
        survived: oom.survived,
        phase: oom.phase.into(),
        to_come: oom.to_come().map(|to_come| ToComeJson {
            gradients: to_come.gradients,
            optimizer: to_come.state,
            assumed: matches!(to_come.basis, EstimateBasis::Assumed { .. }),
        }),
        live: oom.detail.as_ref().map(|detail| live(&detail.holdings, &detail.breakdown, workload)).unwrap_or_default(),
        pinned_by: holdings.map(|holdings| kept(holdings, workload)),
        idle_blocks: idle.map(|block| IdleJson { span: block.span, obstacle: block.obstacle.name() }).collect(),
    }
}

fn frame(workload: &Workload, line: LineId) -> String {
    workload.stacks.line(line).to_string()
}

fn blamed_frame(workload: &Workload, blame: Blame) -> Option<String> {
    blame.line().map(|line| frame(workload, line))
}

fn live(holdings: &Holdings, breakdown: &RoleBreakdown, workload: &Workload) -> LiveJson {
    let sites = breakdown.sites(None, &workload.stacks).into_iter();
    let sites =
        sites.map(|site| LiveSiteJson { frame: site.line.map(|line| frame(workload, line)), bytes: site.bytes });
    let named = breakdown.named.iter().map(|tensor| TensorJson {
        name: tensor.name.clone(),
        bytes: tensor.bytes,
        shape: tensor.shape.as_ref().map(|shape| shape.lengths.clone()),
        dtype: tensor.shape.as_ref().map(|shape| shape.dtype.clone()),
    });
    let holders = holdings.living().iter().map(|holder| HolderJson {
        frame: blamed_frame(workload, holder.blame),
        label: blame_name(workload, holder.blame),
        bytes: holder.live,
        blocks: holder.blocks,
    });
    let pending = holdings.waiting().into_iter().map(|holder| PendingJson {
        frame: blamed_frame(workload, holder.blame),
        label: blame_name(workload, holder.blame),
        bytes: holder.pending,
    });
    let by_stream = |part: fn(&StreamOrPoolBytes) -> u64| {
        let shares = holdings.by_stream.iter().map(|(&stream, share)| StreamJson { stream, bytes: part(share) });
        Some(shares.filter(|share| share.bytes > 0).collect())
    };
    let by_pool = |part: fn(&StreamOrPoolBytes) -> u64| {
        let shares = holdings.by_pool.iter().map(|(&pool, share)| PoolJson { pool, bytes: part(share) });
        Some(shares.filter(|share| share.bytes > 0).collect())
    };
    LiveJson {
        live_by: Some(holders.collect()),
        live_by_role: Some(breakdown.by_role),
        live_by_site: Some(sites.collect()),
        named_tensors: Some(named.collect()),
        live_by_stream: by_stream(|share| share.live),
        live_by_pool: by_pool(|share| share.live),
        reserved_by_stream: by_stream(|share| share.reserved),
        reserved_by_pool: by_pool(|share| share.reserved),
        pending_by: Some(pending.collect()),
    }
}

fn kept(holdings: &Holdings, workload: &Workload) -> Vec<NonReleasableJson> {
    let kept = holdings.by_non_releasable().into_iter().map(|holder| NonReleasableJson {
        frame: blamed_frame(workload, holder.blame),
        label: blame_name(workload, holder.blame),
        live: holder.live + holder.pending,
        non_releasable: holder.non_releasable,
    });
    kept.collect()
}
