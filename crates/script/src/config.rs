//! The settings of a script's `config` block.

use routine::types::StackMode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Error,
    Warn,
    Ignore,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub missing_probes: Missing,
    pub max_cat_bytes: u32,
    pub(crate) max_strlen: u32,
    pub(crate) max_map_keys: u32,
    pub(crate) ring_pages: Option<u32>,
    pub(crate) stack_mode: StackMode,
    pub(crate) trailer: String,
    pub(crate) print_maps_on_exit: bool,
}

/// Settings of bpftrace's that mean nothing here.
#[rustfmt::skip]
const IGNORED: [&str; 13] = [
    "cache_user_symbols", "cpp_demangle", "lazy_symbolication", "license", "log_size", "max_ast_nodes", "max_bpf_progs",
    "max_probes", "max_type_res_iterations", "no_cpp_demangle", "on_stack_limit", "show_debug_info", "symbol_source",
];
#[rustfmt::skip]
const HONOURED: [&str; 10] = [
    "map_keys_max", "max_cat_bytes", "max_map_keys", "max_strlen", "missing_probes", "perf_rb_pages",
    "print_maps_on_exit", "stack_mode", "str_trunc_trailer", "strlen",
];

impl Default for Config {
    fn default() -> Self {
        Self {
            missing_probes: Missing::Error,
            max_cat_bytes: 10240,
            max_strlen: 1024,
            max_map_keys: 4096,
            ring_pages: None,
            stack_mode: StackMode::Bpftrace,
            trailer: "..".into(),
            print_maps_on_exit: true,
        }
    }
}

pub(crate) fn stack_mode(name: &str) -> Option<StackMode> {
    [("bpftrace", StackMode::Bpftrace), ("perf", StackMode::Perf), ("raw", StackMode::Raw)]
        .into_iter()
        .find_map(|(known, mode)| (known == name).then_some(mode))
}

fn plain(name: &str) -> String {
    name.to_lowercase().trim_start_matches("bpftrace_").into()
}

impl Config {
    /// Whether an environment variable is one of these settings.
    pub fn is_variable(name: &str) -> bool {
        name.starts_with("BPFTRACE_") && HONOURED.contains(&&*plain(name))
    }

    /// The error says what is allowed.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let number = |most: u32| {
            value
                .parse()
                .ok()
                .filter(|number| (1..=most).contains(number))
                .ok_or(format!("give a number from 1 to {most}"))
        };
        match (&*plain(name), &*value.to_lowercase()) {
            ("max_strlen" | "strlen", _) => self.max_strlen = number(32 << 10)?,
            ("max_map_keys" | "map_keys_max", _) => self.max_map_keys = number(1 << 24)?,
            ("max_cat_bytes", _) => self.max_cat_bytes = number(1 << 30)?,
            ("perf_rb_pages", _) => self.ring_pages = Some(number(1 << 17)?),
            ("str_trunc_trailer", _) => self.trailer = value.into(),
            ("stack_mode", mode) => self.stack_mode = stack_mode(mode).ok_or("give bpftrace, perf or raw")?,
            ("missing_probes", "error") => self.missing_probes = Missing::Error,
            ("missing_probes", "warn") => self.missing_probes = Missing::Warn,
            ("missing_probes", "ignore") => self.missing_probes = Missing::Ignore,
            ("missing_probes", _) => return Err("give error, warn or ignore".into()),
            ("print_maps_on_exit", truth @ ("true" | "1" | "false" | "0")) => {
                self.print_maps_on_exit = matches!(truth, "true" | "1")
            }
            ("print_maps_on_exit", _) => return Err("give true or false".into()),
            (name, _) if IGNORED.contains(&name) || name.starts_with("unstable_") => {}
            _ => return Err(format!("there is no such setting; choose from {}", HONOURED[1..9].join(", "))),
        }
        Ok(())
    }
}
