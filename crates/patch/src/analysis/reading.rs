//! Reads functions, their exits, system calls and changes of stack from the flow of control.

use super::summary::{Callee, Details, Function, StackSwitch, Summary, SystemCall};
use crate::arch::{Idioms, JumpKind, Native};
use crate::code::Code;
use crate::flow::ControlFlow;
use crate::listing::{Disassembly, Flow, Index, Listing, NONE, mark};
use crate::parallel::in_shares;
use crate::site::Skip;
use crate::sweep::Notable;

const LEAST_FUNCTIONS_A_THREAD: usize = 1000;

pub(super) struct Reading<'a> {
    code: &'a Code<'a>,
    flow: &'a ControlFlow,
    /// Filled only for a summary.
    function_of_piece: Vec<Option<usize>>,
}

impl<'a> Reading<'a> {
    pub fn new(code: &'a Code<'a>, flow: &'a ControlFlow) -> Self {
        Self { code, flow, function_of_piece: Vec::new() }
    }

    pub fn summary(mut self) -> Summary {
        self.function_of_piece = vec![None; self.flow.pieces.len()];
        let numbered: Vec<_> = self.gather_functions().into_iter().enumerate().collect();
        let complete = |share: &[(usize, Function)]| -> Vec<_> {
            share.iter().map(|(place, function)| self.with_exits(*place, function.clone())).collect()
        };
        let (flow, listing) = (self.flow, self.listing());
        let reached = |what| flow.all(what).filter(|&index| listing[index].has(mark::REACHED));
        let may_run =
            |&index: &Index| listing[index].has(mark::REACHED) || flow.why_frozen(index) == Some(Skip::Undecodable);
        let unreached = flow.all(Notable::SystemCall).filter(|index| !may_run(index));
        let extents = flow.pieces.iter().filter_map(|piece| {
            let end = listing.base + listing[piece.instructions.end - 1].end().into();
            Some((listing.address(piece.instructions.start)..end, self.function_of_piece[piece.owner]?))
        });
        Summary {
            functions: in_shares(&numbered, LEAST_FUNCTIONS_A_THREAD, complete).into_iter().flatten().collect(),
            system_calls: flow.all(Notable::SystemCall).filter(may_run).map(|index| self.system_call(index)).collect(),
            unreached_system_calls: unreached
                .map(|index| Native::system_call_number(self.disassembly(), index))
                .collect(),
            stack_switches: reached(Notable::StackLoad).filter_map(|index| self.stack_switch(index)).collect(),
            block_register_use: reached(Notable::BlockRegisterUse).next().map(|index| listing.address(index)),
            thread_pointer_writes: (flow.all(Notable::ThreadPointerWrite).filter(may_run))
                .filter_map(|at| Some((listing.address(at), Native::new_thread_pointer(self.disassembly(), at)?)))
                .collect(),
            unexplained_bytes: self.unexplained_bytes(),
            is_partial: flow.is_partial,
            extents: extents.collect(),
        }
    }

    pub fn details(&self, function: &Function) -> Details {
        let listing = self.listing();
        let (mut calls, mut has_unnamed_callees, mut method_offsets) = (Vec::new(), false, Vec::new());
        for index in self.reached(function) {
            match self.callee(index) {
                Some(callee) => calls.push((listing.address(index), callee)),
                None => has_unnamed_callees |= listing[index].is_call(),
            }
            if listing[index].flow == Flow::IndirectCall {
                method_offsets.extend(Native::method_offset(self.disassembly(), index));
            }
        }
        let callers = listing.at(function.entry).into_iter().flat_map(|entry| listing.sources(entry));
        let after_calls = callers.filter(|&call| listing[call].is_call()).filter_map(|call| listing.after(call));
        Details {
            calls,
            has_unnamed_callees,
            return_addresses: after_calls.map(|next| listing.address(next)).collect(),
            addresses_taken: function.parts.iter().flat_map(|part| self.flow.taken_by(part)).collect(),
            method_offsets,
        }
    }

    fn unexplained_bytes(&self) -> u64 {
        let listing = self.listing();
        let ends = [0].into_iter().chain(self.flow.pieces.iter().map(|piece| piece.instructions.end));
        let starts = self.flow.pieces.iter().map(|piece| piece.instructions.start).chain([listing.len()]);
        let outside = ends.zip(starts).flat_map(|(end, start)| end..start).map(|index| &listing[index]);
        outside
            .filter(|instruction| instruction.flow != Flow::Padding)
            .map(|instruction| u64::from(instruction.length))
            .sum()
    }

    fn listing(&self) -> &'a Listing {
        &self.flow.listing
    }

    fn function_of(&self, index: Index) -> Option<usize> {
        self.function_of_piece[self.flow.owner_of(index)?]
    }

    fn disassembly(&self) -> Disassembly<'_> {
        Disassembly { code: self.code, listing: self.listing() }
    }

    fn reached(&self, function: &Function) -> impl Iterator<Item = Index> {
        self.flow.reached(&function.parts)
    }

    fn callee(&self, index: Index) -> Option<Callee> {
        let (listing, instruction) = (self.listing(), &self.listing()[index]);
        match () {
            _ if instruction.goes_through_slot() => Some(Callee::Slot(listing.operand(index))),
            _ if !instruction.is_direct() => None,
            _ if instruction.target == NONE => {
                Native::linkage_slot(self.disassembly(), listing.operand(index)).map(Callee::Slot)
            }
            _ => listing[instruction.target].has(mark::ENTRY).then(|| Callee::Direct(listing.operand(index))),
        }
    }

    fn gather_functions(&mut self) -> Vec<Function> {
        let mut functions = Vec::new();
        for (place, piece) in self.flow.pieces.iter().enumerate() {
            if self.flow.listing[piece.instructions.start].has(mark::ENTRY) {
                self.function_of_piece[place] = Some(functions.len());
                let entry = self.flow.listing.address(piece.instructions.start);
                let (described_by, is_pointed_at) =
                    (piece.described_by, self.flow.is_pointed_at(piece.instructions.start));
                functions.push(Function { entry, described_by, is_pointed_at, ..Function::default() });
            }
        }
        for piece in &self.flow.pieces {
            if let Some(function) = self.function_of_piece[piece.owner] {
                functions[function].parts.push(piece.instructions.clone());
            }
        }
        functions
    }

    fn with_exits(&self, place: usize, mut function: Function) -> Function {
        let listing = self.listing();
        for part in function.parts.clone() {
            let undecodable = &self.flow.undecodable[self.flow.undecodable.partition_point(|&at| at < part.start)..];
            if let Some(&first) = undecodable.first().filter(|first| part.contains(first)) {
                (function.is_cut_short, function.continues_anywhere) = (true, true);
                function.returns.push(listing.address(first));
            }
            let may_leave = |index: Index| listing[index].flow != Flow::Next || index + 1 == part.end;
            for index in part.clone().filter(|&index| may_leave(index) && listing[index].has(mark::REACHED)) {
                let instruction = &listing[index];
                let elsewhere = |target: Index| self.function_of(target).filter(|&other| other != place);
                if index + 1 == part.end && instruction.falls_through() {
                    let mut following = std::iter::successors(listing.after(index), |&next| listing.after(next));
                    function
                        .continues_in
                        .extend(following.find_map(|next| self.function_of(next)).filter(|&other| other != place));
                }
                let stays = part.contains(&instruction.target);
                match instruction.flow {
                    Flow::Return => function.returns.push(listing.address(index)),
                    // A retpoline calls into itself and returns to its real target.
                    Flow::Call if stays && !listing[instruction.target].has(mark::ENTRY) => {
                        function.continues_anywhere = true
                    }
                    Flow::Jump | Flow::Branch | Flow::IndirectJump if !stays => {
                        if let Some(Callee::Slot(slot)) = self.callee(index) {
                            function.continues_through.push(slot);
                        } else if instruction.flow == Flow::IndirectJump {
                            function.continues_anywhere = true;
                            if Native::jump_kind(self.disassembly(), index) == JumpKind::Computed {
                                continue;
                            }
                        } else if let Some(other) = elsewhere(instruction.target) {
                            function.continues_in.push(other);
                        } else {
                            continue;
                        }
                        function.tail_jumps.push(listing.address(index));
                    }
                    _ => {}
                }
            }
        }
        function.calls_without_frame = Native::calls_without_frame(self.disassembly(), self.reached(&function));
        function.continues_in.sort_unstable();
        function.continues_in.dedup();
        function
    }

    fn system_call(&self, index: Index) -> SystemCall {
        let listing = self.listing();
        let (address, number) = (listing.address(index), Native::system_call_number(self.disassembly(), index));
        // musl's cancellable call has only a `ret` after it, whose address is taken, with no room for a jump. Its one
        // caller sees the same registers.
        let in_caller = || {
            let is_marked_return =
                |&next: &Index| listing[next].flow == Flow::Return && listing[next].has(mark::PINNED | mark::ENTRY);
            listing.after(index).filter(|_| number.is_none()).filter(is_marked_return)?;
            // Without symbols, the routine passes for a part of the function before it.
            let above = |&below: &Index| listing.before(below).filter(|&above| listing[above].falls_through());
            let mut sources = std::iter::successors(Some(index), above).flat_map(|place| listing.sources(place));
            let call = sources.next().filter(|&call| listing[call].is_call() && sources.next().is_none())?;
            listing.after(call).map(|next| listing.address(next))
        };
        let next = listing.after(index).filter(|&next| !listing[next].has(mark::ENTRY));
        SystemCall { address, after: in_caller().or(next.map(|next| listing.address(next))), number }
    }

    fn stack_switch(&self, index: Index) -> Option<StackSwitch> {
        let listing = self.listing();
        let piece = self.flow.pieces[self.flow.piece_of(index)?].instructions.clone();
        let saves_old_stack = Native::stack_switch(self.disassembly(), index, piece.clone())?;
        let mut following = std::iter::successors(listing.after(index), |&next| listing.after(next));
        let after = following.find(|&next| !Native::is_pop(self.disassembly(), next))?;
        let follows_save = |&call: &Index| {
            self.flow
                .all(Notable::StackSave)
                .any(|save| save < call && self.flow.piece_of(save) == self.flow.piece_of(call))
        };
        let saving_call = listing.sources(piece.start).find(follows_save).map(|call| listing.address(call));
        Some(StackSwitch {
            before: listing.address(index),
            after: listing.address(after),
            saves_old_stack,
            saving_call,
        })
    }
}
