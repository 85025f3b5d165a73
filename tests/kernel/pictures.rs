//! Tests of the file formats of a flamegraph. Each format is opened with the program that it is
//! meant for: SVG in Chromium, and pprof in `go tool pprof`.

use std::fs;

use crate::{browser::Browser, graph::*, harness::*};

#[test]
#[ignore = "cargo xtask test: host"]
fn flame_with_no_output_option_writes_an_svg_and_prints_its_path_and_the_top_stacks() {
    let folder = Folder::new();
    let table = folder.script("", r#""$PROFILER" flame -- "$WORKLOAD" split 1 500"#);
    assert!(table.contains("three_quarters") && table.contains("in complete stacks"), "{table}");
    assert!(
        folder.read(table.trim_end().rsplit_once("Wrote ").unwrap().1).contains("System time of ")
    );
}

#[test]
#[ignore = "cargo xtask test: host"]
fn any_command_draws_a_flamegraph_and_keeps_its_own_table() {
    let folder = Folder::new();
    let table = folder
        .script("", r#""$PROFILER" syscalls -e write -o out.folded -- "$WORKLOAD" split 1 500"#);
    assert!(
        !table.contains("getppid") && folder.graph().us(&["three_quarters", "[kernel entry]"]) > 0,
        "{table}"
    );
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn the_picture_has_colours_a_legend_and_times_and_can_be_searched_and_zoomed() {
    let folder = Folder::new();
    let work = r#""$WORKLOAD" split 1 300; "$WORKLOAD" share 2 3; "$WORKLOAD" flood 30000"#;
    folder.script("", &format!("flame --mode wall -o out.svg -- sh -c '{work}'"));
    let script = r#"
            const frames = [...document.querySelectorAll('#frames > g')];
            const widest = name => frames.filter(g => g.firstChild.textContent.includes(name)).sort((a, b) => width(b) - width(a))[0];
            const width = g => parseFloat(g.querySelector('rect').getAttribute('width'));
            const text = id => document.getElementById(id).textContent;
            const names = ['one_quarter', 'do_syscall_64', '[kernel entry]', '[interrupts]', '[blocked]', '[run queue]'];
            const fills = names.map(name => widest(name).querySelector('rect').getAttribute('fill'));
            const opacity = getComputedStyle(one('#search')).opacity;
            search('three_quarters');
            const frame = widest('one_quarter'), before = width(frame);
            frame.querySelector('rect').dispatchEvent(new MouseEvent('click', {bubbles: true}));
            return {title: text('title'), legend: text('subtitle'), tip: frame.firstChild.textContent,
                colours: new Set(fills).size, matched: text('matched'), opacity, before, after: width(frame)};"#;
    let seen = Browser::showing(&folder.0.path().join("out.svg")).run(script);
    let text = |name: &str| seen[name].as_str().unwrap_or_else(|| panic!("{seen}"));
    assert!(
        text("title").starts_with("Wall time of /usr/bin/sh") && text("title").contains(" in "),
        "{seen}"
    );
    assert!(text("legend").contains("■ interrupt") && text("tip").contains(" ms, "), "{seen}");
    assert!(seen["colours"] == 6 && text("matched").starts_with("Matched: "), "{seen}");
    assert_eq!(text("opacity"), "1");
    assert!(seen["before"].as_f64() < Some(25.0) && seen["after"] == 100, "{seen}");
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn hostile_names_from_a_perf_map_are_text_in_every_format() {
    let folder = Folder::new();
    let table = folder
        .script("", r#"flame --mode cpu -o out.svg -o out.pb.gz -o out.json -- "$WORKLOAD" jit"#);
    let report = Report::parse(&folder.read("out.json"));
    fs::remove_file(format!("/tmp/perf-{}.map", report.processes()[0]["pid"])).unwrap();
    let name = r#"jitted:<script>alert(1)</script>"\u{1b}[2J\xff\xe2\x82 1 2_"#;
    folder.graph().assert_share(&[r"_# a:b\n<i>\xff;_start;", ";main;", name], 0.8);
    let top = folder.script("", "go tool pprof -top out.pb.gz");
    assert!([table, top].iter().all(|text| text.contains("jitted;") && !text.contains('\x1b')));
    let script = "return [document.querySelectorAll('script, i, parsererror').length, document.documentElement.textContent];";
    let seen = Browser::showing(&folder.0.path().join("out.svg")).run(script);
    assert!(seen[0] == 1 && seen[1].as_str().unwrap().contains(name), "{}", seen[0]);
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn go_reads_the_same_times_from_the_pprof_file() {
    let folder = Folder::new();
    let (graph, _) = folder.run("--mode offcpu -o out.pb.gz", "split 2 500");
    let (us, top) = folder.pprof_total("out.pb.gz", "three_quarters", "us");
    assert_near("three_quarters", us as u64, graph.us(&["three_quarters"]), 0.001);
    assert!(top.contains("Type: offcpu"), "{top}");
}
