//! A routine as blocks of values, each of which is assigned once.

use std::ops::Range;

use crate::instruction::{Atomic, Condition, Objection, Operation, Size};
use crate::meaning::{Address, Service};

/// The number of a value.
pub(super) type Id = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Comparison {
    pub condition: Condition,
    pub wide: bool,
    pub operands: [Id; 2],
}

impl Comparison {
    pub fn negated(self) -> Self {
        Self { condition: self.condition.negated(), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Constant(u64),
    Address(Address),
    Argument(usize),
    /// One operand for each predecessor of its block.
    Phi(Vec<Id>),
    Compute(Operation, bool, [Id; 2]),
    Insert(Size, [Id; 2]),
    Select(Comparison, [Id; 2]),
    /// At a distance from an address.
    Load(Size, Id, i32),
    /// The address, and then what is stored.
    Store(Size, [Id; 2], i32),
    /// The address, the operand and the expected value.
    Atomic(Atomic, bool, [Id; 3]),
    Expect(Comparison, &'static Objection),
    Call(Service, Vec<Id>),
    /// The stack below this place is dead.
    Release(i64),
}

impl Value {
    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Id> {
        let (first, second): (&mut [Id], &mut [Id]) = match self {
            Self::Constant(_) | Self::Address(_) | Self::Argument(_) | Self::Release(_) => (&mut [], &mut []),
            Self::Phi(operands) | Self::Call(_, operands) => (operands, &mut []),
            Self::Compute(_, _, operands) | Self::Insert(_, operands) | Self::Store(_, operands, _) => {
                (operands, &mut [])
            }
            Self::Select(comparison, operands) => (operands, &mut comparison.operands),
            Self::Load(_, address, _) => (std::slice::from_mut(address), &mut []),
            Self::Atomic(_, _, operands) => (operands, &mut []),
            Self::Expect(comparison, _) => (&mut comparison.operands, &mut []),
        };
        first.iter_mut().chain(second)
    }

    pub fn operands(&self) -> Vec<Id> {
        self.clone().operands_mut().map(|id| *id).collect()
    }

    /// Whether it is made anew wherever it is used.
    pub fn is_literal(&self) -> bool {
        matches!(self, Self::Constant(_) | Self::Address(_))
    }
}

#[derive(Clone, Debug, Default)]
pub(super) enum End {
    To(usize),
    Branch(Comparison, usize, usize),
    Switch(Id, Vec<(Address, usize)>),
    Return(Id),
    #[default]
    Abandon,
}

impl End {
    pub fn operands_mut(&mut self) -> &mut [Id] {
        match self {
            Self::Branch(comparison, ..) => &mut comparison.operands,
            Self::Switch(value, _) | Self::Return(value) => std::slice::from_mut(value),
            Self::To(_) | Self::Abandon => &mut [],
        }
    }

    pub fn operands(&self) -> Vec<Id> {
        self.clone().operands_mut().into()
    }
}

pub(super) struct Block {
    pub predecessors: Vec<usize>,
    /// Its place in a walk of the tree of dominators, and those of the blocks below it.
    pub dominated: Range<usize>,
    /// Its phis come first.
    pub values: Vec<Id>,
    pub end: End,
    /// Of its last instruction.
    pub site: Address,
}

pub(super) struct Node {
    pub value: Value,
    pub block: usize,
    /// The instruction that it comes from.
    pub site: Address,
    /// The bits above these are zero.
    pub bits: u32,
}

/// The blocks are in reverse postorder, so each comes after all its predecessors but those that close a loop.
#[derive(Default)]
pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub blocks: Vec<Block>,
}

impl std::ops::Index<Id> for Graph {
    type Output = Value;

    fn index(&self, id: Id) -> &Value {
        &self.nodes[id].value
    }
}

impl Graph {
    pub fn constant(&self, id: Id) -> Option<u64> {
        if let Value::Constant(number) = self[id] { Some(number) } else { None }
    }

    pub fn address(&self, id: Id) -> Option<Address> {
        if let Value::Address(address) = self[id] { Some(address) } else { None }
    }

    pub fn dominates(&self, earlier: usize, block: usize) -> bool {
        self.blocks[earlier].dominated.contains(&self.blocks[block].dominated.start)
    }

    /// For each value, itself or one that it always equals. A phi of one value and itself is that value.
    pub fn stand_ins(&self) -> Vec<Id> {
        let mut stand_ins: Vec<Id> = (0..self.nodes.len()).collect();
        let resolved = |stand_ins: &[Id], mut id: Id| {
            while stand_ins[id] != id {
                id = stand_ins[id];
            }
            id
        };
        let mut phis: Vec<Id> = (0..self.nodes.len()).filter(|&id| matches!(self[id], Value::Phi(_))).collect();
        let mut count = usize::MAX;
        while std::mem::replace(&mut count, phis.len()) != phis.len() {
            phis.retain(|&phi| {
                let mut others =
                    self[phi].operands().into_iter().map(|id| resolved(&stand_ins, id)).filter(|&id| id != phi);
                let only = others.next().filter(|&first| others.all(|id| id == first));
                stand_ins[phi] = only.unwrap_or(phi);
                only.is_none()
            });
        }
        (0..self.nodes.len()).map(|id| resolved(&stand_ins, id)).collect()
    }

    /// As Cooper, Harvey and Kennedy do it.
    pub fn find_dominators(&mut self) {
        const UNKNOWN: usize = usize::MAX;
        let mut dominators: Vec<usize> =
            (0..self.blocks.len()).map(|block| if block == 0 { 0 } else { UNKNOWN }).collect();
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (number, block) in self.blocks.iter().enumerate().skip(1) {
                let common = |mut one: usize, mut other: usize| {
                    while one != other {
                        (one, other) = (dominators[one.max(other)], one.min(other));
                    }
                    one
                };
                let known = block.predecessors.iter().copied().filter(|&it| dominators[it] != UNKNOWN);
                let nearest = known.reduce(common).unwrap_or(0);
                has_changed |= std::mem::replace(&mut dominators[number], nearest) != nearest;
            }
        }
        let (mut sizes, mut free) = (vec![1; dominators.len()], vec![1; dominators.len()]);
        (1..sizes.len()).rev().for_each(|block| sizes[dominators[block]] += sizes[block]);
        self.blocks[0].dominated = 0..sizes[0];
        for block in 1..sizes.len() {
            let start = free[dominators[block]];
            (free[dominators[block]], free[block]) = (start + sizes[block], start + 1);
            self.blocks[block].dominated = start..start + sizes[block];
        }
    }
}
