//! Rewrites the records of formats 1 and 2 as those of format 3, so that no other code knows of them.
//!
//! Their chunks of calls need no change. The names and words that are matched here are fixed for good.

use model::{Gap, GapKind};
use serde_json::{Value, json};

use crate::measures::Measures;

/// As `heap` declared them when format 3 was new.
const HEAP_MEASURES: &str = include_str!("migration/heap_measures.json");
/// The fields of a stack's figures, in the order of those measures. What a whole run has gained is what it has leaked.
const HEAP_FIGURES: &str = "peak_bytes allocations bytes temporary leaked_bytes lost_bytes mapped_bytes leaked_bytes \
    leaked_blocks lost_blocks suppressed_bytes unscanned_bytes shrunk_bytes";

/// Format 1 had no gaps, and said in a notice what it gave up on. These are what a notice begins with, what follows
/// the name in it, its kind, and whether the name is a module's path.
const NOTICES: [(&str, &str, GapKind, bool); 20] = {
    use GapKind::*;
    [
        ("This covers only the run's first part", "", Interval, false),
        ("This is only the last ", "", Interval, false),
        ("informer was stopped for a while", "", Interval, false),
        ("ptrace is not allowed here", "", Process, false),
        ("A child is left out: ", "", Process, false),
        ("A process that another tracer took over", "", Process, false),
        ("A process of ", " is recorded only in part: ", Process, false),
        ("No allocator was found in ", ", so its heap is not measured.", Process, false),
        ("The program ", " is not readable, so some of its figures are missing.", Process, true),
        ("Libraries that ", " loads are left untouched: ", Module, false),
        ("Part of ", " is recorded only until it made its own code writable: ", Module, true),
        ("", " is left untouched in a process: ", Module, true),
        ("", " is left untouched: ", Module, true),
        ("Some calls of ", " were not seen to return, ", Events, false),
        ("", " events were dropped, since an attached process never waits", Events, false),
        ("", " has no symbol, unwind entry or direct call, and is not traced.", Detail, false),
        ("Calls of ", " are seen only through what it calls: ", Detail, false),
        ("There is no room for more unwind tables", "", Stack, false),
        ("A process of ", " keeps informer's jumps in its code: ", Disturbance, false),
        ("", " ran without its privileges: ", Disturbance, true),
    ]
};

fn gap_of_notice(notice: &str) -> Option<Gap> {
    NOTICES.iter().find_map(|&(start, after_name, kind, names_module)| {
        let (name, _) = notice.strip_prefix(start)?.split_once(after_name)?;
        Some(Gap { module: names_module.then(|| name.into()), ..Gap::new(kind, notice) })
    })
}

/// A line that makes no sense stays as it is, for the reader to refuse.
pub(crate) fn migrate(version: u32, lines: &[u8]) -> Vec<u8> {
    let mut migrated = Vec::with_capacity(lines.len());
    for line in lines.split_inclusive(|&byte| byte == b'\n') {
        match serde_json::from_slice(line).ok().and_then(|record| successors(version, record)) {
            Some(records) => records.iter().for_each(|record| migrated.extend(format!("{record}\n").bytes())),
            None => migrated.extend(line),
        }
    }
    migrated
}

/// `None` for a record that needs no change.
fn successors(version: u32, mut record: Value) -> Option<Vec<Value>> {
    let (name, body) = record.as_object_mut()?.iter_mut().next()?;
    let mut follower = None;
    match name.as_str() {
        "start" => {
            body["measures"] = match body.get("tool")?.as_str()? {
                "trace" => json!(Measures::of_calls()),
                "time" => json!(Measures::of_processes()),
                "heap" => serde_json::from_str(HEAP_MEASURES).ok()?,
                _ => return None,
            }
        }
        "module" => {
            for skipped in body.get_mut("skipped")?.as_array_mut()? {
                skipped["is_filtered_out"] =
                    skipped.get("reason")?.as_str()?.starts_with("a filter rules it out").into();
            }
        }
        "process" => {
            let cause = body.get("let_go")?.as_str()?.to_owned();
            if cause == "--duration had passed" {
                body["is_let_go_at_end"] = true.into();
            } else if version == 1 {
                follower = Some(json!({ "gap": gap_of_letting_go(body, &cause)? }));
            }
        }
        "notice" if version == 1 => return Some(vec![json!({ "gap": gap_of_notice(body.as_str()?)? })]),
        "heap" => {
            let (name, inner) = body.as_object()?.iter().next()?;
            match name.as_str() {
                "places" | "stacks" => return Some(vec![body.take()]),
                "figures" => return Some(vec![json!({ "weights": weights(inner)? })]),
                "summary" => {
                    follower = Some(json!({ "sampled": { "every": inner["sample_bytes"].as_u64()?, "unit": "bytes" } }))
                }
                _ => return None,
            }
        }
        _ => return None,
    }
    Some([record].into_iter().chain(follower).collect())
}

fn weights(figures: &Value) -> Option<Vec<Value>> {
    let row = |row: &Value| {
        let weights = HEAP_FIGURES.split(' ').map(|field| row[1].get(field).cloned().unwrap_or(0.into()));
        json!([row[0], weights.collect::<Vec<_>>()])
    };
    Some(figures.as_array()?.iter().map(row).collect())
}

fn gap_of_letting_go(process: &Value, cause: &str) -> Option<Gap> {
    let kind = if cause == "--let-go names it" { GapKind::Detail } else { GapKind::Process };
    let gap = Gap::new(kind, format!("A process was let go, because {cause}. What it did from then on is missing."));
    let module = process["images"].as_array()?.last().and_then(|image| image["exe"].as_str()).map(String::from);
    Some(Gap { module, ..gap }.in_process(process["pid"].as_i64()?.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use model::Process;

    use super::*;
    use crate::records::{Record, Sampling};

    #[test]
    fn only_what_gave_up_on_something_is_a_gap() {
        let scope = |notice| gap_of_notice(notice).map(|gap| (gap.kind, gap.module));
        assert_eq!(scope("/a b is left untouched: it is packed."), Some((GapKind::Module, Some("/a b".into()))));
        assert_eq!(
            scope("This covers only the run's first part, as --duration asked."),
            Some((GapKind::Interval, None))
        );
        assert_eq!(scope("--log a got no line: there is no file /a."), None);
    }

    fn migrated(version: u32, record: Value) -> Vec<Record> {
        let lines = migrate(version, format!("{record}\n").as_bytes());
        serde_json::Deserializer::from_slice(&lines).into_iter().map(Result::unwrap).collect()
    }

    #[test]
    fn format_1_gets_the_gaps_that_it_put_in_words() {
        let let_go = |cause: &str| json!(Record::Process(Process { let_go: Some(cause.into()), ..Process::default() }));
        for (record, kind) in [
            (json!({ "notice": "/library is left untouched: it is packed." }), Some(GapKind::Module)),
            (let_go("it can use ptrace"), Some(GapKind::Process)),
            (let_go("--let-go names it"), Some(GapKind::Detail)),
            (let_go("--duration had passed"), None),
        ] {
            let found = [1, 2].map(|version| match migrated(version, record.clone()).pop() {
                Some(Record::Gap(gap)) => Some(gap.kind),
                _ => None,
            });
            assert_eq!(found, [kind, None], "{record}");
        }
        assert!(
            matches!(&migrated(2, let_go("--duration had passed"))[..], [Record::Process(it)] if it.is_let_go_at_end)
        );
    }

    #[test]
    fn a_filter_s_reason_becomes_a_flag() {
        let skipped = ["a filter rules it out, so it is not patched", "it is too short"];
        let skipped = skipped.map(|reason| json!({ "name": "f", "reason": reason }));
        let module = json!({ "module": { "path": "", "functions": 2, "skipped": skipped, "partial": [] } });
        let [Record::Module(module)] = &migrated(2, module)[..] else { panic!("it is no module") };
        assert!(module.skipped[0].is_filtered_out && !module.skipped[1].is_filtered_out);
    }

    #[test]
    fn a_heap_s_figures_become_weights() {
        let measures: Measures = serde_json::from_str(HEAP_MEASURES).unwrap();
        let keys: Vec<_> = measures.keys().map(|key| key.trim_end_matches("_allocations")).collect();
        assert_eq!(keys.join(" ").replace("gained", "leaked"), HEAP_FIGURES);
        let figures = json!({ "heap": { "figures": [[3, { "bytes": 9, "lost_blocks": 1 }]] } });
        assert_eq!(migrated(2, figures), [Record::Weights(vec![(3, vec![0, 0, 9, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0])])]);
        let mut summary = json!(crate::heap::Summary::default());
        summary["sample_bytes"] = 512.into();
        let sampled = Record::Sampled(Sampling { every: 512, unit: crate::measures::Unit::Bytes });
        assert_eq!(migrated(2, json!({ "heap": { "summary": summary } })).last(), Some(&sampled));
    }
}
