//! Job control, under an interactive shell in a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Child;

use libtest_mimic::Trial;

use crate::records::{process_of, state};
use crate::support::{Scratch, wait_until};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

pub fn trials() -> Vec<Trial> {
    crate::trials![
        a_job_stops_continues_and_ends,
        so_does_a_command_that_makes_its_own_group,
        such_a_command_gets_ctrl_c_before_it_has_read,
        a_job_in_the_background_stops_to_read,
        a_command_that_stops_itself_gives_the_prompt_back,
    ]
}

struct Terminal {
    master: File,
    shell: Child,
    unread: String,
}

impl Terminal {
    fn open(scratch: &Scratch) -> Self {
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let master = File::options().read(true).write(true).custom_flags(flags).open("/dev/ptmx").unwrap();
        // SAFETY: neither call passes memory, and the second gives a new descriptor.
        let slave = unsafe {
            libc::unlockpt(master.as_raw_fd());
            File::from_raw_fd(libc::ioctl(
                master.as_raw_fd(),
                libc::TIOCGPTPEER,
                libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC,
            ))
        };
        scratch.write("reader.sh", "echo $$ > pid; echo ready; while read line; do echo \"read $line\"; done");
        let line = "exec env --default-signal PS1='prompt> ' setsid --wait --ctty bash --norc --noediting -i >&0 2>&0";
        let shell = scratch.command(line).stdin(slave).spawn().unwrap();
        let mut terminal = Self { master, shell, unread: String::new() };
        terminal.answers("", "prompt> ");
        terminal
    }

    /// Types `keys`, and reads up to `answer`.
    fn answers(&mut self, keys: &str, answer: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
        wait_until(&format!("{keys:?} brings {answer:?}"), || {
            let mut bytes = Vec::new();
            _ = self.master.read_to_end(&mut bytes);
            self.unread += &String::from_utf8_lossy(&bytes);
            self.unread.contains(answer)
        });
        self.unread = self.unread.split_once(answer).unwrap().1.into();
    }

    fn ends_by_ctrl_c(mut self) {
        self.answers(CTRL_C, "informer report");
        self.answers("", "prompt> ");
        self.answers("echo status $?; exit\n", "status 130");
        self.shell.wait().unwrap();
    }
}

fn stop_continue_and_end(scratch: &Scratch, wrapper: &str) {
    let mut terminal = Terminal::open(scratch);
    terminal.answers(&format!("informer time -- {wrapper} sh -c 'sh reader.sh; :'\n"), "ready");
    for round in ["one", "two"] {
        terminal.answers(&format!("{round}\n"), &format!("read {round}"));
        terminal.answers(CTRL_Z, "Stopped");
        terminal.answers("", "prompt> ");
        wait_until("the reader has stopped", || matches!(state(&scratch.read("pid")), Some('t' | 'T')));
        terminal.answers("fg\n", "reader.sh");
    }
    terminal.answers("last\n", "read last");
    terminal.ends_by_ctrl_c();
    assert_eq!(process_of(scratch, "sh")["signal"], libc::SIGINT);
}

fn a_job_stops_continues_and_ends(scratch: &Scratch) {
    stop_continue_and_end(scratch, "");
}

fn so_does_a_command_that_makes_its_own_group(scratch: &Scratch) {
    stop_continue_and_end(scratch, "timeout 600");
}

fn such_a_command_gets_ctrl_c_before_it_has_read(scratch: &Scratch) {
    let mut terminal = Terminal::open(scratch);
    terminal.answers("informer time -- timeout 600 sh -c 'echo $((6 * 7)); exec sleep 600'\n", "42");
    terminal.ends_by_ctrl_c();
}

fn a_job_in_the_background_stops_to_read(scratch: &Scratch) {
    let mut terminal = Terminal::open(scratch);
    terminal.answers("set -b; informer time -- sh reader.sh &\n", "Stopped");
    terminal.answers("fg\n", "reader.sh");
    terminal.answers("now\n", "read now");
    terminal.ends_by_ctrl_c();
}

fn a_command_that_stops_itself_gives_the_prompt_back(scratch: &Scratch) {
    let mut terminal = Terminal::open(scratch);
    terminal.answers("informer time -- sh -c 'kill -STOP $$; exec sh reader.sh'\n", "Stopped");
    terminal.answers("fg\n", "ready");
    terminal.ends_by_ctrl_c();
}
