//! One allocator's rectangles, with their names, the bound and the cursor.

use ratatui::layout::Rect;
use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::raster::{Raster, RasterSpot};
use super::window::{LEVELS, PackingWindow};
use crate::analysis::{Packing, PlacedBuffer};
use crate::base::Bytes;
use crate::job::ByRole;
use crate::report::allocation_name;
use crate::tui::draw::{BARS, HUES, Paint, Theme, role_hue};
use crate::tui::panels::Canvas;
use crate::tui::state::{AppCommand, Colouring, Session, TimeCommand};
use crate::workload::Role;

/// What tells neighbours apart with no colour.
const TEXTURES: [char; 3] = ['█', '▒', '▓'];

pub struct PackingPicture<'a> {
    pub session: &'a Session,
    pub lane: usize,
    pub packing: &'a Packing,
    pub window: &'a PackingWindow<'a>,
    pub picked: Option<usize>,
    pub area: Rect,
}

impl PackingPicture<'_> {
    /// Adds to the count of each role's cells.
    pub fn draw(&self, canvas: &mut Canvas, cells_by_role: &mut ByRole) {
        let position = self.session.run().position();
        let hides_future = self.session.revision().hides_future();
        let raster =
            Raster::of(self.packing, self.window, if hides_future { position } else { usize::MAX }, self.picked);
        let cursor = self.window.cursor_column().unwrap_or(0);
        let columns = if hides_future { cursor + 2 } else { usize::MAX }.min(self.window.columns);
        for column in 0..columns {
            self.column(canvas, &raster, column, column == cursor, cells_by_role);
        }
        for &index in &raster.tall {
            self.label(canvas, index, columns);
        }
    }

    /// `row` counts from the bottom.
    fn cell(&self, column: usize, row: usize) -> Rect {
        Rect::new(self.area.x + column as u16, self.area.bottom() - 1 - row as u16, 1, 1)
    }

    fn role(&self, index: usize) -> Role {
        self.session.facts().job.role(self.packing.placed_buffers[index].allocation)
    }

    /// A buffer has one colour on every allocator, so that the eye can find it again.
    fn paint(&self, spot: RasterSpot) -> Option<Paint> {
        let index = match spot {
            RasterSpot::Outside => return None,
            RasterSpot::Gap => return Some(Paint::Reserved),
            RasterSpot::Clash => return Some(Paint::Bad),
            RasterSpot::Buffer(index) if self.picked == Some(index as usize) => return Some(Paint::Picked),
            RasterSpot::Buffer(index) => index as usize,
        };
        Some(match self.session.view().colouring {
            Colouring::Role => Paint::Hue(role_hue(self.role(index)), index % 2 == 1),
            // The last hue is grey.
            _ => Paint::Hue(index % (HUES - 1), index / (HUES - 1) % 2 == 1),
        })
    }

    fn texture(&self, spot: RasterSpot) -> char {
        match spot {
            RasterSpot::Outside => ' ',
            RasterSpot::Gap => '·',
            RasterSpot::Clash => '╳',
            RasterSpot::Buffer(index) if self.picked == Some(index as usize) => '▚',
            RasterSpot::Buffer(index) => TEXTURES[index as usize % TEXTURES.len()],
        }
    }

    fn over(&self, theme: Theme, paint: Paint, ground: RasterSpot) -> Style {
        self.paint(ground).map_or(theme.text(paint), |ground| theme.on(paint, ground))
    }

    fn column(
        &self,
        canvas: &mut Canvas,
        raster: &Raster,
        column: usize,
        has_cursor: bool,
        cells_by_role: &mut ByRole,
    ) {
        let theme = canvas.theme;
        let position = self.window.clock.position(self.window.time_at(column as f64 + 0.5));
        let whole = Rect { x: self.area.x + column as u16, width: 1, ..self.area };
        canvas.on_click(whole, AppCommand::time(TimeCommand::Seek(position)));
        let above_bound = self.window.row_of(self.packing.lower_bound).round();
        let is_wanted = |spot| {
            spot == RasterSpot::Clash || self.picked.is_some_and(|picked| spot == RasterSpot::Buffer(picked as u32))
        };
        let has_eighths = !has_cursor && !theme.is_mono() && !theme.ascii;
        for (row, split) in raster.cells(column, has_eighths, is_wanted).into_iter().enumerate() {
            let main = split.main();
            let (symbol, style) = match self.paint(split.lower) {
                _ if has_cursor => (
                    '│',
                    self.over(
                        theme,
                        if let RasterSpot::Buffer(_) = main { Paint::OnSolid } else { Paint::Picked },
                        main,
                    ),
                ),
                _ if row as f64 == above_bound => ('▁', self.over(theme, Paint::Picked, main)),
                _ if theme.is_mono() || theme.ascii => {
                    (self.texture(main), theme.text(self.paint(main).unwrap_or(Paint::Dim)))
                }
                Some(lower) if split.eighths < LEVELS => (BARS[split.eighths], self.over(theme, lower, split.upper)),
                // No character fills the top of a cell by eighths, so the colours change places.
                None if split.eighths < LEVELS => (
                    BARS[split.eighths],
                    self.paint(split.upper).map_or(Style::new(), |upper| theme.text(upper).reversed()),
                ),
                _ => (' ', self.over(theme, Paint::Dim, main)),
            };
            let cell = self.cell(column, row);
            canvas.cell(cell.x, cell.y, symbol, style);
            for spot in [split.lower, split.upper] {
                if let RasterSpot::Buffer(index) = spot {
                    cells_by_role[self.role(index as usize)] += 1;
                }
            }
            if let RasterSpot::Buffer(index) = main {
                canvas.on_click(
                    cell,
                    AppCommand::pick_at(self.lane, self.packing.placed_buffers[index as usize].address),
                );
            }
        }
    }

    /// Its name and its size, as far as they fit in the cells that are wholly its own.
    fn label(&self, canvas: &mut Canvas, index: usize, columns_shown: usize) {
        let PlacedBuffer { rectangle, allocation, .. } = &self.packing.placed_buffers[index];
        let columns = self.window.columns_of(rectangle);
        let width = columns.end.min(columns_shown).saturating_sub(columns.start);
        let levels = self.window.levels_of(rectangle);
        let rows = levels.start.div_ceil(LEVELS)..levels.end / LEVELS;
        if width < 3 || rows.is_empty() {
            return;
        }
        let name = allocation_name(self.session.workload(), *allocation);
        let tensors = self.session.workload().model().map(|model| &model.tensors);
        let number = tensors.map(|tensors| tensors[allocation.buffer.index()].index.to_string());
        let names = [Some(&*name), number.as_deref()];
        let Some(name) = names.into_iter().flatten().find(|name| name.width() < width) else { return };
        let size = Bytes(allocation.requested).to_string();
        let lines = if rows.len() > 1 && size.len() < width { &[name, &size][..] } else { &[name] };
        let style = canvas.theme.solid(self.paint(RasterSpot::Buffer(index as u32)).unwrap_or(Paint::Dim));
        let top = rows.start + (rows.len() + lines.len()) / 2 - 1;
        for (down, line) in lines.iter().enumerate() {
            let start = self.cell(columns.start + (width - line.width()) / 2, top - down);
            canvas.put(Rect { width: line.width() as u16, ..start }, line, style);
        }
    }
}
