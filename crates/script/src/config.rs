//! The settings of a script's `config` block.

use routine::types::StackMode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Error,
    Warn,
    Ignore,
}

/// Which warnings the user wants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Warnings {
    None,
    #[default]
    Usual,
    /// Also of each read of a key that a map does not have.
    All,
}

/// A setting's value, which also tells what else it may be set to.
#[derive(Clone, Debug)]
pub(crate) enum Setting {
    Truth(bool),
    /// With the least and the most.
    Number(u32, u32, u32),
    Text(String),
    Choice(&'static str, &'static [&'static str]),
}

const STACK_MODES: [&str; 4] = ["bpftrace", "perf", "raw", "build_id"];
const UNSTABLE: &[&str] = &["warn", "enable", "error"];
#[rustfmt::skip]
const LICENSES: &[&str] =
    &["GPL", "GPL v2", "GPL and additional rights", "Dual BSD/GPL", "Dual MIT/GPL", "Dual MPL/GPL"];
const FORMER_NAMES: [(&str, &str); 3] =
    [("strlen", "max_strlen"), ("map_keys_max", "max_map_keys"), ("cat_bytes_max", "max_cat_bytes")];
/// Settings that earlier versions of bpftrace had, and that mean nothing here.
const RETIRED: [&str; 4] = ["max_ast_nodes", "max_type_res_iterations", "no_cpp_demangle", "symbol_source"];

/// Those that only tune bpftrace's dealings with the kernel have no effect, but a script can read them back.
fn defaults() -> Vec<(&'static str, Setting)> {
    use Setting::{Number, Text, Truth};
    let (choice, any) = (|all: &'static [_]| Setting::Choice(all[0], all), |usual| Number(usual, 0, u32::MAX));
    vec![
        ("cpp_demangle", Truth(true)),
        ("lazy_symbolication", Truth(false)),
        ("print_maps_on_exit", Truth(true)),
        ("use_blazesym", Truth(true)),
        ("show_debug_info", Truth(true)),
        ("log_size", any(1_000_000)),
        ("max_bpf_progs", any(1024)),
        ("max_cat_bytes", Number(10240, 1, 1 << 30)),
        ("max_map_keys", Number(4096, 1, 1 << 24)),
        ("max_probes", any(1024)),
        ("max_strlen", Number(1024, 1, 32 << 10)),
        ("on_stack_limit", any(32)),
        ("perf_rb_pages", Number(0, 1, 1 << 17)),
        ("str_trunc_trailer", Text("..".into())),
        ("unstable_import_statement", Setting::Choice("error", UNSTABLE)),
        ("unstable_tseries", choice(UNSTABLE)),
        ("unstable_typeinfo", Setting::Choice("error", UNSTABLE)),
        ("unstable_dw_ustack", choice(UNSTABLE)),
        ("missing_probes", choice(&["error", "warn", "ignore"])),
        ("stack_mode", choice(&STACK_MODES)),
        ("license", choice(LICENSES)),
        ("cache_user_symbols", choice(&["per_program", "per_pid", "none", "0", "1"])),
        ("dummy_ts_map", Text(String::new())),
    ]
}

#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) settings: Vec<(&'static str, Setting)>,
}

impl Default for Config {
    fn default() -> Self {
        Self { settings: defaults() }
    }
}

pub(crate) fn stack_mode(name: &str) -> Option<StackMode> {
    let modes = [StackMode::Bpftrace, StackMode::Perf, StackMode::Raw, StackMode::BuildId];
    STACK_MODES.into_iter().zip(modes).find_map(|(known, mode)| (known == name).then_some(mode))
}

pub(crate) fn truth(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "true" | "1" | "on" | "yes" => Some(true),
        "false" | "0" | "off" | "no" => Some(false),
        _ => None,
    }
}

fn plain(name: &str) -> String {
    let name = name.to_lowercase();
    let name = name.trim_start_matches("bpftrace_");
    FORMER_NAMES.iter().find(|names| names.0 == name).map_or(name, |names| names.1).into()
}

impl Config {
    /// Whether an environment variable is one of these settings.
    pub fn is_variable(name: &str) -> bool {
        name.starts_with("BPFTRACE_") && Self::default().get(&plain(name)).is_some()
    }

    fn get(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().find_map(|(known, setting)| (*known == name).then_some(setting))
    }

    pub(crate) fn is_on(&self, name: &str) -> bool {
        matches!(self.get(name), Some(Setting::Truth(true)))
    }

    pub(crate) fn number(&self, name: &str) -> u32 {
        if let Some(&Setting::Number(number, ..)) = self.get(name) { number } else { 0 }
    }

    pub(crate) fn text(&self, name: &str) -> &str {
        match self.get(name) {
            Some(Setting::Text(text)) => text,
            Some(Setting::Choice(text, _)) => text,
            _ => "",
        }
    }

    pub fn missing_probes(&self) -> Missing {
        match self.text("missing_probes") {
            "warn" => Missing::Warn,
            "ignore" => Missing::Ignore,
            _ => Missing::Error,
        }
    }

    pub fn max_cat_bytes(&self) -> u32 {
        self.number("max_cat_bytes")
    }

    pub(crate) fn max_strlen(&self) -> u32 {
        self.number("max_strlen")
    }

    /// The error says what is allowed.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let name = plain(name);
        let Some((_, setting)) = self.settings.iter_mut().find(|(known, _)| *known == name) else {
            let is_retired = RETIRED.contains(&&*name) || name.starts_with("unstable_");
            return if is_retired {
                Ok(())
            } else {
                Err("there is no such setting; docs/language.md lists them".into())
            };
        };
        match setting {
            Setting::Truth(is_on) => *is_on = truth(value).ok_or("give true or false")?,
            Setting::Number(number, least, most) => {
                let given = value.parse().ok().filter(|given| (*least..=*most).contains(given));
                *number = given.ok_or(format!("give a number from {least} to {most}"))?;
            }
            Setting::Text(text) => *text = value.into(),
            Setting::Choice(chosen, all) => {
                let value = match value {
                    "1" | "true" if *all == UNSTABLE => "enable",
                    "0" | "false" if *all == UNSTABLE => "error",
                    _ => value,
                };
                let known = all.iter().find(|known| known.eq_ignore_ascii_case(value));
                *chosen = known.ok_or(format!("choose from {}", all.join(", ")))?;
            }
        }
        Ok(())
    }
}
