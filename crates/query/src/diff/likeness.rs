//! Whether two runs did the same job, and were watched in the same way. Each difference is a clause, safe to print.

use model::Exit;
use recording::Source;
use text::{count, counted, escape};

use crate::error::Error;
use crate::merge::Run;

/// The one option that bears on the figures of processes.
const LET_GO: &str = "--let-go ";

/// One run that counted twice would hide the noise.
pub(super) fn require_distinct(side: &[Run]) -> Result<(), Error> {
    let mut pairs = side.iter().enumerate().flat_map(|(place, one)| side[..place].iter().map(move |it| (it, one)));
    pairs.find(|(one, other)| one.start == other.start).map_or(Ok(()), |(one, other)| {
        let (one, other) = (&one.path, &other.path);
        Err(Error::Refused(format!("{one:?} and {other:?} are the same run\n  Name each run of a side once.")))
    })
}

/// A whole message. The difference between such runs passes for noise.
pub(super) fn other_command(side: &[Run]) -> Option<String> {
    let other = side.iter().find(|run| run.start.command != side[0].start.command)?;
    Some(format!("{:?} and {:?} count as one side, but ran different commands.", side[0].path, other.path))
}

/// The reasons for which figures could differ, either way, between runs that do the same.
pub(super) fn differences_in_watching(source: Source, old: &Run, new: &Run) -> Vec<String> {
    let contrast = |verb: &str, nothing: &str, lists: [Vec<&str>; 2]| {
        let [old, new] = lists.each_ref().map(|list| if list.is_empty() { nothing.into() } else { list.join(" ") });
        let (old, new) = (escape(&old), escape(&new));
        let word = verb.rsplit(' ').next().unwrap_or(verb);
        (lists[0] != lists[1]).then(|| format!("the old recording is {verb} {old}, and the new one {word} {new}"))
    };
    let filters =
        [old, new].map(|run| run.filters.iter().map(String::as_str).filter(|_| source == Source::Calls).collect());
    let counts = |option: &&str| source != Source::Processes || option.starts_with(LET_GO);
    let known = old.start.options.as_ref().zip(new.start.options.as_ref());
    let options = known.map(|(old, new)| [old, new].map(|it| it.iter().map(String::as_str).filter(counts).collect()));
    let options = options.unwrap_or_default();
    let attached = (old.start.attached != new.start.attached).then(|| "only one of the recordings began midway".into());
    let differences =
        [contrast("filtered by", "nothing", filters), contrast("made with", "no options", options), attached];
    differences.into_iter().flatten().collect()
}

/// The reasons for which the new run's figures could be lower without its being better.
pub(super) fn work_left_out(old: &Run, new: &Run) -> Vec<String> {
    let ending = |run: &Run| {
        run.exit.map_or("was not seen to end".into(), |exit| match exit {
            Exit::Code(code) => format!("exited with status {code}"),
            Exit::Signal(_) => format!("was {exit}"),
        })
    };
    let has_failed = new.exit != old.exit && new.exit.is_some_and(|exit| exit != Exit::Code(0));
    let failure = has_failed.then(|| format!("the new run {}, and the old one {}", ending(new), ending(old)));
    let crashes = more("crashed", [old, new].map(|run| failures(run, Exit::is_crash)));
    let kills =
        more("died of SIGKILL, SIGXCPU or SIGXFSZ", [old, new].map(|run| failures(run, Exit::may_be_from_limit)));
    let outlived = more("outlived the command", [old.outlived, new.outlived])
        .map(|clause| format!("{clause} (record with --wait to see all that they do)"));
    [failure.or(crashes).or(kills), outlived].into_iter().flatten().collect()
}

/// It holds no threshold back, since `grep`, `test` and the probes of a build give their answers by failing.
pub(super) fn more_failures(old: &Run, new: &Run) -> Option<String> {
    more("failed", [old, new].map(|run| failures(run, |exit| !exit.is_crash() && !exit.may_be_from_limit())))
}

fn failures(run: &Run, is_of_kind: fn(Exit) -> bool) -> u64 {
    run.failures.iter().filter(|&&exit| is_of_kind(exit)).count() as u64
}

fn more(what: &str, [old, new]: [u64; 2]) -> Option<String> {
    (new > old).then(|| format!("{} {what} in the new run, and {} in the old one", counted(new, "process"), count(old)))
}
