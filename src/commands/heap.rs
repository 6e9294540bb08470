//! `informer heap`

mod call_log;
mod watching;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use model::Exit;
use query::Contents;
use query::leaks::Verdict;
use recording::filter::Pattern;
use report::stacks::{self, View};
use text::{counted, escape_message, size};
use tools::heap::{CallLog, Choice, Options, Pool, Suppressions};

use self::call_log::Printer;
use self::watching::Watcher;
use crate::aim::spelled;
use crate::recorded::{Gathered, Recording, exit_as, say_caveats};
use crate::terminal::{palette, say};

/// As LeakSanitizer's.
const LEAKED: u8 = 23;
const LARGEST_SAMPLE: u64 = 1 << 40;

/// Record who allocates, what grows, what is alive at the peak, and what leaks
#[derive(clap::Args)]
pub struct Arguments {
    /// Record one allocation for about every SIZE bytes, such as 512K, and give estimates
    #[arg(long, value_name = "SIZE", value_parser = parse_sample, conflicts_with_all = ["fail_on_leak", "suppressions", "judged", "excused"])]
    sample: Option<u64>,
    /// Show a table of what is live and what grows while the program runs. SIGUSR1 scans for lost memory at any time
    #[arg(long, conflicts_with = "log")]
    live: bool,
    /// Print each call of the allocator to standard error
    #[arg(long)]
    log: bool,
    /// Also record a pool's own functions; :N says which argument is the size or the block [default: the first]
    #[arg(long = "pool", value_name = "ALLOC[:N],FREE[:N]", value_parser = parse_pool)]
    pools: Vec<(String, Pool)>,
    /// Exit with status 23 if the command succeeds but a judged program has lost memory, and with 125 if that is not known
    #[arg(long)]
    fail_on_leak: bool,
    /// Judge the leaks of the programs and libraries whose paths match [default: your own, not the system's tools]
    #[arg(long = "judge", value_name = "GLOB")]
    judged: Vec<Pattern>,
    /// Do not judge the programs and libraries whose paths match
    #[arg(long = "no-judge", value_name = "GLOB")]
    excused: Vec<Pattern>,
    /// Do not count as lost what a leak:PATTERN line of this file matches, as with LeakSanitizer
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
    /// How many frames of a stack a suppression may match, as LeakSanitizer's malloc_context_size
    #[arg(long, value_name = "N", default_value_t = Suppressions::USUAL_DEPTH)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..))]
    suppression_depth: u32,
    /// Look for separate debug files here, as in /usr/lib/debug
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_folders: Vec<PathBuf>,
    #[command(flatten)]
    recording: Recording,
}

fn parse_sample(text: &str) -> Result<u64> {
    let size = parse_size::parse_size(text).map_err(|error| anyhow!("{error}; give a size such as 512K"))?;
    ensure!((1..=LARGEST_SAMPLE).contains(&size), "give a size from 1 byte to 1 TiB");
    Ok(size)
}

/// With its spelling, for the recording.
fn parse_pool(text: &str) -> Result<(String, Pool), String> {
    Ok((text.into(), text.parse()?))
}

fn read_suppressions(path: &Path, depth: u32) -> Result<Suppressions> {
    let file = std::fs::read(path).map_err(|error| error.to_string());
    file.and_then(|file| Suppressions::parse(&file, depth)).map_err(|cause| {
        anyhow!(
            "cannot use the suppressions in {path:?}: {cause}\n  Give a UTF-8 file with a leak:PATTERN on each line."
        )
    })
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments {
        sample,
        live,
        log,
        pools,
        fail_on_leak,
        judged,
        excused,
        suppressions,
        suppression_depth,
        debug_folders,
        recording,
    } = arguments;
    ensure!(pools.len() <= Pool::MOST, "at most {} pools can be named", Pool::MOST);
    let inputs = output::Inputs::default().files("the suppressions file", &suppressions);
    let suppressions = suppressions.map(|path| read_suppressions(&path, suppression_depth)).transpose()?;
    let suppressions = suppressions.unwrap_or_else(|| Suppressions::none(suppression_depth));
    let (pool_names, pools): (Vec<_>, _) = pools.into_iter().unzip();
    let counting = [spelled("--sample", sample), spelled("--pool", pool_names)].concat();
    let run = recording.run_sparing(inputs)?;
    ensure!(
        !(fail_on_leak && run.is_attached()),
        "--fail-on-leak needs the whole run, since an older block may point to a new one\n  Start the program under informer."
    );
    let call_log = log.then(|| Box::new(Printer::new(run.is_attached())) as Box<dyn CallLog>);

    let (gathered, mut watcher) = (Gathered::default(), Watcher::new(live));
    let destination =
        recording.destination(counting, Some(gathered.watching_listener(move |contents| watcher.see(contents))));
    let chosen = judged.clone();
    let options = Options { sample, pools, suppressions, choice: Choice { judged, excused }, call_log, debug_folders };
    let outcome = tools::heap::record(&run, destination, options)?;
    let profile = gathered.finish();
    let contents = &profile.contents;

    say_caveats(&outcome);
    let verdict = Verdict::of(contents);
    let has_leaked = fail_on_leak && verdict.lost().blocks > 0;
    let views = if has_leaked { &[View::Summary, View::Lost][..] } else { &[View::Summary] };
    let options = stacks::Options {
        measure: &contents.start.measures.list[0],
        with_callees: true,
        rows: None,
        palette: palette(&io::stderr()),
    };
    let mut summary = Vec::new();
    stacks::write(&profile, views, options, &mut summary)?;
    say(&format!(
        "{}  {}; {}. Wrote {} to {}.\n  Next: `{}` for the functions, stacks and leaks.",
        String::from_utf8_lossy(&summary),
        counted(outcome.processes, "process"),
        crate::aim::ending(&outcome),
        size(outcome.stored.size),
        recording.name(),
        recording.reader("report"),
    ));
    if fail_on_leak && matches!(outcome.exit, None | Some(Exit::Code(0))) {
        if has_leaked {
            return Ok(ExitCode::from(LEAKED));
        }
        ensure!(outcome.exit.is_some(), "--fail-on-leak cannot pass, since the command was not followed to its end");
        require_certainty(contents, &verdict, &chosen)?;
    }
    Ok(exit_as(outcome.exit))
}

/// A leak check does not pass on what it has not seen.
fn require_certainty(contents: &Contents, verdict: &Verdict<'_>, chosen: &[Pattern]) -> Result<()> {
    let causes = escape_message(&query::gaps::tell(&verdict.doubts).join("\n  "));
    ensure!(
        causes.is_empty(),
        "--fail-on-leak cannot pass, since a leak may have gone unseen\n  {causes}\n  \
         If that is no program of yours, and starts none, name it with --no-judge."
    );
    for pattern in chosen {
        ensure!(
            verdict.judged().next().is_some() && Verdict::files(contents).any(|path| pattern.matches_path(path)),
            "--fail-on-leak cannot pass, since --judge {} matches nothing that ran\n  \
             Name a file as its links resolve; `informer report --json` lists the programs.",
            escape_message(&pattern.to_string())
        );
    }
    Ok(())
}
