//! The names of system calls, signals and errors, by their numbers.

use routine::instruction::{Condition, Operation, R0};
use routine::system_calls::system_calls;
use routine::types::Type;

use super::Compiler;
use super::values::{Place, Value};
use crate::refusal::Outcome;
use crate::syntax::Expression;

const LAST_ERROR: i32 = 133;
/// As `strsignal` describes them, from 1 on.
#[rustfmt::skip]
const SIGNALS: [&str; 31] = [
    "Hangup", "Interrupt", "Quit", "Illegal instruction", "Trace/breakpoint trap", "Aborted", "Bus error",
    "Floating point exception", "Killed", "User defined signal 1", "Segmentation fault", "User defined signal 2",
    "Broken pipe", "Alarm clock", "Terminated", "Stack fault", "Child exited", "Continued", "Stopped (signal)", "Stopped",
    "Stopped (tty input)", "Stopped (tty output)", "Urgent I/O condition", "CPU time limit exceeded",
    "File size limit exceeded", "Virtual timer expired", "Profiling timer expired", "Window changed", "I/O possible",
    "Power failure", "Bad system call",
];

impl<'a> Compiler<'a> {
    /// `syscall_name`, `signal_name` and `strerror`.
    pub(super) fn name_of_number(&mut self, function: &str, number: &'a Expression) -> Outcome<Value> {
        let (mut names, unknown): (Vec<String>, _) = match function {
            "syscall_name" => {
                let mut names = vec![String::new(); system_calls().last().map_or(0, |call| call.number as usize + 1)];
                system_calls().iter().for_each(|call| names[call.number as usize] = call.usual_name.into());
                (names, "Unknown syscall")
            }
            "signal_name" => {
                let named = |number| match number {
                    1..32 => SIGNALS[number - 1].into(),
                    34.. => format!("Real-time signal {}", number - 34),
                    _ => format!("Unknown signal {number}"),
                };
                ((0..=64).map(named).collect(), "N/A")
            }
            _ => {
                let text = |number| std::io::Error::from_raw_os_error(number).to_string();
                let plain = |text: String| text.split(" (os error").next().unwrap_or_default().into();
                let known = |text: String| if text.starts_with("Unknown error") { String::new() } else { text };
                ((0..=LAST_ERROR).map(text).map(plain).map(known).collect(), "Unknown error")
            }
        };
        names.push(String::new());
        names.iter_mut().filter(|name| name.is_empty()).for_each(|name| *name = unknown.into());
        let number = self.integer(number)?;
        let (number, positive) = (self.cast(number, &Type::integer(4, true))?, self.code.label());
        // System calls give errors as negative numbers.
        let drops_sign = function == "strerror";
        if let Place::Constant(number) = number.place {
            let index = if drops_sign { (number as i64).unsigned_abs() } else { number };
            return Ok(Value::text(names[(index as usize).min(names.len() - 1)].as_bytes(), false));
        }
        self.load(R0, &number)?;
        if drops_sign {
            self.code.branch(R0, Condition::GreaterOrEqual, 0, positive);
            self.code.compute(Operation::Negate, R0, 0);
        }
        self.code.bind(positive);
        self.choose_name(&names)
    }
}
