//! The shape of one function: its branches, its loops and its live registers.
//!
//! The order found here only makes the analysis quick and precise. Soundness does not depend on it.

use crate::instruction::{Atomic, FRAME, Instruction, Operand, Register};
use crate::{Diagnostic, Function};

const MAX_LOOP_NESTING: usize = 32;
/// How many instructions before a loop its count may be computed.
const PREAMBLE: usize = 48;

pub(super) struct Flow {
    /// Whether a branch leads to the instruction, so that paths may meet there.
    pub meeting: Vec<bool>,
    /// Each instruction's place in an order in which a loop's body precedes what follows the loop.
    pub rank: Vec<u32>,
    /// For the head of a loop, the place that follows its body.
    pub again: Vec<u32>,
    /// Whether the instruction is in no loop, and shortly before one.
    pub precedes_loop: Vec<bool>,
    /// A bit for each register that may be read before it is next written.
    pub live: Vec<u16>,
}

fn successors(code: &[Instruction], at: usize) -> impl Iterator<Item = usize> + use<> {
    let (next, target) = match code[at] {
        Instruction::Exit | Instruction::Unreachable(_) => (None, None),
        Instruction::Jump { target } => (None, Some(target)),
        Instruction::Branch { target, .. } => (Some(at + 1), Some(target)),
        _ => (Some(at + 1), None),
    };
    target.into_iter().chain(next)
}

/// The registers that an instruction reads, and those that it writes.
fn registers(instruction: &Instruction) -> (u16, u16) {
    let bit = |register: Register| 1u16 << register.index();
    let of = |operand| if let Operand::Register(register) = operand { bit(register) } else { 0 };
    match *instruction {
        Instruction::Compute { operation, to, with, .. } => {
            (of(with) | if operation.reads_destination() { bit(to) } else { 0 }, bit(to))
        }
        Instruction::Constant { to, .. }
        | Instruction::Map { to, .. }
        | Instruction::MapValue { to, .. }
        | Instruction::Optional(to)
        | Instruction::Function { to, .. } => (0, bit(to)),
        Instruction::Load { to, base, .. } | Instruction::Fetch { to, base, .. } => (bit(base), bit(to)),
        Instruction::Store { base, value, .. } => (bit(base) | of(value), 0),
        Instruction::Atomic { atomic, base, value, .. } => match atomic {
            Atomic::CompareExchange => (bit(base) | bit(value) | 1, 1),
            Atomic::Update { fetch: false, .. } => (bit(base) | bit(value), 0),
            _ => (bit(base) | bit(value), bit(value)),
        },
        Instruction::Jump { .. } | Instruction::Count(_) | Instruction::Forget { .. } | Instruction::Unreachable(_) => {
            (0, 0)
        }
        Instruction::Branch { left, right, .. } => (bit(left) | of(right), 0),
        Instruction::Call(_) => (0b11_1110, 0b11_1111),
        Instruction::Helper(helper) => (((1 << helper.arguments().len()) - 1) << 1, 0b11_1111),
        Instruction::Exit => (1, 0),
    }
}

impl Flow {
    pub fn new(function: &Function) -> Result<Self, Diagnostic> {
        let code = &function.code[..];
        let refuse = |at: usize, message: &str, help: &str| Err(super::refusal(function, at, message, help));
        if code.is_empty() {
            return refuse(0, "the function has no code", "compile it again");
        }
        let mut predecessors = vec![Vec::new(); code.len()];
        let mut meeting = vec![false; code.len()];
        for (at, instruction) in code.iter().enumerate() {
            if registers(instruction).1 >> FRAME.index() != 0 {
                return refuse(at, "this changes r10, the frame pointer", "copy it to another register first");
            }
            for next in successors(code, at) {
                let Some(list) = predecessors.get_mut(next) else {
                    return refuse(
                        at,
                        "this leads out of its function",
                        "end the function with `exit`, and branch only inside it",
                    );
                };
                list.push(at);
                meeting[next] |= matches!(instruction, Instruction::Jump { .. } | Instruction::Branch { .. });
            }
        }
        let (rank, again) = (vec![0; code.len()], vec![0; code.len()]);
        let mut flow =
            Self { meeting, rank, again, precedes_loop: vec![false; code.len()], live: liveness(code, &predecessors) };
        let mut order = Order { code, predecessors, scope: vec![0; code.len()], last_scope: 0, last_rank: 0 };
        match order.arrange(&mut flow, &[0], 0, 0) {
            Ok(()) => Ok(flow),
            Err(at) => refuse(at, &format!("loops nest more than {MAX_LOOP_NESTING} deep"), "simplify the function"),
        }
    }
}

fn liveness(code: &[Instruction], predecessors: &[Vec<usize>]) -> Vec<u16> {
    let mut live = vec![0u16; code.len()];
    let mut stale: Vec<usize> = (0..code.len()).collect();
    while let Some(at) = stale.pop() {
        let (read, written) = registers(&code[at]);
        let after = successors(code, at).fold(0, |after, next| after | live[next]);
        let before = read | (after & !written) | 1 << FRAME.index();
        if std::mem::replace(&mut live[at], before) != before {
            stale.extend(&predecessors[at]);
        }
    }
    live
}

/// Bourdoncle's weak topological order, by Kosaraju's search for strongly connected parts.
struct Order<'a> {
    code: &'a [Instruction],
    predecessors: Vec<Vec<usize>>,
    /// The set that each instruction is in at present.
    scope: Vec<u32>,
    last_scope: u32,
    last_rank: u32,
}

impl Order<'_> {
    fn fresh_scope(&mut self) -> u32 {
        self.last_scope += 1;
        self.last_scope
    }

    fn next_rank(&mut self) -> u32 {
        self.last_rank += 1;
        self.last_rank
    }

    /// Ranks what `roots` reach within `scope`.
    fn arrange(&mut self, flow: &mut Flow, roots: &[usize], scope: u32, depth: usize) -> Result<(), usize> {
        let visited = self.fresh_scope();
        let mut finished = Vec::new();
        let mut work: Vec<(usize, bool)> = roots.iter().map(|&root| (root, false)).collect();
        while let Some((at, leaving)) = work.pop() {
            if leaving {
                finished.push(at);
            } else if self.scope[at] == scope {
                self.scope[at] = visited;
                work.push((at, true));
                work.extend(successors(self.code, at).map(|next| (next, false)));
            }
        }
        let mut preamble = Vec::<usize>::new();
        for &head in finished.iter().rev() {
            if self.scope[head] != visited {
                continue;
            }
            let body = self.fresh_scope();
            self.scope[head] = u32::MAX;
            let (mut work, mut loops) = (vec![head], false);
            while let Some(at) = work.pop() {
                for &before in &self.predecessors[at] {
                    if self.scope[before] == visited {
                        self.scope[before] = body;
                        work.push(before);
                        loops = true;
                    }
                }
            }
            flow.rank[head] = self.next_rank();
            if loops && depth == MAX_LOOP_NESTING {
                return Err(head);
            } else if loops {
                flow.meeting[head] = true;
                self.arrange(flow, &successors(self.code, head).collect::<Vec<_>>(), body, depth + 1)?;
            }
            flow.again[head] = self.next_rank();
            if loops {
                preamble.drain(..).rev().take(PREAMBLE).for_each(|at| flow.precedes_loop[at] = true);
            } else if depth == 0 {
                preamble.push(head);
            }
        }
        Ok(())
    }
}
