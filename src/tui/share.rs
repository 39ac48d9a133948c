//! What is drawn in order to be shared: the frame, and the pictures of a page.

use std::path::Path;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::draw::{ColourMode, RenderedFrame, Theme, animation};
use super::inspector::Inspector;
use super::panels;
use super::state::{Panel, ShareRequest, Work};
use crate::report::html::PagePicture;

const PAGE_COLUMNS: u16 = 120;
/// With the most rows that each may take.
const PAGE_PANELS: [(Panel, u16); 4] = [(Panel::Edits, 12), (Panel::Timeline, 18), (Panel::Map, 30), (Panel::Tree, 30)];

impl Inspector {
    /// At the cursor.
    pub fn page_pictures(&self) -> Vec<PagePicture> {
        let Some(session) = self.app.session() else { return Vec::new() };
        let theme = Theme { colour_mode: ColourMode::Dark, ascii: false, hides_homes: true };
        let mut pictures = Vec::new();
        for (panel, rows) in PAGE_PANELS {
            if panel != Panel::Edits || session.panels().contains(&panel) {
                let mut buffer = Buffer::empty(Rect::new(0, 0, PAGE_COLUMNS, rows));
                panels::draw_panel(panel, session, theme, &mut buffer);
                let frame = RenderedFrame::new(buffer, theme.colour_mode);
                let frame = if panel == Panel::Timeline { frame } else { frame.without_spare_rows() };
                pictures.push(PagePicture { name: format!("{panel:?}"), svg: animation(&[frame], 0.0) });
            }
        }
        pictures
    }

    /// The work that writes it.
    pub(super) fn share(&self, request: ShareRequest) -> Result<Work, String> {
        match request {
            ShareRequest::Screenshot(path) => Ok(Work::SavePicture { content: self.screenshot_for(&path)?, path }),
            ShareRequest::Page { path, with_source } => {
                let session = self.app.session().ok_or("Open a file first.")?;
                let (setup, file) = session.explained();
                Ok(Work::Export { setup, file, pictures: self.page_pictures(), path, with_source })
            }
        }
    }

    fn screenshot_for(&self, path: &Path) -> Result<String, String> {
        let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
        let colour_mode = match extension.as_deref() {
            Some("svg") => self.theme.colour_mode,
            Some("txt") | None => ColourMode::Mono,
            Some(_) => return Err("name a .svg or a .txt file".into()),
        };
        let mut buffer = Buffer::empty(self.screen);
        panels::draw(&self.app, Theme { colour_mode, hides_homes: true, ..self.theme }, &mut buffer);
        let frame = RenderedFrame::new(buffer, colour_mode);
        Ok(if extension.as_deref() == Some("svg") { animation(&[frame], 0.0) } else { frame.text() })
    }
}
