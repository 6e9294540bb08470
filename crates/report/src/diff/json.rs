//! `diff --json`

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::{Change, Diff, Function};

fn pair(change: Change) -> Value {
    json!({ "old": change.bounds[0].map(|_| change.old), "new": change.bounds[1].map(|_| change.new) })
}

impl Diff {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let totals: Map<_, _> =
            self.totals.iter().map(|total| (total.key.into(), json!(total.change.map(pair)))).collect();
        let columns = self.kind.columns();
        let row = |function: &&Function| {
            let figures = columns.iter().map(|&column| {
                let is_known = self.totals[column.measure.index].change.is_some();
                (column.key.into(), json!(is_known.then(|| pair(function.change(column)))))
            });
            figures.chain([("name".into(), json!(function.name))]).collect::<Map<_, _>>()
        };
        let gaps = ["old", "new"].into_iter().zip(&self.gaps).flat_map(|(side, gaps)| {
            gaps.iter().map(move |gap| {
                let mut row = json!(gap);
                row["recording"] = side.into();
                row
            })
        });
        let report = json!({
            "old": self.sides[0].0,
            "new": self.sides[1].0,
            "complete": self.is_complete,
            "estimated": self.is_estimate,
            "gaps": gaps.collect::<Vec<_>>(),
            "notices": self.caveats,
            "exceeded": self.excesses,
            "unjudged": self.obstacles,
            "totals": totals,
            "functions": self.ranking(self.ranked[0]).iter().map(row).collect::<Vec<_>>(),
        });
        serde_json::to_writer_pretty(&mut *out, &report)?;
        writeln!(out)
    }
}
