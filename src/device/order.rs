//! Which work on one stream is before which on another, as vector clocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::FastMap;
use crate::workload::Stream;

/// Something that was queued on a stream, such as a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamWork {
    pub stream: Stream,
    time: WorkTime,
}

/// One step can queue work both before and after it waits for a stream, so the step alone would not tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct WorkTime {
    step: u32,
    serial: u32,
}

/// For each stream, the latest of its work that is known to come first.
type VectorClock = BTreeMap<Stream, WorkTime>;

/// All that is before a point of a stream.
#[derive(Clone, Default)]
struct StreamPoint {
    own: Option<StreamWork>,
    /// Only a wait changes it, so a stream and its events mostly share one.
    awaited: Arc<VectorClock>,
}

#[derive(Clone, Default)]
pub struct StreamOrder {
    streams: BTreeMap<Stream, StreamPoint>,
    events: FastMap<Arc<str>, StreamPoint>,
    finished: VectorClock,
}

impl StreamWork {
    /// The first that a step queued.
    pub fn of_step(step: usize, stream: Stream) -> Self {
        Self { stream, time: WorkTime { step: step as u32, serial: 0 } }
    }

    pub fn step(self) -> usize {
        self.time.step as usize
    }

    fn is_within(self, clock: &VectorClock) -> bool {
        clock.get(&self.stream).is_some_and(|&time| self.time <= time)
    }
}

impl StreamPoint {
    fn add_to(&self, clock: &mut VectorClock) {
        let awaited = self.awaited.iter().map(|(&stream, &time)| StreamWork { stream, time });
        for StreamWork { stream, time } in awaited.chain(self.own) {
            let known = clock.entry(stream).or_insert(time);
            *known = time.max(*known);
        }
    }
}

impl StreamOrder {
    pub(super) fn queue(&mut self, stream: Stream, step: usize) -> StreamWork {
        let point = self.streams.entry(stream).or_default();
        let mut work = StreamWork::of_step(step, stream);
        if let Some(last) = point.own.filter(|last| last.step() == step) {
            work.time.serial = last.time.serial + 1;
        }
        point.own = Some(work);
        work
    }

    pub(super) fn record(&mut self, event: &Arc<str>, stream: Stream) {
        self.events.insert(event.clone(), self.streams.get(&stream).cloned().unwrap_or_default());
    }

    /// Returns whether the event has been recorded.
    pub(super) fn wait(&mut self, event: &str, stream: Stream) -> bool {
        let Some(recorded) = self.events.get(event) else { return false };
        recorded.add_to(Arc::make_mut(&mut self.streams.entry(stream).or_default().awaited));
        true
    }

    pub(super) fn finish(&mut self, stream: Stream) {
        if let Some(point) = self.streams.get(&stream) {
            point.add_to(&mut self.finished);
        }
    }

    /// Those whose last work is not finished.
    pub(super) fn busy_streams(&self) -> Vec<Stream> {
        let last = self.streams.values().filter_map(|point| point.own);
        last.filter(|&work| !self.is_finished(work)).map(|work| work.stream).collect()
    }

    pub fn is_finished(&self, work: StreamWork) -> bool {
        work.is_within(&self.finished)
    }

    /// Whether it is before all that this stream is given from now on.
    pub fn is_before(&self, work: StreamWork, stream: Stream) -> bool {
        work.stream == stream
            || self.is_finished(work)
            || self.streams.get(&stream).is_some_and(|point| work.is_within(&point.awaited))
    }

    pub fn footprint(&self) -> usize {
        let points = self.streams.values().chain(self.events.values());
        points.map(|point| 64 + 16 * point.awaited.len() / Arc::strong_count(&point.awaited)).sum()
    }
}
