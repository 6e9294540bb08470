//! The one reader of a thread's events. It checks them, keeps the stack, and hands on whole calls.

use recording::calls::{Decoder, Event, Leave};
use recording::{Chunk, Error};

use crate::contents::Contents;

/// One stretch of a function on a thread's stack.
#[derive(Clone, Copy)]
pub struct Call {
    /// The number of a function that the recording has.
    pub function: u32,
    /// It is no new call: its stack was resumed, or it began before the events that are here.
    pub is_resumed: bool,
    pub start_ns: u64,
    /// How many frames its thread had opened before.
    pub ordinal: u64,
}

#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// A tail call has the frame of its caller, which has just been left.
    Enter {
        call: Call,
        is_tail_call: bool,
    },
    /// A call that is replaced gives its frame to the tail call that comes next.
    Leave {
        call: Call,
        how: Leave,
        is_replaced: bool,
    },
    /// Those of the innermost call, with its function.
    Arguments(u32, &'a [u8]),
    Result(u32, &'a [u8]),
    Output {
        descriptor: u8,
        text: &'a [u8],
    },
    Signal(i32),
    Switch {
        inferred: bool,
    },
    /// The thread ends, by this signal unless it is 0.
    End {
        signal: i32,
    },
}

#[derive(Default)]
struct Thread {
    stack: Vec<Call>,
    time_ns: u64,
    opened: u64,
}

/// Takes the chunks of one recording. Each thread's must come in their order.
#[derive(Default)]
pub struct Walker {
    threads: Vec<Thread>,
}

/// One chunk, ready to be walked.
pub struct Walk<'a> {
    /// The number of a thread that the recording has.
    pub thread: usize,
    events: Decoder<'a>,
    state: &'a mut Thread,
    functions: usize,
}

impl Walker {
    pub fn resume<'a>(&'a mut self, contents: &Contents, chunk: &'a Chunk) -> Result<Walk<'a>, Error> {
        self.threads.resize_with(contents.threads.len(), Thread::default);
        let events = Decoder::new(chunk)?;
        let thread = events.thread as usize;
        let state =
            self.threads.get_mut(thread).ok_or_else(|| Error::Malformed("calls come before their thread".into()))?;
        Ok(Walk { thread, events, state, functions: contents.functions.len() })
    }

    /// Ends the calls that a cut recording leaves open in a thread, at its last event.
    pub fn finish(&mut self, thread: usize, mut visit: impl FnMut(u64, Step)) {
        let Some(Thread { stack, time_ns, .. }) = self.threads.get_mut(thread) else { return };
        while let Some(call) = stack.pop() {
            visit(*time_ns, Step::Leave { call, how: Leave::Unfinished, is_replaced: false });
        }
    }
}

impl<'a> Walk<'a> {
    /// Gives each step with its time, up to an event that makes no sense. Times never go back, and calls nest.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(u64, Step<'a>)) -> Result<(), Error> {
        let mut thread = std::mem::take(self.state);
        let walked = self.events.for_each(
            #[inline(always)]
            |time_ns, event| {
                thread.time_ns = (time_ns >= thread.time_ns).then_some(time_ns)?;
                match event {
                    Event::Enter(function) | Event::Reopen(function) | Event::Replace(function) => {
                        ((function as usize) < self.functions).then_some(())?;
                        let is_tail_call = matches!(event, Event::Replace(_));
                        if is_tail_call {
                            let call = thread.stack.pop()?;
                            visit(time_ns, Step::Leave { call, how: Leave::Returned, is_replaced: true });
                        }
                        let is_resumed = matches!(event, Event::Reopen(_));
                        let call = Call { function, is_resumed, start_ns: time_ns, ordinal: thread.opened };
                        thread.opened += 1;
                        thread.stack.push(call);
                        visit(time_ns, Step::Enter { call, is_tail_call });
                    }
                    Event::Leave(how) => {
                        visit(time_ns, Step::Leave { call: thread.stack.pop()?, how, is_replaced: false })
                    }
                    Event::Arguments(bytes) => visit(time_ns, Step::Arguments(thread.stack.last()?.function, bytes)),
                    Event::Result(bytes) => visit(time_ns, Step::Result(thread.stack.last()?.function, bytes)),
                    Event::Output { descriptor, text } => visit(time_ns, Step::Output { descriptor, text }),
                    Event::Signal(number) => visit(time_ns, Step::Signal(number)),
                    Event::Switch { inferred } => visit(time_ns, Step::Switch { inferred }),
                    Event::End { signal } => visit(time_ns, Step::End { signal }),
                }
                Some(())
            },
        );
        // There may be very many threads, most of which have ended.
        if thread.stack.is_empty() {
            thread.stack = Vec::new();
        }
        *self.state = thread;
        walked
    }
}
