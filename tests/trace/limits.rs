//! Resource limits neither change the figures nor starve the program.

use libtest_mimic::Trial;

use crate::gaps::gaps;
use crate::support::Scratch;
use crate::{assert_holds, calls, compile};

const COUNT_STEPS: &str = "probe -q -e 'uprobe:./frugal:step { @steps = count(); }'";

pub fn trials() -> Vec<Trial> {
    crate::trials![
        every_thread_is_counted_under_a_limit,
        informer_itself_fits_into_a_small_address_space,
        the_program_gets_all_the_address_space_that_it_gets_alone,
        memory_that_informer_cannot_give_back_is_a_gap,
        the_program_locks_what_it_locks_alone,
    ]
}

fn every_thread_is_counted_under_a_limit(scratch: &Scratch) {
    compile(scratch, "frugal", "");
    for limit in ["ulimit -f 2000", "ulimit -f 200000", "ulimit -v 3000000", "ulimit -l 0"] {
        let run = |tool: &str| scratch.succeed(&format!("{limit}; informer {tool} -- ./frugal threads"));
        run("trace");
        let report = scratch.report();
        assert_eq!((calls(&report, "step"), &report["complete"]), (600, &true.into()), "{limit}");
        run("heap --fail-on-leak");
        let report = scratch.report();
        let step = report["heap"]["functions"].as_array().unwrap().iter().find(|row| row["name"] == "step");
        assert_eq!(step.unwrap()["allocations"], 600, "{limit}");
        assert_holds(&run(COUNT_STEPS), "@steps: 600");
    }
}

fn informer_itself_fits_into_a_small_address_space(scratch: &Scratch) {
    compile(scratch, "frugal", "");
    for tool in ["trace", "heap --fail-on-leak", "time", COUNT_STEPS] {
        scratch.succeed(&format!("ulimit -v 200000; informer {tool} -- ./frugal"));
        scratch.succeed(&format!("ulimit -v 200000; ulimit -f 2000; informer {tool} -- ./frugal"));
    }
}

fn the_program_gets_all_the_address_space_that_it_gets_alone(scratch: &Scratch) {
    compile(scratch, "frugal", "");
    for tool in ["trace", "heap"] {
        // The last `ulimit` shows that a limit which was raised is not passed on.
        scratch.observe(tool, "sh -c 'ulimit -Sv 60000; ./frugal fill; ulimit -Sv'");
        for steps in ["limit fill exec", "limit deep", "hard few large"] {
            assert_eq!(scratch.observe(tool, &format!("./frugal {steps}")).status, 0);
            let report = scratch.report();
            assert_eq!((gaps(&report, "disturbance").len(), &report["complete"]), (0, &true.into()), "{steps}");
        }
    }
}

fn memory_that_informer_cannot_give_back_is_a_gap(scratch: &Scratch) {
    compile(scratch, "frugal", "");
    for tool in ["trace", "heap"] {
        let ran = scratch.run(&format!("informer {tool} -- sh -c 'ulimit -v 60000; ./frugal fill'"));
        assert!(ran.out.trim().parse::<u32>().unwrap() > 45, "{ran:?}");
        assert_holds(&ran.err, "was refused memory that it gets alone");
        assert_eq!(gaps(&scratch.report(), "disturbance").len(), 1);
    }
}

fn the_program_locks_what_it_locks_alone(scratch: &Scratch) {
    compile(scratch, "frugal", "");
    for (limit, answer) in [(4000, "locked\n"), (1000, "refused\n")] {
        for tool in ["trace", "heap"] {
            assert_eq!(scratch.observe(tool, &format!("sh -c 'ulimit -l {limit}; ./frugal lock'")).out, answer);
            assert_eq!(scratch.report()["complete"], true);
        }
    }
}
