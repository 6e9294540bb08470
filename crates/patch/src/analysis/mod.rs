//! What tools ask about a module's code: its functions, their exits, its system calls and its changes of stack.

mod reading;
mod summary;

use std::ops::Deref;
use std::sync::OnceLock;

use model::ModuleAddress;

use self::reading::Reading;
use self::summary::Details;
pub use self::summary::{Callee, Function, StackSwitch, Summary, SystemCall};
use crate::code::{Code, Selection};
use crate::flow::ControlFlow;
use crate::listing::LARGEST_MODULE;
use crate::plan::Plan;
use crate::planner;
use crate::site::{Site, Skip, Trigger};

pub struct Analysis<'a> {
    summary: Summary,
    pub(crate) code: &'a Code<'a>,
    /// After `resume`, the code is decoded only if something is asked that the summary cannot answer.
    flow: OnceLock<ControlFlow>,
}

impl Deref for Analysis<'_> {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}

/// Places as many of the sites as is safe. Those at one address with one trigger run in the order given.
pub fn plan(analysis: &Analysis<'_>, sites: &[Site]) -> Plan {
    planner::plan(analysis.code, analysis.flow(), sites)
}

impl<'a> Analysis<'a> {
    /// With a `Code::focus`, it decodes the rest of the module only if the functions there need that to take sites.
    pub fn of(code: &'a Code<'a>) -> Result<Self, Skip> {
        let extent = code.extent();
        if extent.end - extent.start >= u64::from(LARGEST_MODULE) {
            return Err(Skip::ModuleTooLarge);
        }
        let with = |selection: Option<&Selection>| {
            let flow = ControlFlow::of(code, selection);
            Self { summary: Reading::new(code, &flow).summary(), code, flow: flow.into() }
        };
        let partial = Selection::of(code).map(|selection| with(Some(&selection)));
        Ok(partial.filter(Self::serves_its_focus).unwrap_or_else(|| with(None)))
    }

    /// Goes on from the summary of an analysis of the same code.
    pub fn resume(code: &'a Code<'a>, summary: Summary) -> Self {
        Self { summary, code, flow: OnceLock::new() }
    }

    /// That of its code, if the analysis was limited to it.
    pub fn focus(&self) -> Option<&[ModuleAddress]> {
        self.code.focus.as_deref().filter(|_| self.is_partial)
    }

    /// Whether the code has been decoded, so that the summary may have grown since `resume`.
    pub fn has_decoded(&self) -> bool {
        self.flow.get().is_some()
    }

    /// Room for a jump may have to be made in the functions around, or by redirecting the callers.
    fn serves_its_focus(&self) -> bool {
        let focus = self.code.focus.iter().flatten();
        let Some(places) = focus.clone().map(|&at| self.function_holding(at)).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let site = |trigger| move |address| Site { address, trigger, routine: 0, argument: 0, quick: None };
        let mut sites = Vec::new();
        for function in self.with_continuations(places) {
            sites.push(site(Trigger::Entry)(function.entry));
            sites.extend(function.returns.iter().copied().map(site(Trigger::Always)));
        }
        let instructions = focus.copied().filter(|&address| self.flow().listing.at(address).is_some());
        sites.extend(instructions.map(site(Trigger::Always)));
        sites.extend(self.system_calls.iter().filter_map(|call| call.after).map(site(Trigger::FallThrough)));
        plan(self, &sites).outcomes.iter().all(Result::is_ok)
    }

    /// The place in `functions` of the one that holds `address`, in any of its parts.
    pub fn function_holding(&self, address: ModuleAddress) -> Option<usize> {
        let (range, function) = self.extents.get(self.extents.partition_point(|(range, _)| range.end <= address))?;
        range.contains(&address).then_some(*function)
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
        let flow = self.flow();
        flow.reached(&function.parts).map(|index| flow.listing.address(index))
    }

    /// A function's calls and tail jumps whose callee is named in the instruction.
    pub fn calls(&self, function: &Function) -> impl Iterator<Item = (ModuleAddress, Callee)> {
        self.details(function).calls.iter().copied()
    }

    /// Whether a function makes calls that `calls` does not give.
    pub fn has_unnamed_callees(&self, function: &Function) -> bool {
        self.details(function).has_unnamed_callees
    }

    /// Whether anything but a direct call or jump may lead to a function.
    pub fn is_pointed_at(&self, function: &Function) -> bool {
        function.is_pointed_at
    }

    /// Where the direct calls of a function return to. A partial analysis does not know them all.
    pub fn return_addresses(&self, function: &Function) -> impl Iterator<Item = ModuleAddress> {
        self.details(function).return_addresses.iter().copied()
    }

    /// The addresses that a function takes. Those of an IFUNC's resolver are its candidates.
    pub fn addresses_taken(&self, function: &Function) -> impl Iterator<Item = ModuleAddress> {
        self.details(function).addresses_taken.iter().copied()
    }

    /// Whether a function calls through a table of methods at this offset.
    pub fn calls_method(&self, function: &Function, offset: u64) -> bool {
        self.details(function).method_offsets.contains(&offset)
    }

    fn details<'f>(&self, function: &'f Function) -> &'f Details {
        function.details.get_or_init(|| Box::new(Reading::new(self.code, self.flow()).details(function)))
    }

    fn flow(&self) -> &ControlFlow {
        let selection = || self.is_partial.then(|| Selection::of(self.code)).flatten();
        self.flow.get_or_init(|| ControlFlow::of(self.code, selection().as_ref()))
    }
}
