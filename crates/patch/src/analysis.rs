//! What tools ask about a module's code: its functions, their exits, its system calls and its changes of stack.

use std::ops::Range;

use model::ModuleAddress;

use crate::arch::{Decode, Idioms, JumpKind, Native};
use crate::code::Code;
use crate::flow::ControlFlow;
use crate::listing::{Disassembly, Flow, Index, LARGEST_MODULE, Listing, NONE, mark};
use crate::parallel::in_shares;
use crate::site::Skip;
use crate::sweep::{Notable, Sweep};

const LEAST_FUNCTIONS_A_THREAD: usize = 1000;

/// A function with all of its parts.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub entry: ModuleAddress,
    /// Its place in `binary::Functions::list`, or `None` if it is known only from a call to it.
    pub described_by: Option<usize>,
    pub returns: Vec<ModuleAddress>,
    /// The jumps that leave it, or may do so.
    pub tail_jumps: Vec<ModuleAddress>,
    /// The functions, by their place in `Analysis::functions`, that it jumps or falls into.
    pub continues_in: Vec<usize>,
    /// The slots that it jumps through: of the global offset table, or pointer variables.
    pub continues_through: Vec<ModuleAddress>,
    /// It may jump to any function whose address is known.
    pub continues_anywhere: bool,
    /// Control reaches bytes in it that cannot be decoded, so it takes no site and its exits are not all known. Those
    /// bytes count among its `returns`.
    pub is_cut_short: bool,
    parts: Vec<Range<Index>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    Direct(ModuleAddress),
    /// Through this slot, with or without the procedure linkage table.
    Slot(ModuleAddress),
}

#[derive(Clone, Copy, Debug)]
pub struct SystemCall {
    pub address: ModuleAddress,
    /// The instruction that it returns to. Use `Trigger::FallThrough`, since branches may lead there too.
    pub after: Option<ModuleAddress>,
    pub number: Option<u64>,
}

/// A load of the stack pointer, as in `longjmp`, `swapcontext` or the landing of an exception.
#[derive(Clone, Copy, Debug)]
pub struct StackSwitch {
    pub before: ModuleAddress,
    /// The first instruction after the load and the pops that follow it.
    pub after: ModuleAddress,
    /// The old stack pointer is stored, so its frames live on.
    pub saves_old_stack: bool,
}

pub struct Analysis<'a> {
    /// In address order.
    pub functions: Vec<Function>,
    pub system_calls: Vec<SystemCall>,
    pub stack_switches: Vec<StackSwitch>,
    /// An instruction that uses the register through which a thread finds its block.
    pub block_register_use: Option<ModuleAddress>,
    pub(crate) code: &'a Code<'a>,
    pub(crate) flow: ControlFlow,
    function_of_piece: Vec<Option<usize>>,
}

impl Code<'_> {
    /// Whether an analysis might find a system call or a use of the block register. This takes a fraction of its time.
    pub fn may_concern_the_engine(&self) -> bool {
        self.pieces().into_iter().any(|piece| {
            let bytes = self.bytes_from(piece.start).get(..(piece.end - piece.start) as usize);
            Native::may_use_kernel_or_block(bytes.unwrap_or_default())
        })
    }
}

impl<'a> Analysis<'a> {
    pub fn of(code: &'a Code<'a>) -> Result<Self, Skip> {
        let sections = &code.functions.code;
        let extent =
            sections.first().zip(sections.last()).map(|(first, last)| first.start..last.end).unwrap_or_default();
        if extent.end - extent.start >= u64::from(LARGEST_MODULE) {
            return Err(Skip::ModuleTooLarge);
        }
        let mut sweep = Sweep::of(code, extent.start, |sweep, piece| Native::decode(sweep, code, piece, &extent));
        let flow = ControlFlow::of(code, &mut sweep);
        let mut analysis = Self {
            functions: Vec::new(),
            system_calls: Vec::new(),
            stack_switches: Vec::new(),
            block_register_use: None,
            function_of_piece: vec![None; flow.pieces.len()],
            code,
            flow,
        };
        analysis.gather_functions();
        let numbered: Vec<_> = std::mem::take(&mut analysis.functions).into_iter().enumerate().collect();
        let complete = |share: &[(usize, Function)]| -> Vec<_> {
            share.iter().map(|(place, function)| analysis.with_exits(*place, function.clone())).collect()
        };
        analysis.functions = in_shares(&numbered, LEAST_FUNCTIONS_A_THREAD, complete).into_iter().flatten().collect();
        let listing = &analysis.flow.listing;
        let reached = |what| sweep.all(what).filter(|&index| listing[index].has(mark::REACHED));
        let may_run = |&index: &Index| {
            listing[index].has(mark::REACHED) || analysis.flow.why_frozen(index) == Some(Skip::Undecodable)
        };
        let system_calls = sweep.all(Notable::SystemCall).filter(may_run);
        analysis.system_calls = system_calls.map(|index| analysis.system_call(index)).collect();
        analysis.stack_switches =
            reached(Notable::StackLoad).filter_map(|index| analysis.stack_switch(index)).collect();
        analysis.block_register_use = reached(Notable::BlockRegisterUse).next().map(|index| listing.address(index));
        Ok(analysis)
    }

    /// The place in `functions` of the one that holds `address`, in any of its parts.
    pub fn function_holding(&self, address: ModuleAddress) -> Option<usize> {
        self.function_of(self.listing().holding(address)?)
    }

    /// For each function, whether it is at one of these places in `functions`, or those jump or fall into it.
    pub fn continuations(&self, places: impl IntoIterator<Item = usize>) -> Vec<bool> {
        let (mut pending, mut is_reached) = (Vec::from_iter(places), vec![false; self.functions.len()]);
        while let Some(place) = pending.pop() {
            if !std::mem::replace(&mut is_reached[place], true) {
                pending.extend(&self.functions[place].continues_in);
            }
        }
        is_reached
    }

    pub fn with_continuations(&self, places: impl IntoIterator<Item = usize>) -> impl Iterator<Item = &Function> {
        let marked = self.functions.iter().zip(self.continuations(places));
        marked.filter_map(|(function, is_reached)| is_reached.then_some(function))
    }

    /// The place in `functions` of the one that starts at `entry`.
    pub fn function_at(&self, entry: ModuleAddress) -> Option<usize> {
        self.functions.binary_search_by_key(&entry, |function| function.entry).ok()
    }

    /// Every instruction of a function that control can reach.
    pub fn instructions(&self, function: &Function) -> impl Iterator<Item = ModuleAddress> {
        self.reached(function).map(|index| self.listing().address(index))
    }

    /// A function's calls and tail jumps whose callee is named in the instruction.
    pub fn calls(&self, function: &Function) -> impl Iterator<Item = (ModuleAddress, Callee)> {
        self.reached(function).filter_map(|index| Some((self.listing().address(index), self.callee(index)?)))
    }

    /// Whether a function makes calls that `calls` does not give.
    pub fn has_unnamed_callees(&self, function: &Function) -> bool {
        self.reached(function).any(|index| self.listing()[index].is_call() && self.callee(index).is_none())
    }

    /// Whether anything but a direct call or jump may lead to a function.
    pub fn is_pointed_at(&self, function: &Function) -> bool {
        self.listing().at(function.entry).is_none_or(|entry| self.listing()[entry].has(mark::PINNED))
    }

    /// Where the direct calls of a function return to.
    pub fn return_addresses(&self, function: &Function) -> impl Iterator<Item = ModuleAddress> {
        let listing = self.listing();
        let calls = listing.at(function.entry).into_iter().flat_map(|entry| listing.sources(entry));
        calls
            .filter(|&call| listing[call].is_call())
            .filter_map(|call| listing.after(call))
            .map(|next| listing.address(next))
    }

    /// The addresses that a function takes. Those of an IFUNC's resolver are its candidates.
    pub fn addresses_taken(&self, function: &Function) -> impl Iterator<Item = ModuleAddress> {
        function.parts.iter().flat_map(|part| self.flow.taken_by(part))
    }

    /// Whether a function calls through a table of methods at this offset.
    pub fn calls_method(&self, function: &Function, offset: u64) -> bool {
        let mut calls = self.reached(function).filter(|&index| self.listing()[index].flow == Flow::IndirectCall);
        calls.any(|index| Native::method_offset(self.disassembly(), index) == Some(offset))
    }

    /// Bytes of the code sections that are neither padding nor in any function.
    pub fn unexplained_bytes(&self) -> u64 {
        let listing = self.listing();
        let ends = [0].into_iter().chain(self.flow.pieces.iter().map(|piece| piece.instructions.end));
        let starts = self.flow.pieces.iter().map(|piece| piece.instructions.start).chain([listing.len()]);
        let outside = ends.zip(starts).flat_map(|(end, start)| end..start).map(|index| &listing[index]);
        outside
            .filter(|instruction| instruction.flow != Flow::Padding)
            .map(|instruction| u64::from(instruction.length))
            .sum()
    }

    pub(crate) fn listing(&self) -> &Listing {
        &self.flow.listing
    }

    pub(crate) fn function_of(&self, index: Index) -> Option<usize> {
        self.function_of_piece[self.flow.owner_of(index)?]
    }

    fn disassembly(&self) -> Disassembly<'_> {
        Disassembly { code: self.code, listing: self.listing() }
    }

    fn reached(&self, function: &Function) -> impl Iterator<Item = Index> {
        function.parts.iter().cloned().flatten().filter(|&index| self.listing()[index].has(mark::REACHED))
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

    fn gather_functions(&mut self) {
        for (place, piece) in self.flow.pieces.iter().enumerate() {
            if self.flow.listing[piece.instructions.start].has(mark::ENTRY) {
                self.function_of_piece[place] = Some(self.functions.len());
                let entry = self.flow.listing.address(piece.instructions.start);
                self.functions.push(Function { entry, described_by: piece.described_by, ..Function::default() });
            }
        }
        for piece in &self.flow.pieces {
            if let Some(function) = self.function_of_piece[piece.owner] {
                self.functions[function].parts.push(piece.instructions.clone());
            }
        }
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
        let saves_old_stack = Native::stack_switch(self.disassembly(), index, piece)?;
        let mut following = std::iter::successors(listing.after(index), |&next| listing.after(next));
        let after = following.find(|&next| !Native::is_pop(self.disassembly(), next))?;
        Some(StackSwitch { before: listing.address(index), after: listing.address(after), saves_old_stack })
    }
}
