//! The real card's own thread. It follows the furthest step reached, and the screen never waits for it.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;

use super::WorkError;
use crate::device::Cuda;
use crate::engine::{DeviceChoice, GpuMirror, Run, Setup};
use crate::tui::state::{CardNews, CardStatus};

/// The screen's end of the thread.
pub struct CardLink {
    choice: DeviceChoice,
    send: Arc<dyn Fn(CardMessage) + Send + Sync>,
    thread: Option<Thread>,
    /// Counts forks and releases, so that news of a run that is gone can be told apart.
    epoch: u64,
}

pub struct CardMessage {
    epoch: u64,
    news: CardNews,
}

struct Thread {
    setup: Setup,
    reached: usize,
    instructions: Sender<Instruction>,
    handle: JoinHandle<()>,
}

enum Instruction {
    Reach(usize),
    Fork { setup: Box<Setup>, kept: usize, epoch: u64 },
}

struct Worker {
    epoch: u64,
    instructions: Receiver<Instruction>,
    send: Arc<dyn Fn(CardMessage) + Send + Sync>,
}

impl CardLink {
    pub fn new(choice: DeviceChoice, send: impl Fn(CardMessage) + Send + Sync + 'static) -> Self {
        Self { choice, send: Arc::new(send), thread: None, epoch: 0 }
    }

    /// The news in a message, unless it is of a run that is gone.
    pub fn open(&self, message: CardMessage) -> Option<CardNews> {
        (message.epoch == self.epoch).then_some(message.news)
    }

    /// Tells the thread where the run is now. Returns which of the card's earlier readings no longer hold, if any.
    pub fn follow(&mut self, run: Option<&Run>) -> Option<CardNews> {
        // The card repeats one program for all its lanes.
        let is_mirrored = |run: &&Run| !run.workload().evidence.is_recorded() && !run.setup.has_original_lane;
        let run = run.filter(|run| self.choice != DeviceChoice::Sim && is_mirrored(run));
        let mut news = None;
        if let Some(thread) = &self.thread
            && run
                .is_none_or(|run| thread.setup.placers != run.setup.placers || thread.setup.budget != run.setup.budget)
        {
            self.release();
            news = Some(CardNews::Released);
        }
        let Some(run) = run else { return news };

        let mut thread = self.thread.take().unwrap_or_else(|| self.spawn(&run.setup));
        if !Arc::ptr_eq(&thread.setup.workload, &run.setup.workload) {
            let pairs = thread.setup.workload.steps.iter().zip(&run.workload().steps);
            let kept = pairs.take_while(|(old, new)| old == new).count();
            if kept < thread.reached {
                self.epoch += 1;
                thread.reached = kept;
            }
            thread.setup = run.setup.clone();
            _ = thread.instructions.send(Instruction::Fork {
                setup: Box::new(run.setup.clone()),
                kept,
                epoch: self.epoch,
            });
            news = Some(CardNews::Forked { kept });
        }
        if run.position() > thread.reached {
            thread.reached = run.position();
            _ = thread.instructions.send(Instruction::Reach(thread.reached));
        }
        self.thread = Some(thread);
        news
    }

    /// Waits until the card has its memory back.
    pub fn release(&mut self) {
        if let Some(thread) = self.thread.take() {
            drop(thread.instructions);
            _ = thread.handle.join();
        }
        self.epoch += 1;
    }

    fn spawn(&self, setup: &Setup) -> Thread {
        let (instructions, received) = channel();
        let worker = Worker { epoch: self.epoch, instructions: received, send: self.send.clone() };
        let choice = self.choice;
        let own_setup = setup.clone();
        let handle = std::thread::spawn(move || worker.serve(choice, &own_setup));
        Thread { setup: setup.clone(), reached: 0, instructions, handle }
    }
}

impl Worker {
    fn tell(&self, news: CardNews) {
        (self.send)(CardMessage { epoch: self.epoch, news });
    }

    fn serve(mut self, choice: DeviceChoice, setup: &Setup) {
        let warning = match choice.open(setup) {
            Ok(mut cuda) => match self.follow(&mut cuda, setup) {
                Ok(()) => None,
                Err(error) => {
                    Some(format!("The GPU failed: {error}. The run goes on in the simulator, and can be saved."))
                }
            },
            Err(why) if why.is_worth_telling() || choice == DeviceChoice::Cuda => {
                Some(format!("Using the simulator: {why}."))
            }
            Err(_) => None,
        };
        self.tell(CardNews::Stopped(warning));
    }

    /// Returns once the screen has let go.
    fn follow(&mut self, cuda: &mut Cuda, setup: &Setup) -> Result<(), WorkError> {
        let mut mirror = GpuMirror::new(cuda, setup)?;
        let mut target = 0;
        loop {
            let instruction = if mirror.position() < target {
                self.instructions.try_recv()
            } else {
                mirror.catch_up()?;
                let cuda = mirror.cuda();
                self.tell(CardNews::Status(CardStatus { name: cuda.card().name.clone(), free: cuda.free_memory()? }));
                self.instructions.recv().map_err(TryRecvError::from)
            };
            match instruction {
                Ok(Instruction::Reach(position)) => target = position,
                Ok(Instruction::Fork { setup, kept, epoch }) => {
                    self.epoch = epoch;
                    target = target.min(kept);
                    mirror.fork(&setup, kept)?;
                }
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {
                    let lanes = mirror.step()?;
                    if lanes.iter().any(|lane| lane.values.is_some() || lane.milliseconds.iter().any(Option::is_some)) {
                        self.tell(CardNews::Measured { position: mirror.position(), lanes });
                    }
                }
            }
        }
    }
}
