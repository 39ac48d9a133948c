//! From keys and clicks to commands.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::app::{App, Exit};
use super::command::{Command, Way};
use super::keys::{self, When};
use super::line;
use super::view::Panel;
use crate::workload::Question;

impl App {
    /// The parts of the key table that apply now.
    pub(super) fn contexts(&self) -> &'static [When] {
        match self.session.as_ref().map(|session| session.question().map(|(question, _)| question)) {
            _ if self.confirming.is_some() => &[When::Confirming],
            _ if self.pager.is_some() => &[When::Reading],
            None => &[When::Home, When::Always],
            Some(Some(Question::Fits)) => &[When::AskedFits, When::Inspecting, When::Always],
            Some(Some(Question::Where)) => &[When::AskedWhere, When::Inspecting, When::Always],
            Some(None) => &[When::Inspecting, When::Always],
        }
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Key(key) if key.kind == KeyEventKind::Release => {}
            Event::Key(key) if keys::name(key) == "ctrl-z" => self.apply(Command::Suspend),
            Event::Key(key) if keys::name(key) == "ctrl-c" => self.interrupt(),
            // A `q` behind other waiting keys may be a letter of a name.
            Event::Key(key) if self.job.is_some() => match keys::command_for(&keys::name(key), &[When::Always]) {
                Some(command @ (Command::Escape | Command::Quit))
                    if self.typed_ahead.is_empty() && self.is_job_visible() =>
                {
                    self.apply(Command::Escape);
                    if command == Command::Quit {
                        self.apply(command);
                    }
                }
                _ => self.typed_ahead.push_back(event),
            },
            _ if self.job.is_some() => {}
            Event::Key(key) => self.press(key),
            Event::Mouse(mouse) => self.point(mouse),
            Event::Paste(text) => self.prompt.iter_mut().for_each(|prompt| prompt.insert(&text)),
            _ => {}
        }
    }

    /// Presses each key that a word names, or types a whole `:` or `/` line.
    pub fn perform(&mut self, input: &str) -> Result<(), String> {
        let keys: Vec<KeyEvent> = match input.starts_with([':', '/']) && input.len() > 1 {
            true => input.chars().map(KeyCode::Char).chain([KeyCode::Enter]).map(KeyEvent::from).collect(),
            false => input
                .split_whitespace()
                .map(|word| keys::parse(word).ok_or(format!("`{word}` is not a key")))
                .collect::<Result<_, _>>()?,
        };
        for key in keys {
            self.handle(Event::Key(key));
            self.finish_jobs();
        }
        Ok(())
    }

    pub(super) fn catch_up(&mut self) {
        while let Some(event) = self.typed_ahead.pop_front_if(|_| self.job.is_none() && self.exit.is_none()) {
            self.handle(event);
        }
    }

    /// A job that is over in a blink is never shown.
    pub(super) fn is_job_visible(&self) -> bool {
        self.job.as_ref().is_some_and(|job| !self.is_settled || job.started.elapsed().as_millis() > 80)
    }

    fn interrupt(&mut self) {
        if self.confirming.as_ref().is_some_and(|(_, command)| *command == Command::Quit) {
            self.exit = Some(Exit::Interrupted);
        } else if self.prompt.take().is_none() {
            self.job.take().inspect(|job| job.progress.cancel());
            self.pager = None;
            self.apply(Command::Quit);
        }
    }

    fn press(&mut self, key: KeyEvent) {
        (self.message, self.last_line) = (None, None);
        let Some(mut prompt) = self.prompt.take() else {
            let name = keys::name(key);
            let backs_out = (name == "esc").then_some(Command::Escape);
            return keys::command_for(&name, self.contexts())
                .or(backs_out)
                .into_iter()
                .for_each(|command| self.apply(command));
        };
        let text = prompt.text();
        match key.code {
            KeyCode::Esc => {}
            KeyCode::Enter | KeyCode::Backspace if text.is_empty() => {}
            KeyCode::Enter => {
                let line = format!("{}{text}", prompt.sigil);
                self.history.retain(|earlier| *earlier != line);
                self.history.push(line.clone());
                self.last_line = Some(line);
                match if prompt.sigil == '/' { Ok(Command::Find(text)) } else { line::parse(&text) } {
                    Ok(command) => self.apply(command),
                    Err(error) => self.complain(error),
                }
            }
            _ => {
                prompt.edit(key, &self.history, |prompt| line::choices(prompt, self.session.as_ref()));
                self.prompt = Some(prompt);
            }
        }
    }

    fn point(&mut self, mouse: MouseEvent) {
        let under = self.targets.iter().filter(|(area, _)| area.contains(Position::new(mouse.column, mouse.row)));
        let mut commands: Vec<Command> = under.map(|(_, command)| command.clone()).collect();
        let panel =
            commands.iter().find_map(|command| if let Command::Focus(panel) = command { Some(*panel) } else { None });
        let way = if mouse.kind == MouseEventKind::ScrollUp { Way::Back } else { Way::Forward };
        match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => {}
            MouseEventKind::Drag(MouseButton::Left) if panel == Some(Panel::Timeline) => {}
            MouseEventKind::ScrollUp | MouseEventKind::ScrollDown => {
                let inwards = if way == Way::Back { Way::Forward } else { Way::Back };
                commands = match panel {
                    Some(panel) if mouse.modifiers == KeyModifiers::CONTROL => {
                        vec![Command::Focus(panel), Command::Zoom(inwards)]
                    }
                    Some(panel) => vec![Command::Scroll(panel, way)],
                    None if self.pager.is_some() || self.session.is_none() => vec![Command::Move(way)],
                    None => Vec::new(),
                };
            }
            _ => return,
        }
        (self.message, self.last_line) = (None, None);
        commands.into_iter().for_each(|command| self.apply(command));
    }
}
