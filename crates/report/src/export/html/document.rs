//! Puts the styles, the figures and the scripts into one file.

use std::io::{self, Write};

use serde::Serialize;

macro_rules! files {
    ($($name:literal),*) => { [$(include_str!(concat!("../../../page/", $name))),*] };
}

const STYLES: [&str; 2] = files!["uplot/uPlot.min.css", "page.css"];
const LIBRARY: [&str; 2] = files!["uplot/LICENSE", "uplot/uPlot.iife.min.js"];
/// Each after those that it imports.
const MODULES: [&str; 18] = files![
    "data.js",
    "format.js",
    "dom.js",
    "search.js",
    "theme.js",
    "list.js",
    "table.js",
    "painter.js",
    "boxes.js",
    "steering.js",
    "chart.js",
    "stacks.js",
    "flame.js",
    "tree.js",
    "timeline.js",
    "growth.js",
    "overviews.js",
    "main.js"
];

/// The page may load nothing, and send nothing.
const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
"#;

/// JSON without a `<`, so that no text can end its element or open a comment.
struct Inert<'a>(&'a mut dyn Write);

impl Write for Inert<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match bytes.iter().position(|&byte| byte == b'<') {
            Some(0) => self.0.write_all(br"\u003c").map(|()| 1),
            end => self.0.write(&bytes[..end.unwrap_or(bytes.len())]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(super) fn write(title: &str, figures: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let (title, [licence, library]) = (title.replace('&', "&amp;").replace('<', "&lt;"), LIBRARY);
    writeln!(out, "{HEAD}<title>{title} · informer</title>\n<style>\n{}</style>", STYLES.join("\n"))?;
    write!(out, "<body>\n<noscript>This page needs JavaScript.</noscript>\n")?;
    write!(out, r#"<script type="application/json" id="figures">"#)?;
    serde_json::to_writer(Inert(out), figures)?;
    writeln!(out, "</script>\n<script>\n/* uPlot\n\n{licence}\n*/\n{library}</script>\n<script type=\"module\">")?;
    // As one module, they need no imports.
    for module in MODULES {
        writeln!(out, "{}", module.rsplit_once(".js\";\n").map_or(module, |(_, after_imports)| after_imports))?;
    }
    writeln!(out, "</script>\n</body>\n</html>")
}
