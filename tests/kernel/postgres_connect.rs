//! Tests of the relations that threads wait on, and of the names that `--connect` looks up for them.

use std::{
    fs,
    io::{self, BufRead, BufReader},
    net::{Shutdown, TcpListener},
    os::unix::{
        fs::{PermissionsExt, chown, symlink},
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use nix::sys::signal::Signal;
use profiler_tests::{
    postgres::{self, Postgres},
    process::Owned,
};
use serde_json::{Value, json};

use crate::{harness::*, postgres::session};

const PASSWORD: &str = "hunter2";
const SOCKET: &str = ".s.PGSQL.5432";
/// The table that the waiter of [`Shop`] wants, as `--connect` names it.
const TABLE: &str = r#"sales."Orders""#;

/// Each of these objects hides a built-in one from a query that trusts the database's `search_path`.
const TRAPS: &str = "
    create schema evil;
    create function evil.trap(oid, oid) returns bool language sql as 'select 1 / 0 = 0';
    create operator evil.= (leftarg = oid, rightarg = oid, function = evil.trap);
    create function evil.encode(bytea, text) returns text language sql as $$ select '00' $$;
    create view evil.pg_class as select * from pg_catalog.pg_class where false;
    alter database shop set search_path = evil, pg_catalog;";

/// A server in whose database `shop` one session waits for another's lock on [`TABLE`]. The server's owner logs
/// in by peer authentication, and the role `monitor` by its password.
struct Shop {
    _sessions: [Owned; 2],
    postgres: Postgres,
}

impl Shop {
    fn start(programs: PathBuf) -> Self {
        let settings = ["autovacuum=off", "fsync=off", "logging_collector=on", "log_statement=all"];
        let postgres = Postgres::start_from(programs, 1, &settings).unwrap();
        let rules = "local all,replication postgres trust\n\
                     local all monitor scram-sha-256\n\
                     local all all peer\n";
        fs::write(postgres.folder().join("data/pg_hba.conf"), rules).unwrap();
        postgres.query("create database shop").unwrap();
        let roles = format!("create user nobody; create user monitor password '{PASSWORD}'");
        postgres.query(&format!("{roles}; select pg_reload_conf()")).unwrap();
        let tables = format!("create schema sales; create table {TABLE} (); {TRAPS}");
        stdout(postgres.program("psql").args(["-X", "shop", "-c", &tables]));
        Self { _sessions: block(&postgres, postgres.folder()), postgres }
    }

    fn waits(&self) -> Command {
        waits(self.postgres.pid())
    }

    fn log(&self) -> String {
        let files = fs::read_dir(self.postgres.folder().join("data/log")).unwrap();
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
    }
}

/// Makes one session wait for another's lock on [`TABLE`], in the server whose socket is in `folder`.
fn block(postgres: &Postgres, folder: &Path) -> [Owned; 2] {
    let lock = format!("\\c shop postgres {}\nbegin; lock {TABLE};", folder.display());
    let sessions = [&lock, &lock].map(|sql| session(postgres, sql));
    let waiter = "select 'waits' from pg_locks where not granted";
    wait_until("a session waits", || {
        stdout(postgres.program("psql").args(["-Xc", waiter, "-h"]).arg(folder)).contains("waits")
    });
    sessions
}

/// A `profiler waits` that sees none of the caller's own `PG*` variables and files.
fn waits(pid: u32) -> Command {
    let mut command = profiler(&format!("waits --json -p {pid}"));
    command.env_clear().env("HOME", "/nonexistent").env("PGSYSCONFDIR", "/nonexistent");
    command
}

/// Reads the report of each interval until one passes, and returns that one.
#[track_caller]
fn until(command: &mut Command, mut passes: impl FnMut(&Value) -> bool) -> Value {
    let command = command.args(["-i", "200ms", "-d", "60"]).stdout(Stdio::piped());
    let mut process = Owned::spawn(command.stderr(Stdio::null())).unwrap();
    let mut report = Value::Null;
    for line in BufReader::new(process.stdout.take().unwrap()).lines() {
        let line = line.unwrap();
        assert!(!line.contains(PASSWORD), "{line}");
        report = Report::parse(&line).0;
        if passes(&report) {
            return report;
        }
    }
    panic!("no report passed; the last was {report}");
}

/// The relations that the report's processes waited on.
fn relations(report: &Value) -> impl Iterator<Item = &Value> {
    let objects = report["processes"].as_array().unwrap().iter().map(|it| it["objects"].as_array());
    objects.flatten().flatten().filter_map(|object| object.get("relation"))
}

fn names_table(report: &Value) -> bool {
    relations(report).any(|it| it["name"] == TABLE && it["database"] == "shop")
}

/// Asserts that the wait is reported by its OID, with a note that gives the reason why it has no name.
#[track_caller]
fn assert_unnamed(command: &mut Command, reason: &str) -> Value {
    until(command, |report| {
        assert!(!names_table(report), "{report}");
        report["caveats"].to_string().contains(reason)
            && relations(report).any(|relation| relation["oid"].is_u64())
    })
}

/// Relays a TCP port on loopback to a server's socket, as a pooler would. Returns the port.
fn relay_to(folder: &Path) -> u16 {
    let (listener, socket) = (TcpListener::bind("127.0.0.1:0").unwrap(), folder.join(SOCKET));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = UnixStream::connect(&socket).unwrap();
            let (to_client, from_server) =
                (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || {
                let _ = io::copy(&mut &from_server, &mut &to_client);
                to_client.shutdown(Shutdown::Both)
            });
            thread::spawn(move || {
                let _ = io::copy(&mut &client, &mut &server);
                server.shutdown(Shutdown::Both)
            });
        }
    });
    port
}

fn own_folder(path: PathBuf) -> PathBuf {
    fs::create_dir(&path).unwrap();
    chown(&path, Some(NOBODY), Some(NOBODY)).unwrap();
    path
}

fn check_logins(shop: &Shop) {
    until(&mut shop.waits(), |report| relations(report).any(|it| it["name"].is_null()));
    assert!(!shop.log().contains("READ ONLY"), "it logged in without --connect");

    // Every interval has the name, and the server is asked for it once.
    let mut named = 0;
    until(shop.waits().arg("--connect"), |report| {
        assert!(
            named == 0 || names_table(report) || relations(report).next().is_none(),
            "{report}"
        );
        assert!(!report["sessions"].to_string().contains("--connect"), "{report}");
        named += u32::from(names_table(report));
        named == 3
    });
    let log = shop.log();
    assert_eq!(log.matches("SELECT 'oid'").count(), 1, "{log}");
    assert!(!log.contains("authentication failed"), "{log}");

    let (folder, port) = (shop.postgres.folder(), relay_to(shop.postgres.folder()));
    let uri = format!("postgresql://monitor:{PASSWORD}@127.0.0.1:{port}/shop");
    until(shop.waits().args(["--connect", &uri]), names_table);

    let passwords = folder.join("passwords");
    fs::write(&passwords, format!("localhost:5432:*:monitor:{PASSWORD}\n")).unwrap();
    fs::set_permissions(&passwords, fs::Permissions::from_mode(0o600)).unwrap();
    let variables =
        [("PGHOST", folder), ("PGUSER", Path::new("monitor")), ("PGPASSFILE", &passwords)];
    until(shop.waits().arg("--connect").envs(variables), names_table);

    let wrong = format!("--connect=user=monitor password='not {PASSWORD}'");
    let report = assert_unnamed(shop.waits().arg(wrong), "refused the login");
    assert!(!report.to_string().contains("monitor"), "{report}");
}

fn check_obstacles(shop: &Shop) {
    let signal = |signal| {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(shop.postgres.pid() as i32), signal)
            .unwrap()
    };
    signal(Signal::SIGSTOP);
    let output = shop.waits().args(["--connect", "-d", "0.5"]).output();
    signal(Signal::SIGCONT);
    let report = Report::parse(str::from_utf8(&output.unwrap().stdout).unwrap()).0;
    assert!(report["caveats"].to_string().contains("did not answer"), "{report}");

    // The owner cannot lead the profiler to a socket that only root can reach.
    let private = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir();
    let (private, socket) = (private.unwrap(), shop.postgres.folder().join(SOCKET));
    let listener = UnixListener::bind(private.path().join("socket")).unwrap();
    fs::remove_file(&socket).unwrap();
    symlink(private.path().join("socket"), &socket).unwrap();
    assert_unnamed(shop.waits().arg("--connect"), "Permission denied");
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
#[ignore = "cargo xtask test: host"]
fn names_come_by_the_owners_socket_a_uri_or_variables_and_a_failure_leaves_a_note() {
    let shop = Shop::start(postgres::programs().unwrap());
    check_logins(&shop);
    check_obstacles(&shop);
}

#[test]
#[ignore = "cargo xtask test --full: host"]
fn on_every_version_one_second_is_enough_for_names_and_a_locked_catalog_costs_one_connection() {
    let all = std::env::var_os("PROFILER_POSTGRESQL_ALL").unwrap();
    for programs in std::env::split_paths(&all) {
        let shop = Shop::start(programs);
        let run = |seconds| {
            let start = Instant::now();
            let report = stdout(shop.waits().args(["--connect", "-d", seconds]));
            (Report::parse(&report).0, start.elapsed())
        };
        let (report, prompt) = run("1");
        assert!(names_table(&report), "{report}");

        let _locker = session(&shop.postgres, "\\c shop\nbegin; lock pg_catalog.pg_class;");
        let locks = "select 1 from pg_locks where relation = 1259 and mode";
        shop.postgres.wait_for(&format!("{locks} = 'AccessExclusiveLock'")).unwrap();
        let (report, hanging) = run("5");
        assert!(report["caveats"].to_string().contains("did not answer"), "{report}");
        assert!(hanging.as_secs_f64() < prompt.as_secs_f64() + 4.0 + 1.5, "{hanging:?}");
        assert_eq!(
            shop.postgres.query(&format!("{locks} = 'AccessShareLock' and not granted")).unwrap(),
            "1"
        );
    }
}

/// A copy of a server that has mount and PID namespaces of its own.
struct Container {
    _process: Owned,
    postmaster: u32,
    /// A folder as the server sees it, and the same folder as the test sees it. It holds the server's socket.
    inside: PathBuf,
    outside: PathBuf,
}

impl Container {
    fn copy_of(postgres: &Postgres, programs: &Path) -> Self {
        let [inside, outside] =
            ["inside", "outside"].map(|it| own_folder(postgres.folder().join(it)));
        stdout(postgres.program("pg_basebackup").args(["-cfast", "-N", "-D", "outside/data"]));
        // With direct I/O, each read of a relation sleeps.
        let script = r#"mount --bind outside inside
            exec setpriv --reuid 65534 --regid 65534 --clear-groups --pdeathsig KILL "$BIN/postgres" \
                -D "$PWD/inside/data" -k "$PWD/inside" -h '' -c debug_io_direct=data -c io_method=sync \
                -c autovacuum=off -c fsync=off -c dynamic_shared_memory_type=mmap"#;
        let mut command = shell("unshare --mount --ipc --pid --fork --mount-proc", script);
        command.current_dir(postgres.folder()).env("BIN", programs).stderr(Stdio::null());
        let process = Owned::spawn(&mut command).unwrap();
        wait_until("the copy answers", || {
            postgres.program("pg_isready").arg("-qh").arg(&outside).status().unwrap().success()
        });
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.id()));
        let postmaster = children.unwrap().trim().parse().unwrap();
        Self { _process: process, postmaster, inside, outside }
    }
}

#[test]
#[ignore = "cargo xtask test: host"]
fn files_are_named_in_a_container_and_a_copy_of_the_cluster_is_not_taken_for_it() {
    let programs = postgres::newest_programs().unwrap();
    let shop = Shop::start(programs.clone());
    let (postgres, copy) = (&shop.postgres, Container::copy_of(&shop.postgres, &programs));
    let to_copy = format!("host={}", copy.outside.display());
    assert_unnamed(shop.waits().args(["--connect", &to_copy]), "another cluster");

    // The tablespace's location is itself a link, which leads somewhere only inside the container.
    own_folder(copy.outside.join("disk"));
    symlink(copy.inside.join("disk"), copy.outside.join("link")).unwrap();
    let query = |sql: &str| stdout(postgres.program("psql").args(["-XAtc", sql, &to_copy]));
    query(&format!("create tablespace disk location '{}/link'", copy.inside.display()));
    query("create extension pg_prewarm; create table far tablespace disk as select 1");
    query("vacuum full far");
    query("checkpoint");
    let files = [
        ("public.far", "main", "postgres"),
        ("public.pgbench_accounts", "fsm", "postgres"),
        ("pg_catalog.pg_class", "main", "postgres"),
        ("pg_catalog.pg_database", "main", ""),
    ];
    let read = |before: &str, name: &str, fork: &str| {
        let repeat = format!("loop perform pg_prewarm('{name}', 'read', '{fork}'); end loop");
        session(postgres, &format!("\\c '{to_copy}'\n{before} do $$ begin {repeat}; end $$;"))
    };
    let _readers = files.map(|(name, fork, _)| read("", name, fork));
    let fill =
        "set temp_buffers = 100; create temp table near as select generate_series(1, 50000);";
    let _temporary = read(fill, "near", "main");
    let _sessions = block(postgres, &copy.outside);

    let mut unseen = Vec::from(files.map(|(name, fork, database)| {
        let node: u64 =
            query(&format!("select pg_relation_filenode('{name}')")).trim().parse().unwrap();
        json!([name, fork, Some(database).filter(|it| !it.is_empty()), node])
    }));
    let (mut has_lock, mut has_temporary) = (false, false);
    until(waits(copy.postmaster).arg("--connect"), |report| {
        for it in relations(report) {
            unseen.retain(|file| {
                *file != json!([it["name"], it["fork"], it["database"], it["file_node"]])
            });
            has_temporary |= it["name"].as_str().is_some_and(|name| name.ends_with(".near"));
        }
        has_lock |= names_table(report);
        unseen.is_empty() && has_lock && has_temporary
    });
}
