//! The HTTP server of `watch`. This module accepts connections, and [`routes`] answers the
//! requests.
//!
//! The server has a thread of its own and fixed limits, so that no client can delay the capture or
//! raise its overhead much.

mod access;
mod page;
mod rate_limit;
mod routes;

use std::{
    cell::Cell, collections::VecDeque, convert::Infallible, net::SocketAddr, rc::Rc, sync::Arc,
    thread, time::Duration,
};

use anyhow::{Context, Result};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::{self, JoinHandle, LocalSet},
    time::sleep,
};

pub use self::{access::Token, page::Served};
use self::{
    rate_limit::{Rate, RateLimit},
    routes::Routes,
};
use super::published::Published;

/// The most open HTTP connections. A new one beyond this closes the oldest, so that idle connections cannot
/// lock a scraper out. Connections that are waiting for a pprof profile are closed last.
const MAX_CONNECTIONS: usize = 32;
/// How fast HTTP connections are accepted. The rest wait in the kernel's queue, at no cost to the profiler.
const CONNECTION_RATE: Rate = Rate { per_second: 50.0, burst: 2000.0 };
const MAX_REQUEST_BYTES: usize = 8192;
/// The time allowed for an HTTP request and its response, not counting the time to collect a pprof profile.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Starts the server, which runs until the process ends. Returns the address that it listens on, in
/// which a port of 0 is replaced by the one that the kernel chose.
pub fn start(
    address: SocketAddr,
    published: Arc<Published>,
    served: Option<Served>,
) -> Result<SocketAddr> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    let listen = || {
        let (_inside, socket) = (
            runtime.enter(),
            if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?,
        );
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    };
    let listener = listen().with_context(|| {
        format!("cannot listen on {address} (--listen takes another address, or off)")
    })?;
    let address = listener.local_addr()?;
    let serve = move || {
        crate::machine::priority::lower();
        LocalSet::new()
            .block_on(&runtime, accept(listener, Rc::new(Routes::new(published, served))))
    };
    thread::Builder::new()
        .name("http".to_owned())
        .spawn(serve)
        .context("cannot start the HTTP server")?;
    Ok(address)
}

/// The time that an HTTP connection gets beyond the request timeout: the length of the pprof
/// profile it asked for.
type ExtraTime = Rc<Cell<Duration>>;

async fn accept(listener: TcpListener, routes: Rc<Routes>) {
    let (rate, mut open) =
        (RateLimit::new(CONNECTION_RATE), VecDeque::<(JoinHandle<()>, ExtraTime)>::new());
    loop {
        let accepted = if rate.allows() { listener.accept().await.ok() } else { None };
        let Some((stream, _)) = accepted else {
            sleep(Duration::from_millis(200)).await;
            continue;
        };
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let oldest = open.iter().position(|(_, extra_time)| extra_time.get().is_zero());
            open.remove(oldest.unwrap_or(0)).into_iter().for_each(|(task, _)| task.abort());
        }
        let extra_time = ExtraTime::default();
        open.push_back((
            task::spawn_local(serve(stream, Rc::clone(&routes), Rc::clone(&extra_time))),
            extra_time,
        ));
        // Yielding lets an HTTP request that has fully arrived be answered before later connections
        // cause its connection to be closed.
        task::yield_now().await;
    }
}

/// Serves one request and closes the connection, so that the limits on connections also limit
/// requests.
async fn serve(stream: TcpStream, routes: Rc<Routes>, extra_time: ExtraTime) {
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(routes.answer(request, &extra_time).await)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let deadline = async {
        sleep(REQUEST_TIMEOUT).await;
        sleep(extra_time.get()).await;
    };
    tokio::select! {
        _ = connection => {}
        () = deadline => {}
    }
}
