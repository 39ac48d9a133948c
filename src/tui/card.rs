//! The real card's own thread. It follows the furthest step reached, and the screen never waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;

use tokio::sync::mpsc::UnboundedSender;

use super::app::{App, Update};
use crate::device::{Budget, Cuda};
use crate::engine::{DeviceChoice, Measured, Mirror, Run, Setup, Subject};
use crate::report::Tone;
use crate::workload::Workload;

#[derive(Default)]
pub struct Card {
    /// Its name and its real free memory, while it follows the run.
    pub status: Option<(String, u64)>,
    /// By position, for each lane.
    measured: BTreeMap<usize, Vec<Measured>>,
    link: Option<Link>,
    /// Counts forks, so that news of a run that is gone can be told apart.
    epoch: u64,
}

struct Link {
    workload: Arc<Workload>,
    subjects: Vec<Subject>,
    budget: Budget,
    reached: usize,
    orders: Sender<Order>,
    thread: JoinHandle<()>,
}

enum Order {
    Reach(usize),
    Fork { workload: Arc<Workload>, kept: usize, epoch: u64 },
}

struct Worker {
    setup: Setup,
    epoch: u64,
    orders: Receiver<Order>,
    updates: UnboundedSender<Update>,
}

impl Card {
    pub fn measured(&self, position: usize, lane: usize) -> Option<&Measured> {
        self.measured.get(&position)?.get(lane)
    }

    /// Tells the thread where the run is now.
    pub fn follow(&mut self, run: Option<&Run>, choice: DeviceChoice, updates: &UnboundedSender<Update>) {
        let run = run.filter(|run| choice != DeviceChoice::Sim && !run.setup.workload.evidence.is_recorded());
        if self.link.as_ref().is_some_and(|link| {
            run.is_none_or(|run| link.subjects != run.setup.subjects.clone() || link.budget != run.setup.budget)
        }) {
            self.release();
        }
        let Some(run) = run else { return };
        let link = self.link.get_or_insert_with(|| {
            let (sender, orders) = channel();
            let (workload, subjects, budget) =
                (run.setup.workload.clone(), run.setup.subjects.clone(), run.setup.budget);
            let worker = Worker { setup: run.setup.clone(), epoch: self.epoch, orders, updates: updates.clone() };
            Link {
                workload,
                subjects,
                budget,
                reached: 0,
                orders: sender,
                thread: std::thread::spawn(move || worker.serve(choice)),
            }
        });
        if !Arc::ptr_eq(&link.workload, &run.setup.workload) {
            let kept =
                link.workload.steps.iter().zip(&run.setup.workload.steps).take_while(|(old, new)| old == new).count();
            self.epoch += u64::from(kept < link.reached);
            self.measured.split_off(&(kept + 1));
            (link.workload, link.reached) = (run.setup.workload.clone(), link.reached.min(kept));
            _ = link.orders.send(Order::Fork { workload: run.setup.workload.clone(), kept, epoch: self.epoch });
        }
        if run.position() > link.reached {
            link.reached = run.position();
            _ = link.orders.send(Order::Reach(link.reached));
        }
    }

    /// Waits until the card has its memory back.
    pub fn release(&mut self) {
        if let Some(Link { orders, thread, .. }) = self.link.take() {
            drop(orders);
            _ = thread.join();
        }
        *self = Self { epoch: self.epoch + 1, ..Self::default() };
    }
}

impl Worker {
    fn tell(&self, update: impl FnOnce(&mut App) + Send + 'static) {
        let epoch = self.epoch;
        _ = self.updates.send(Box::new(move |app| {
            if app.card.epoch == epoch {
                update(app);
            }
        }));
    }

    fn serve(mut self, choice: DeviceChoice) {
        let news =
            match choice.open(&self.setup) {
                Ok(mut cuda) => self.follow(&mut cuda).err().map(|error| {
                    format!("The GPU failed: {error}. The run goes on in the simulator, and can be saved.")
                }),
                Err(why) => (why.is_worth_telling() || choice == DeviceChoice::Cuda)
                    .then(|| format!("Using the simulator: {why}.")),
            };
        self.tell(|app| {
            (app.card.status, app.message) = (None, news.map(|text| Tone::Warning.says(text)).or(app.message.take()))
        });
    }

    fn follow(&mut self, cuda: &mut Cuda) -> Result<(), Box<dyn std::error::Error>> {
        let mut mirror = Mirror::new(cuda, &self.setup)?;
        let mut target = 0;
        loop {
            let order = if mirror.position() < target {
                self.orders.try_recv()
            } else {
                mirror.catch_up()?;
                let status = (mirror.cuda().card().name.clone(), mirror.cuda().free_memory()?);
                self.tell(|app| app.card.status = Some(status));
                self.orders.recv().map_err(TryRecvError::from)
            };
            match order {
                Ok(Order::Reach(position)) => target = position,
                Ok(Order::Fork { workload, kept, epoch }) => {
                    (self.epoch, target) = (epoch, target.min(kept));
                    mirror.fork(&Setup { workload, ..self.setup.clone() }, kept)?;
                }
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {
                    let (measured, position) = (mirror.step()?, mirror.position());
                    if measured.iter().any(|lane| lane.values.is_some() || !lane.milliseconds.is_empty()) {
                        self.tell(move |app| _ = app.card.measured.insert(position, measured));
                    }
                }
            }
        }
    }
}
