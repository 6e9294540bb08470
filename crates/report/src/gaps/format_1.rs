//! Format 1 had no gaps. What it gave up on, it said in a notice, whose words are now fixed for good.

use model::{Gap, GapKind};

/// What a notice begins with, what follows the name in it, its kind, and whether the name is a module's path.
const NOTICES: [(&str, &str, GapKind, bool); 20] = {
    use GapKind::*;
    [
        ("This covers only the run's first part", "", Interval, false),
        ("This is only the last ", "", Interval, false),
        ("informer was stopped for a while", "", Interval, false),
        ("ptrace is not allowed here", "", Process, false),
        ("A child is left out: ", "", Process, false),
        ("A process that another tracer took over", "", Process, false),
        ("A process of ", " is recorded only in part: ", Process, false),
        ("No allocator was found in ", ", so its heap is not measured.", Process, false),
        ("The program ", " is not readable, so some of its figures are missing.", Process, true),
        ("Libraries that ", " loads are left untouched: ", Module, false),
        ("Part of ", " is recorded only until it made its own code writable: ", Module, true),
        ("", " is left untouched in a process: ", Module, true),
        ("", " is left untouched: ", Module, true),
        ("Some calls of ", " were not seen to return, ", Events, false),
        ("", " events were dropped, since an attached process never waits", Events, false),
        ("", " has no symbol, unwind entry or direct call, and is not traced.", Detail, false),
        ("Calls of ", " are seen only through what it calls: ", Detail, false),
        ("There is no room for more unwind tables", "", Stack, false),
        ("A process of ", " keeps informer's jumps in its code: ", Disturbance, false),
        ("", " ran without its privileges: ", Disturbance, true),
    ]
};

pub(crate) fn gap_of_notice(notice: &str) -> Option<Gap> {
    NOTICES.iter().find_map(|&(start, after_name, kind, names_module)| {
        let (name, _) = notice.strip_prefix(start)?.split_once(after_name)?;
        Some(Gap { module: names_module.then(|| name.into()), ..Gap::new(kind, notice) })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_gave_up_on_something_is_a_gap() {
        let scope = |notice| gap_of_notice(notice).map(|gap| (gap.kind, gap.module));
        assert_eq!(scope("/a b is left untouched: it is packed."), Some((GapKind::Module, Some("/a b".into()))));
        assert_eq!(
            scope("This covers only the run's first part, as --duration asked."),
            Some((GapKind::Interval, None))
        );
        assert_eq!(scope("--log a got no line: there is no file /a."), None);
    }
}
