//! `diff --json`

use std::io::{self, Write};

use query::columns::Column;
use query::diff::{Change, Diff, Function};
use serde_json::{Map, Value, json};

fn pair(change: Change) -> Value {
    let mut pair = json!({ "old": change.bounds[0].map(|_| change.old), "new": change.bounds[1].map(|_| change.new) });
    if let Some(noise) = change.noise {
        (pair["noise"], pair["clear"]) = (noise.into(), (change.size() > noise).into());
    }
    pair
}

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let totals: Map<_, _> =
        diff.totals.iter().map(|total| (total.key.clone(), json!(total.change.map(pair)))).collect();
    let columns = Column::all(&diff.measures);
    let row = |function: &&Function| {
        let figures = columns.iter().map(|column| {
            let is_known = diff.totals[column.measure.index].change.is_some();
            (column.key.clone(), json!(is_known.then(|| pair(function.change(column)))))
        });
        figures.chain([("name".into(), json!(function.name))]).collect::<Map<_, _>>()
    };
    let gaps = ["old", "new"].into_iter().zip(&diff.gaps).flat_map(|(side, gaps)| {
        gaps.iter().map(move |gap| {
            let mut row = json!(gap);
            row["recording"] = side.into();
            row
        })
    });
    let report = json!({
        "old": diff.sides[0].0,
        "new": diff.sides[1].0,
        "old_runs": diff.sides[0].2,
        "new_runs": diff.sides[1].2,
        "complete": diff.is_complete,
        "estimated": diff.is_estimate,
        "gaps": gaps.collect::<Vec<_>>(),
        "notices": diff.caveats,
        "exceeded": diff.excesses,
        "unjudged": diff.obstacles,
        "totals": totals,
        "functions": diff.ranking(diff.ranked.first().unwrap_or(&diff.measures.list[0])).iter().map(row).collect::<Vec<_>>(),
    });
    super::print(&report, out)
}
