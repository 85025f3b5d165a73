//! TCP servers and clients with known traffic. A server listens on [`PORT`], so it needs a network namespace of
//! its own. A client connects to that port of `$SERVER`.

use std::{
    env,
    io::{ErrorKind, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::fd::AsRawFd,
    thread,
    time::{Duration, Instant},
};

use nix::unistd::pause;

use crate::sys;

const PORT: u16 = 5432;
/// The bytes in a request, and in its answer.
pub const MESSAGE: usize = 200;

/// Listens on every address, with a queue of this length, and prints `listening`.
fn listen(backlog: u64) -> TcpListener {
    let listener = TcpListener::bind(("::", PORT)).expect("a free port");
    assert_eq!(sys::raw(libc::SYS_listen, [listener.as_raw_fd() as usize, backlog as usize, 0]), 0);
    println!("listening");
    listener
}

fn server() -> SocketAddr {
    SocketAddr::new(env::var("SERVER").expect("$SERVER").parse().expect("an address"), PORT)
}

/// Answers each request with the same bytes. As in PostgreSQL, each connection gets a process of its own.
pub fn echo() {
    for mut client in listen(16).incoming().map(|client| client.expect("a connection")) {
        let child = sys::fork(|| {
            let mut message = [0; MESSAGE];
            while client.read_exact(&mut message).and_then(|()| client.write_all(&message)).is_ok()
            {
            }
        });
        println!("{child}");
    }
}

/// Listens with a queue of this length, and never accepts or reads.
pub fn deaf(backlog: u64) {
    let _listener = listen(backlog);
    pause();
}

/// Connects and prints `connected`. Then, for each byte of input, makes `count` requests and prints the nanoseconds that they
/// took. Each request is written in two halves, so Nagle's algorithm holds the second back unless `has_no_delay`.
pub fn ask(count: u64, has_no_delay: bool) {
    let (mut server, mut message) = (TcpStream::connect(server()).expect("a server"), [0; MESSAGE]);
    server.set_nodelay(has_no_delay).expect("TCP_NODELAY");
    println!("connected");
    while sys::wait_for_input() {
        let start = Instant::now();
        for _ in 0..count {
            message.chunks(MESSAGE / 2).for_each(|half| server.write_all(half).expect("a server"));
            server.read_exact(&mut message).expect("an answer");
        }
        println!("{}", start.elapsed().as_nanos());
    }
}

/// Writes until the buffers of both ends are full, prints `full` after another `millis`, and waits for input.
pub fn fill(millis: u64) {
    let mut server = TcpStream::connect(server()).expect("a server");
    server.set_nonblocking(true).expect("O_NONBLOCK");
    while server.write(&[0; 1 << 16]).map_err(|error| error.kind()) != Err(ErrorKind::WouldBlock) {}
    thread::sleep(Duration::from_millis(millis));
    println!("full");
    sys::wait_for_input();
}

/// Tries to connect `count` times, and gives up on each attempt that gets no prompt answer.
pub fn knock(count: u64) {
    let attempt = |_| TcpStream::connect_timeout(&server(), Duration::from_millis(20));
    drop((0..count).map(attempt).collect::<Vec<_>>());
}

/// Over loopback, is refused `count` times, and then makes `count` connections in turn that each carry one message.
/// It leaves one more open, which a child inherits, prints `done`, and waits for input.
pub fn brief(count: u64) {
    let connect = || TcpStream::connect(("127.0.0.1", PORT));
    (0..count).for_each(|_| _ = connect().expect_err("no server"));
    let listener = listen(16);
    let exchange = || {
        let (mut client, mut server) =
            (connect().expect("a server"), listener.accept().expect("a client").0);
        client
            .write_all(&[0; MESSAGE])
            .and_then(|()| server.read_exact(&mut [0; MESSAGE]))
            .expect("a peer");
        (client, server)
    };
    for _ in 0..count {
        let (client, mut server) = exchange();
        drop(client);
        assert_eq!(server.read(&mut [0]).expect("the end"), 0);
    }
    let (_client, _) = exchange();
    sys::fork(|| _ = sys::wait_for_input());
    println!("done");
    sys::wait_for_input();
}
