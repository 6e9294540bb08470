//! Whether two runs did the same job, and were watched in the same way.

use recording::Exit;

use crate::merge::{Kind, Run};
use crate::text::{counted, harmless};

/// Each is a reason for which the new run's figures could be lower without its being better, as a clause.
pub(super) fn differences(kind: Kind, old: &Run, new: &Run) -> Vec<String> {
    let ending = |run: &Run| {
        run.exit.map_or("was not seen to end".into(), |exit| match exit {
            Exit::Code(code) => format!("exited with status {code}"),
            Exit::Signal(_) => format!("was {exit}"),
        })
    };
    let has_failed = new.exit != old.exit && new.exit.is_some_and(|exit| exit != Exit::Code(0));
    let failure = has_failed.then(|| format!("the new run {}, and the old one {}", ending(new), ending(old)));
    let crashes = (new.crashed > old.crashed).then(|| {
        format!("{} crashed in the new run, and {} in the old one", counted(new.crashed, "process"), old.crashed)
    });
    let filters = |run: &Run| if run.filters.is_empty() { "nothing".into() } else { run.filters.join(" ") };
    let filtered = (kind == Kind::Calls && old.filters != new.filters).then(|| {
        format!(
            "the old recording is filtered by {}, and the new one by {}",
            harmless(&filters(old)),
            harmless(&filters(new))
        )
    });
    let attached = (old.start.attached != new.start.attached).then(|| "only one of the recordings began midway".into());
    [failure.or(crashes), filtered, attached].into_iter().flatten().collect()
}
