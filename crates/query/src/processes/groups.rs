//! Processes that share a row: those of one program, and siblings in the tree.

use rustc_hash::FxHashMap;

use super::figures::{Amount, Figures, Order};
use super::model::Processes;

#[derive(Clone, Copy, Default)]
pub struct ProgramRow {
    pub figures: Figures,
    pub forks: u64,
    /// Memory and bytes are known for a whole process, and go to the last program that it ran.
    pub was_last: bool,
}

impl ProgramRow {
    pub fn plus(self, other: Self) -> Self {
        let (forks, was_last) = (self.forks + other.forks, self.was_last || other.was_last);
        Self { figures: self.figures.plus(other.figures), forks, was_last }
    }
}

pub struct Siblings {
    pub members: Vec<usize>,
    pub figures: Figures,
    /// It stands for the siblings past the limit on rows.
    pub is_rest: bool,
}

impl Processes {
    /// In the order of `program_names`.
    pub fn programs(&self) -> Vec<ProgramRow> {
        let mut rows = vec![ProgramRow { figures: self.unseen(), ..ProgramRow::default() }; self.program_names.len()];
        for node in &self.nodes {
            for (place, stage) in node.stages.iter().enumerate() {
                let next = node.stages.get(place + 1);
                let wall_ns = next.map_or(node.end_ns, |next| next.start_ns).saturating_sub(stage.start_ns);
                let figures = Figures {
                    runs: u64::from(!node.is_fork),
                    start_ns: stage.start_ns,
                    user: stage.user,
                    system: stage.system,
                    wall: Amount::new(Some(wall_ns), next.is_some() || !node.is_cut_off),
                    ..if next.is_none() { node.figures } else { Figures::default() }
                };
                let row = ProgramRow { figures, forks: u64::from(node.is_fork), was_last: next.is_none() };
                rows[stage.program] = rows[stage.program].plus(row);
            }
        }
        rows
    }

    /// Unless `unfolded`, those that ran the same program share a row.
    pub fn group(
        &self,
        siblings: Vec<usize>,
        unfolded: bool,
        order: Option<Order>,
        limit: Option<usize>,
    ) -> Vec<Siblings> {
        let nodes = &self.nodes;
        let mut groups: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        for sibling in siblings {
            let kind = if unfolded { sibling } else { nodes[sibling].main_stage().program };
            groups.entry((kind, nodes[sibling].is_fork)).or_default().push(sibling);
        }
        let row = |members: Vec<usize>, is_rest| {
            let figures = members.iter().fold(Figures::default(), |sum, &member| sum.plus(nodes[member].figures));
            Siblings { members, figures, is_rest }
        };
        let mut rows: Vec<_> = groups.into_values().map(|members| row(members, false)).collect();
        let order = order.unwrap_or(if unfolded { Order::Start } else { Order::Inclusive });
        rows.sort_by_key(|row| (row.figures.rank(order), &nodes[row.members[0]].main_stage().command, row.members[0]));
        if let Some(limit) = limit.filter(|&limit| limit < rows.len()) {
            let rest = rows.drain(limit..).flat_map(|row| row.members).collect();
            rows.push(row(rest, true));
        }
        rows
    }
}
