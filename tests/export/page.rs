//! The page in a browser, worked by keyboard and pointer.

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::new_tool;
use crate::samples::{AWKWARD_SPELLED, assert_has, build, items, named, record, record_awkward, sum};
use crate::support::Scratch;

const SELECTED: &str = ".details";
const CURRENT_ROW: &str = ".row[aria-selected=true]";

pub fn trials() -> Vec<Trial> {
    crate::trials![
        trace_by_keyboard,
        trace_by_pointer,
        heap,
        a_drag_lists_what_grew,
        samples,
        processes,
        a_new_tool,
        ranks,
        light_and_dark,
        text_stays_text,
        arguments_and_results,
        large_trace_says_what_is_left_out,
    ]
}

/// Exports the page and opens it. Nothing may go wrong in it meanwhile.
fn with_page(scratch: &Scratch, arguments: &str, test: impl FnOnce(&mut Browser)) {
    scratch.succeed(&format!("informer export --to html {arguments}"));
    let mut browser = Browser::start();
    browser.open(&scratch.path("informer.html"));
    test(&mut browser);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    assert_eq!(browser.complaints, [""; 0]);
}

fn picture(browser: &mut Browser) -> Value {
    browser.evaluate("document.querySelector('section:not([hidden]) canvas').toDataURL()")
}

fn figures(browser: &mut Browser) -> Value {
    browser.evaluate("JSON.parse(document.getElementById('figures').textContent)")
}

fn time_of(report: &Value, function: &str) -> String {
    text::duration(named(&report["functions"], function)["total_ns"].as_u64().unwrap())
}

fn trace_by_keyboard(scratch: &Scratch) {
    let report = record(scratch, "trace");
    with_page(scratch, "", |browser| {
        assert_eq!(browser.text("[role=tab]"), "Timeline Flame graph Call tree Functions Processes Commands");
        assert_has(&browser.text("dl"), &format!("calls {}", text::count(sum(&report["functions"], "calls"))));
        assert_eq!(browser.text(".left-out"), "");
        browser.press("ArrowDown ArrowDown");
        assert_has(&browser.text(SELECTED), "begun, ended stderr");
        browser.press("ArrowDown ArrowDown");
        assert!(browser.text(SELECTED).starts_with("main "));
        let whole = picture(browser);
        browser.press("w w d");
        assert_ne!(picture(browser), whole);
        browser.press("Escape");
        assert_eq!(picture(browser), whole);
        browser.search("NAP");
        assert_has(&browser.text(SELECTED), &format!("nap {}", time_of(&report, "nap")));

        browser.press("2 n");
        assert_has(&browser.text(SELECTED), "1 call · sample.c:");
        assert_has(&browser.text(".caption"), &format!("of which {}", time_of(&report, "nap")));

        browser.press("3");
        assert_eq!(browser.texts(".rows .name").len(), 4, "[all], _start, main and nap");
        browser.press("ArrowLeft ArrowLeft");
        assert_has(&browser.text(CURRENT_ROW), "main");
        assert_eq!(browser.texts(".rows .name").len(), 3);

        browser.press("/ Escape 4");
        assert_eq!(browser.texts(".rows .name").len(), items(&report["functions"]).count());
        browser.press("Tab Tab Tab Enter");
        assert_has(&browser.text(CURRENT_ROW), "fibonacci");
    });
}

fn trace_by_pointer(scratch: &Scratch) {
    record(scratch, "trace");
    with_page(scratch, "-F nap -F say", |browser| {
        let top = browser.evaluate("document.querySelector('canvas').getBoundingClientRect().top").as_f64().unwrap();
        // Below the axis, the heading and the marks, and just before the end.
        let (x, y) = (1255, top + 74.0);
        browser.mouse(json!({ "type": "mouseWheel", "x": 640, "y": y, "deltaX": 0, "deltaY": 0 }));
        let nap = (1..20).map(|step| x - 64 * step).find(|x| {
            browser.mouse(json!({ "type": "mouseMoved", "x": x, "y": y }));
            browser.text(".tooltip").starts_with("nap ")
        });
        for kind in ["mousePressed", "mouseReleased"] {
            browser.mouse(json!({ "type": kind, "x": nap.unwrap(), "y": y, "button": "left", "clickCount": 1 }));
        }
        assert!(browser.text(SELECTED).starts_with("nap "));
        let whole = picture(browser);
        browser.mouse(json!({ "type": "mouseWheel", "x": 640, "y": y, "deltaX": 0, "deltaY": -300 }));
        assert_ne!(picture(browser), whole);
        browser.evaluate("document.querySelector('.log .rows .row').click()");
        assert_has(&browser.text(SELECTED), "begun, ended");
    });
}

fn heap(scratch: &Scratch) {
    let heap = &record(scratch, "heap")["heap"];
    let size = |key: &str| text::size(heap[key].as_u64().unwrap());
    with_page(scratch, "", |browser| {
        assert!(browser.text("[role=tab]").starts_with("Memory Peak Allocations Leaks Call tree Functions"));
        assert_has(&browser.text(CURRENT_ROW), "leak");
        browser.press("ArrowRight ArrowRight");
        assert_has(&browser.text(".u-legend"), "B");
        let whole = picture(browser);
        browser.press("w");
        assert_ne!(picture(browser), whole);
        for (key, caption) in [
            ("2", format!("ytes live at the peak: {}", size("peak_bytes"))),
            ("3", format!("llocations: {}", heap["allocations"])),
            ("4", format!("ytes leaked: {}", size("leaked_bytes"))),
        ] {
            browser.press(key);
            assert_has(&browser.text(".caption"), &caption);
        }
        browser.search("leak");
        assert_has(&browser.text(SELECTED), "leak 5.00 kB");
    });
    scratch.succeed("informer heap --sample 1 -- ./sample");
    with_page(scratch, "", |browser| {
        assert_has(&browser.text(".caveats"), "The heap figures are estimates");
        browser.press("4");
        assert_eq!(browser.text(".switch"), "leaked mapped");
    });
}

fn a_drag_lists_what_grew(scratch: &Scratch) {
    scratch.fetch("tests/heap/programs/phases.c");
    scratch.build("cc -g -O1 -fno-builtin phases.c -o phases");
    scratch.succeed("informer heap -- ./phases");
    let heap = &scratch.report()["heap"];
    let [peak, end] = ["peak_ns", "to_ns"].map(|key| heap[key].as_f64().unwrap());
    with_page(scratch, "", |browser| {
        assert!(!browser.text("dl").contains("growth"));
        assert_has(&browser.text(".rows"), "60.0 kB 0 B 60.0 kB 100 kB fill_tables");
        let plot = browser.evaluate("document.querySelector('.stacked .u-over').getBoundingClientRect().toJSON()");
        let [left, top, width] = ["left", "top", "width"].map(|key| plot[key].as_f64().unwrap());
        // From the pause after the peak, over the release of some tables.
        let (from, to) = ((peak + 70e6) / end, 0.95);
        for (kind, part) in [("mouseMoved", from), ("mousePressed", from), ("mouseMoved", to), ("mouseReleased", to)] {
            let (x, y) = (left + width * part, top + 20.0);
            browser.mouse(json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 }));
        }
        assert_has(&browser.text(".rows"), "-40.0 kB 100 kB 60.0 kB 100 kB fill_tables");
        assert_has(&browser.text(".rows"), "0 B 60.0 kB 60.0 kB 60.0 kB add_rows");
    });
}

fn samples(scratch: &Scratch) {
    let totals = &crate::samples::record_samples(scratch)["totals"];
    with_page(scratch, "", |browser| {
        assert_has(&browser.text(".caption"), &text::duration(totals["total_ns"].as_u64().unwrap()));
        assert_has(&browser.text(".caveats"), "The profile figures are estimates");
        browser.search("hog");
        assert_has(&browser.text(SELECTED), "hog");
    });
}

fn a_new_tool(scratch: &Scratch) {
    // The second has no count of events.
    for width in [2, 1] {
        new_tool::write(scratch, "informer.data", new_tool::measures()[..width].into(), 1, None);
        with_page(scratch, "", |browser| {
            assert_eq!(browser.text("[role=tab]"), "Flame graph Call tree Functions");
            assert_has(&browser.text(".caption"), "ime spent waiting: 700 ns");
            browser.search("take(int)");
            assert_has(&browser.text(SELECTED), "take(int) 100 ns");
            for key in ["2", "3"] {
                browser.press(key);
                assert_has(&browser.text(".rows"), "take(int)");
            }
        });
    }
}

fn processes(scratch: &Scratch) {
    let report = record(scratch, "time");
    with_page(scratch, "", |browser| {
        assert_has(&browser.text(".chart"), "Busy cores");
        let cores = picture(browser);
        // The shell's own command has these words too, and comes first.
        browser.search("sleep 0.01");
        assert!(browser.text(SELECTED).starts_with("sh -c "));
        browser.press("p w");
        assert!(browser.text(SELECTED).starts_with("sleep 0.01 "));
        assert_ne!(picture(browser), cores, "the cores follow the timeline");
        browser.press("/ Escape 5");
        assert_eq!(browser.texts(".rows .name").len(), items(&report["processes"]).count());
    });
}

fn ranks(scratch: &Scratch) {
    build(scratch);
    scratch.succeed(
        "for rank in 0 1; do PMI_RANK=$rank informer trace -o %r.data -- ./sample $((rank * 20)) & done; wait",
    );
    with_page(scratch, "1.data 0.data", |browser| {
        assert_has(&browser.text("dl"), "ranks 2");
        browser.press("ArrowDown");
        assert_has(&browser.text(SELECTED), "rank 0: sample, process");
        browser.press("4");
        browser.search("leak");
        assert_has(&browser.text(CURRENT_ROW), "most in rank 1");
        browser.press("/ Escape 7");
        assert_eq!(browser.texts(".rows .name").len(), 2);
    });
}

fn light_and_dark(scratch: &Scratch) {
    record(scratch, "trace");
    with_page(scratch, "", |browser| {
        let look =
            |browser: &mut Browser| (browser.evaluate("getComputedStyle(document.body).color"), picture(browser));
        let light = look(browser);
        browser.press("t");
        let dark = look(browser);
        assert!(dark.0 != light.0 && dark.1 != light.1);
        browser.call(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": "dark" }] }),
        );
        browser.open(&scratch.path("informer.html"));
        assert_eq!(look(browser), dark);
    });
}

fn text_stays_text(scratch: &Scratch) {
    for (tool, tabs, tables) in [("trace", 6, "3 4"), ("heap", 8, "1 5 6"), ("time", 5, "5")] {
        record_awkward(scratch, tool);
        with_page(scratch, "", |browser| {
            assert_has(&browser.text("h1"), "10 '</script><!--<img src=x");
            assert_has(browser.evaluate("document.title").as_str().unwrap(), "</script><!--");
            if tool == "trace" {
                assert_has(&browser.text(".log"), "begun, </script><!--<img src=x onerror=alert(1)>\"'&amp;");
            }
            browser.search("onerror");
            (1..=tabs).for_each(|tab| browser.press(&format!("{tab} n")));
            for tab in tables.split(' ') {
                browser.press(tab);
                assert_has(&browser.text(".rows"), if tool == "time" { "</script><!--<img" } else { AWKWARD_SPELLED });
            }
            assert_eq!(browser.evaluate("[document.images.length, document.scripts.length]"), json!([0, 3]));
        });
    }
    assert_has(&scratch.read("informer.html"), "Copyright (c) 2022 Leon Sorokin");
}

fn arguments_and_results(scratch: &Scratch) {
    build(scratch);
    scratch.succeed("informer trace --args say --args fibonacci -- ./sample 10 '</script>'");
    with_page(scratch, "--thread 1", |browser| {
        browser.search("say");
        assert_has(&browser.text(SELECTED), r#"say(text="</script>")"#);
        browser.search("fibonacci");
        assert_has(&browser.text(SELECTED), "fibonacci(n=10) = 55");
    });
}

fn large_trace_says_what_is_left_out(scratch: &Scratch) {
    build(scratch);
    scratch.succeed("informer trace -- ./sample 1000000");
    let calls = sum(&scratch.report()["functions"], "calls");
    with_page(scratch, "", |browser| {
        assert_has(
            &browser.text(".left-out"),
            &format!("of {} calls are drawn. Those shorter than", text::count(calls)),
        );
        browser.search("nap");
        assert!(browser.text(SELECTED).starts_with("nap "));
        let counted = |track: &Value| {
            let hidden = ["hidden_before", "hidden_after"]
                .iter()
                .flat_map(|key| items(&track[key]))
                .chain([&track["hidden_last"]]);
            let resumed = track["remarks"].to_string().matches("[resumed]").count();
            hidden.map(|calls| calls.as_u64().unwrap()).sum::<u64>()
                + (items(&track["frames"]).count() - resumed) as u64
        };
        let tracks = figures(browser)["calls"]["tracks"].take();
        let tracks = tracks.as_object().unwrap().values();
        assert!(tracks.clone().all(|track| track["calls"] == counted(track)));
        assert!(tracks.map(counted).sum::<u64>() > 1_000_000);
    });
    assert!(scratch.path("informer.html").metadata().unwrap().len() < 6_000_000);
}
