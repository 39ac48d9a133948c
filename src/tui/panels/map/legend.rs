//! One row that says what each hue stands for.

use ratatui::layout::Rect;

use crate::report::role_name;
use crate::tui::draw::{Paint, Styled, role_hue, width_of};
use crate::tui::panels::Canvas;
use crate::tui::panels::fill::Fill;
use crate::workload::Role;

#[derive(Default)]
pub struct HueLegend {
    pub title: &'static str,
    /// The most important first.
    hues: Vec<NamedHue>,
}

struct NamedHue {
    hue: usize,
    name: String,
    short_name: String,
}

impl HueLegend {
    pub fn of_roles(roles: impl Iterator<Item = Role>) -> Self {
        let named =
            |role| NamedHue { hue: role_hue(role), name: role_name(role).into(), short_name: role.name().into() };
        Self { title: "", hues: roles.map(named).collect() }
    }

    pub fn add(&mut self, hue: usize, name: &str) {
        self.hues.push(NamedHue { hue, name: name.into(), short_name: name.into() });
    }

    /// No name is cut. Those that find no room are counted.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let mut shown = self.hues.len();
        let mut line = self.line(canvas, shown, |named| &named.name);
        while width_of(&line) > area.width && shown > 0 {
            line = self.line(canvas, shown, |named| &named.short_name);
            shown -= 1;
        }
        canvas.line(area, &line);
    }

    fn line(&self, canvas: &Canvas, shown: usize, name: fn(&NamedHue) -> &str) -> Vec<Styled> {
        let mut line = vec![canvas.dim(self.title)];
        for named in &self.hues[..shown] {
            if width_of(&line) > 0 {
                line.push(canvas.dim(" "));
            }
            line.extend(Fill::solid(Paint::Hue(named.hue, false)).legend(canvas, name(named)));
        }
        if shown < self.hues.len() {
            line.push(canvas.dim(format!(" +{}", self.hues.len() - shown)));
        }
        line
    }
}
