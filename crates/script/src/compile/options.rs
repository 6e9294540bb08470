//! `getopt`, the options that a script takes from the command line.

use routine::Origin;
use routine::types::Type;

use super::Compiler;
use super::expressions::parameter;
use super::values::{Place, Value};
use crate::config::truth;
use crate::refusal::{Outcome, refuse};
use crate::syntax::Expression;

#[derive(Clone)]
pub(super) struct Declared {
    kind: String,
    /// Its default and its description.
    help: String,
}

impl<'a> Compiler<'a> {
    pub(super) fn option(&mut self, arguments: &'a [Expression]) -> Outcome<Value> {
        let name = self.constant_text(&arguments[0])?;
        let default = arguments.get(1).map_or(Ok(Value::truth(false)), |default| self.value(default))?;
        let description = arguments.get(2).map(|text| self.constant_text(text)).transpose()?;
        let (kind, usual) = match (&default.kind, &default.place) {
            (Type::Bool, Place::Constant(truth)) => ("true or false", (*truth != 0).to_string()),
            (&Type::UNSIGNED, Place::Constant(number)) => ("an integer", number.to_string()),
            (_, Place::Constant(number)) => ("an integer", (*number as i64).to_string()),
            (_, Place::Text(text)) => ("a string", format!("{:?}", String::from_utf8_lossy(text))),
            _ => {
                return self.refuse("an option's default must be a constant", "give a number, a string, true or false");
            }
        };
        let help = format!("={usual}{}", description.as_ref().map_or(String::new(), |text| format!(" ({text})")));
        let declared =
            self.made.options.entry(name.clone()).or_insert(Declared { kind: kind.into(), help: help.clone() });
        if declared.kind != kind {
            return self.refuse(format!("the option {name} has defaults of two types"), "give it one");
        } else if description.is_some() {
            declared.help = help;
        }
        let mut given = self
            .script
            .inputs
            .named
            .iter()
            .map(|it| it.split_once('=').map_or((&**it, None), |(name, text)| (name, Some(text))));
        match (given.rfind(|option| option.0 == name).map(|option| option.1), &default.kind) {
            (None, _) => Ok(default),
            (Some(None), Type::Bool) => Ok(Value::truth(true)),
            (Some(Some(text)), Type::Bool) if truth(text).is_some() => Ok(Value::truth(truth(text) == Some(true))),
            (Some(Some(text)), Type::String { .. }) => Ok(Value::text(text.as_bytes(), true)),
            (Some(Some(text)), Type::Integer { .. }) if parameter(text).kind.number().is_some() => Ok(parameter(text)),
            (Some(text), _) => self.refuse(
                format!("the option {name} takes {kind}, and is given `{}`", text.unwrap_or_default()),
                "correct the command line",
            ),
        }
    }

    /// Refuses an option that the script does not have.
    pub(super) fn check_options(&self) -> Outcome<()> {
        let mut given = self.script.inputs.named.iter().map(|option| option.split('=').next().unwrap_or_default());
        let Some(unknown) = given.find(|name| !self.made.options.contains_key(*name)) else { return Ok(()) };
        let known: Vec<_> = self.made.options.iter().map(|(name, it)| format!("--{name}{}", it.help)).collect();
        let help = if known.is_empty() { "it has no options".into() } else { format!("it has {}", known.join(", ")) };
        let message = match unknown {
            "help" => "the script is not run, since --help asks for its options".into(),
            _ => format!("the script has no getopt(\"{unknown}\")"),
        };
        refuse(Origin::UNKNOWN, message, help)
    }
}
