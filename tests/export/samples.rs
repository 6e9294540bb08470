//! The recordings that the tests read.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::Scratch;

/// By name, without those that are 0.
pub type Figures = BTreeMap<String, u64>;

/// Syntax of HTML, JSON, DOT, folded stacks, Callgrind and terminals.
pub const AWKWARD: &str = "</script><!--<img src=x onerror=alert(1)>\"'&amp;\\N;(1)\nfn=x\x1b[2J é 12";
/// As informer spells it where a control character cannot stand.
pub const AWKWARD_SPELLED: &str = r#"</script><!--<img src=x onerror=alert(1)>"'&amp;\N;(1)\nfn=x\x1b[2J é 12"#;

pub fn build(scratch: &Scratch) {
    scratch.fetch("tests/export/programs/sample.c");
    scratch.build("cc -O2 -g -Wall -Werror -pthread sample.c -o sample");
}

/// Makes the default recording, and gives its report.
pub fn record(scratch: &Scratch, tool: &str) -> Value {
    build(scratch);
    let command =
        if tool == "time" { "sh -c './sample; (env ./sample | cat); ./sample & sleep 0.01; wait'" } else { "./sample" };
    scratch.succeed(&format!("informer {tool} -- {command}"));
    scratch.report()
}

/// The same for a profile, which needs a program that takes some time.
pub fn record_samples(scratch: &Scratch) -> Value {
    scratch.fetch("tests/profile/programs/service.c");
    scratch.build("cc -O2 -g -pthread service.c -o service");
    scratch.succeed("informer profile -- ./service wait");
    scratch.report()
}

/// The same, of a program that is named `AWKWARD` without its slashes, and has that for a function's name, an argument
/// and a line of output.
pub fn record_awkward(scratch: &Scratch, tool: &str) -> Value {
    build(scratch);
    scratch.write("text", AWKWARD);
    scratch.write("program", AWKWARD.replace('/', ""));
    // objcopy ends a name at the first equals sign, so the new one comes last.
    scratch.build(r#"objcopy --strip-debug --redefine-sym "leak=$(cat text)" sample "$(cat program)""#);
    scratch.succeed(&format!(r#"informer {tool} -- "./$(cat program)" 10 "$(cat text)""#));
    scratch.report()
}

pub fn json(scratch: &Scratch, line: &str) -> Value {
    serde_json::from_str(&scratch.succeed(line)).unwrap()
}

pub fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list")).iter()
}

#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).find(|item| item["name"] == name).unwrap_or_else(|| panic!("nothing is named {name:?}"))
}

pub fn summed(pairs: impl IntoIterator<Item = (impl Into<String>, u64)>) -> Figures {
    let mut sums = Figures::new();
    pairs
        .into_iter()
        .filter(|(_, value)| *value > 0)
        .for_each(|(name, value)| *sums.entry(name.into()).or_default() += value);
    sums
}

/// One field of each item.
pub fn column<'a>(items: impl IntoIterator<Item = &'a Value>, key: &str) -> Figures {
    summed(items.into_iter().map(|item| (item["name"].as_str().unwrap(), item[key].as_u64().unwrap())))
}

pub fn sum(list: &Value, key: &str) -> u64 {
    items(list).map(|item| item[key].as_u64().unwrap()).sum()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
