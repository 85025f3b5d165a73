//! Frames get their names from whatever a binary has. These build it with the host's compiler.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    thread,
};

use crate::{graph::*, harness::*};

const CHAIN: &str = ";main;outer;space::method();";

/// Builds `spin`, runs the commands on it, and returns its graph and the table.
fn profile(flags: &str, commands: &str) -> (Graph, String) {
    let folder = build(flags);
    let table = folder.script("", &format!("{commands}\nflame --mode cpu -- ./spin"));
    (folder.graph(), table)
}

fn build(flags: &str) -> Folder {
    let folder = Folder::new();
    fs::write(folder.0.path().join("spin.c"), include_str!("../programs/spin.c")).unwrap();
    folder.script("", &format!("cc -O1 -fomit-frame-pointer -fno-toplevel-reorder -Wl,--build-id {flags} -o spin spin.c"));
    folder
}

mod host_only {
    use super::*;

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn dwarf_gives_inlined_frames_from_the_binary_or_from_its_debug_file() {
        let split = "objcopy --only-keep-debug spin spin.debug; strip spin; objcopy --add-gnu-debuglink=spin.debug spin";
        for (flags, commands) in
            [("-g", ""), ("-g -gz", split), ("-g -Wl,--build-id=none", split), ("-g -static", "")]
        {
            profile(flags, commands)
                .0
                .assert_share(&["spin;_start;", ";main;outer;", ";hidden;inlined"], 0.8);
        }
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn a_symbol_table_or_minidebuginfo_gives_demangled_names() {
        let mini = "objcopy --only-keep-debug spin mini; xz mini; strip spin; objcopy --add-section .gnu_debugdata=mini.xz spin";
        for commands in ["", mini] {
            profile("", commands).0.assert_share(&[&format!("{CHAIN}hidden")], 0.8);
        }
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn a_static_function_of_a_stripped_binary_is_one_frame_and_not_its_neighbour() {
        let (graph, table) =
            profile("-rdynamic", r#"nm spin | sed -n 's/^0*\(.*\) t hidden$/\1/p'; strip spin"#);
        graph.assert_share(&[&format!("{CHAIN}spin+0x{}", table.lines().next().unwrap())], 0.8);
        assert_eq!(graph.us(&["exported_neighbour"]), 0);
        assert!(
            table.contains("Unnamed frames in spin: ") && table.contains("DEBUGINFOD_URLS"),
            "{table}"
        );
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn without_unwind_tables_frame_pointers_are_followed() {
        let flags = "-O0 -fno-omit-frame-pointer -fno-asynchronous-unwind-tables";
        profile(flags, "").0.assert_share(&["spin;_start;", &format!("{CHAIN}hidden")], 0.8);
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn a_corrupt_binary_costs_its_own_frames_only() {
        for section in [".eh_frame", ".eh_frame_hdr", ".symtab", ".debug_info"] {
            let damage = format!(
                r#"set -- $(objdump -h spin | grep ' {section} ' || echo x x 400 x x $(readelf -SW spin | sed -n 's/.*\.symtab *SYMTAB *[0-9a-f]* \([0-9a-f]*\).*/\1/p'))
                head -c $((0x$3)) /usr/bin/objdump | tail -c +9 | dd of=spin bs=1 seek=$((0x$6 + 4)) conv=notrunc status=none"#
            );
            let folder = build("-g");
            folder.script(
                "",
                &format!(
                    r#"{damage}; flame --mode cpu -- sh -c './spin; "$WORKLOAD" split 0 300'"#
                ),
            );
            let graph = folder.graph();
            assert!(
                graph.us(&["spin;"]) > 200_000
                    && graph.us(&["workload;", ";main;", "three_quarters"]) > 50_000,
                "{section}"
            );
        }
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn an_unwind_rule_that_loops_does_not_hang_the_profiler() {
        let folder = build("");
        let script = r#"sed -i 's/^    outer();/    __asm__(".cfi_escape 0x0f,3,0x2f,0xfd,0xff"); outer();/' spin.c
            cc -O1 -o spin spin.c; flame --mode cpu -- ./spin"#;
        folder.script("timeout 60", script);
        folder.graph().assert_share(&["spin;", "hidden"], 0.8);
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn debuginfod_is_asked_only_when_its_variable_is_set() {
        let folder = build("-g");
        let id = folder
            .script("", "cp spin full; strip spin; readelf -n spin | sed -n 's/.*Build ID: //p'");
        let (listener, body) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            fs::read(folder.0.path().join("full")).unwrap(),
        );
        let url = format!("http://{}/", listener.local_addr().unwrap());
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let is_known =
                    request[0].starts_with(&format!("GET /buildid/{}/debuginfo ", id.trim()));
                let (status, body) =
                    if is_known { ("200 OK", &body[..]) } else { ("404 Not Found", &[][..]) };
                let head = format!(
                    "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                client.write_all(&[head.as_bytes(), body].concat()).unwrap();
            }
        });
        let named_us = |urls: &str| {
            let mut command = folder.command("--mode cpu -- ./spin");
            stdout(
                command
                    .env("DEBUGINFOD_URLS", urls)
                    .env("DEBUGINFOD_CACHE_PATH", "cache")
                    .env("NO_PROXY", "*"),
            );
            folder.graph().us(&[";hidden;inlined"])
        };
        let secure = TcpListener::bind("127.0.0.1:0").unwrap();
        let secure_url = format!("https://{}/", secure.local_addr().unwrap());
        let greeting = thread::spawn(move || {
            let mut start = [0; 2];
            secure.accept().unwrap().0.read_exact(&mut start).unwrap();
            start
        });
        assert!(named_us(&format!("{secure_url} {url}")) > 150_000);
        assert!(
            greeting.is_finished() && greeting.join().unwrap() == [0x16, 3],
            "no TLS handshake"
        );
        assert_eq!(named_us(""), 0);
    }

    #[test]
    #[ignore = "needs root: run `cargo xtask test`"]
    fn endless_new_binaries_stay_within_a_small_limit_of_descriptors() {
        let folder = Folder::new();
        let script = r#"ulimit -n 256; flame --mode offcpu -- sh -ec '
            for n in $(seq 400); do cp /usr/bin/sleep nap$n; ./nap$n 0.003; done; "$WORKLOAD" split 2 300'"#;
        folder.script("", script);
        let graph = folder.graph();
        assert!(graph.us(&["workload;", ";main;", "three_quarters"]) > 100_000);
        assert!(graph.us(&["nap400;", "__libc_start_main", "nanosleep"]) > 0);
    }
}
