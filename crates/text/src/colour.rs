//! Colours, by what they mean.

use std::fmt::{self, Display};

use anstyle::{AnsiColor, Style};

#[derive(Clone, Copy, Default)]
pub struct Palette {
    pub colour: bool,
}

#[derive(Clone, Copy)]
pub enum Ink {
    Heading,
    Faint,
    Alarm,
    /// The target's standard output, and a change for the better.
    Output,
    /// The target's standard error.
    Errors,
}

impl Palette {
    pub fn paint(self, ink: Ink, text: impl Display) -> impl Display {
        let style = match ink {
            Ink::Heading => Style::new().bold(),
            Ink::Faint => Style::new().dimmed(),
            Ink::Alarm => AnsiColor::Red.on_default(),
            Ink::Output => AnsiColor::Green.on_default(),
            Ink::Errors => AnsiColor::Yellow.on_default(),
        };
        fmt::from_fn(move |formatter| match self.colour {
            true => write!(formatter, "{style}{text}{style:#}"),
            false => text.fmt(formatter),
        })
    }
}
