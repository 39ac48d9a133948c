//! A report as one page, which is made to be shared. It loads nothing, runs nothing, and names no home folder.

use std::path::Path;

use super::{Paragraph, Tone};
use crate::base::{plain, without_homes};
use crate::format::PAGE_START;

const HEAD: &str = r#"<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: dark; background: #101216; color: #dfe3ea; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 1108px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1rem; font-weight: normal; color: #949494; overflow-wrap: anywhere }
section, figure { margin: 1.25rem 0 }
section { overflow-x: auto }
p { margin: 0.35rem 0; overflow-wrap: anywhere }
pre, code { margin: 0; font: 14px/1.5 'DejaVu Sans Mono', Menlo, Consolas, monospace }
code { background: #23262e; border-radius: 4px; padding: 0 0.25em }
svg { max-width: 100%; height: auto }
section:first-of-type > :first-child { font-size: 1.2rem }
.dim { color: #949494 } .heading { font-weight: bold } .good { color: #87d787 } .warning { color: #ffd75f }
.bad { color: #ff5f5f; font-weight: bold }
</style>"#;

pub struct PagePicture {
    pub name: String,
    pub svg: String,
}

/// The pictures follow the first section, which is the verdict.
pub fn page(title: &str, paragraphs: &[Paragraph], pictures: &[PagePicture]) -> String {
    let title = escaped(title);
    let mut html = format!("{PAGE_START}{HEAD}\n<title>{title}</title>\n<h1>vramscope: {title}</h1>\n");
    for (index, section) in paragraphs.split(Paragraph::is_blank).enumerate() {
        // The Tree is just below the verdict.
        let shown = section.iter().filter(|paragraph| index > 0 || !paragraph.is_breakdown || pictures.is_empty());
        html += &format!("<section>\n{}</section>\n", shown.map(element).collect::<String>());
        for PagePicture { name, svg } in if index == 0 { pictures } else { &[] } {
            html += &format!("<figure aria-label=\"{name}\">\n{svg}</figure>\n");
        }
    }
    html + "</html>\n"
}

/// Where a recording was kept is of no use to a page's reader, and may be named after a person.
pub fn without_folders(file: &Path) -> &Path {
    file.file_name().map_or(file, Path::new)
}

fn escaped(text: &str) -> String {
    html_escape::encode_text(&plain(&without_homes(text))).into()
}

fn element(paragraph: &Paragraph) -> String {
    let class = match paragraph.tone {
        Tone::Plain => "plain",
        Tone::Dim => "dim",
        Tone::Heading => "heading",
        Tone::Good => "good",
        Tone::Warning => "warning",
        Tone::Bad => "bad",
    };
    let text = escaped(&paragraph.text);
    if paragraph.is_row {
        return format!("<pre class=\"{class}\">{text}</pre>\n");
    }
    let pieces: Vec<&str> = text.split('`').collect();
    let is_code = |index: usize| index % 2 == 1 && index + 1 < pieces.len();
    let marked = pieces.iter().enumerate().map(|(index, piece)| match index {
        _ if is_code(index) => format!("<code>{piece}</code>"),
        _ if index % 2 == 1 => format!("`{piece}"),
        _ => (*piece).into(),
    });
    format!("<p class=\"{class}\">{}</p>\n", marked.collect::<String>())
}
