//! Takes connections, on a thread of its own and within fixed limits, so that no client can hold up
//! the capture or make it dearer.

mod routes;

use std::{
    cell::Cell,
    collections::VecDeque,
    convert::Infallible,
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::{self, JoinHandle, LocalSet},
    time::sleep,
};

use self::routes::Routes;
use super::Published;

/// One more closes the oldest, so that idle ones cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 32;
/// A second, and at once. The rest wait in the kernel, which costs nothing.
const CONNECTION_RATE: [f64; 2] = [50.0, 2000.0];
const MAX_REQUEST_BYTES: usize = 8192;
/// For a request and its response, besides the time that a profile takes.
const PATIENCE: Duration = Duration::from_secs(10);

/// Allows so many things a second, and a burst.
struct Rate {
    limits: [f64; 2],
    left: Cell<(f64, Instant)>,
}

impl Rate {
    fn new(limits: [f64; 2]) -> Self {
        Self { limits, left: Cell::new((limits[1], Instant::now())) }
    }

    fn allows(&self) -> bool {
        let ((left, then), now) = (self.left.get(), Instant::now());
        let left = (left + (now - then).as_secs_f64() * self.limits[0]).min(self.limits[1]);
        self.left.set((if left >= 1.0 { left - 1.0 } else { left }, now));
        left >= 1.0
    }
}

/// Serves until the process ends. Returns the address, whose port may have been left to the kernel.
pub fn start(address: SocketAddr, published: Arc<Published>) -> Result<SocketAddr> {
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
        LocalSet::new().block_on(&runtime, accept(listener, Rc::new(Routes::new(published))))
    };
    thread::Builder::new()
        .name("http".to_owned())
        .spawn(serve)
        .context("cannot start the server")?;
    Ok(address)
}

/// How long a connection's request rightly takes.
type Allowance = Rc<Cell<Duration>>;

async fn accept(listener: TcpListener, routes: Rc<Routes>) {
    let (rate, mut open) =
        (Rate::new(CONNECTION_RATE), VecDeque::<(JoinHandle<()>, Allowance)>::new());
    loop {
        let accepted = if rate.allows() { listener.accept().await.ok() } else { None };
        let Some((stream, _)) = accepted else {
            sleep(Duration::from_millis(200)).await;
            continue;
        };
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let oldest = open.iter().position(|(_, allowance)| allowance.get().is_zero());
            open.remove(oldest.unwrap_or(0)).into_iter().for_each(|(task, _)| task.abort());
        }
        let allowance = Allowance::default();
        open.push_back((
            task::spawn_local(serve(stream, Rc::clone(&routes), Rc::clone(&allowance))),
            allowance,
        ));
        // A request that has arrived whole is answered before later ones can push it out.
        task::yield_now().await;
    }
}

/// One request to a connection, so that the limit on those is one on requests too.
async fn serve(stream: TcpStream, routes: Rc<Routes>, allowance: Allowance) {
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(routes.answer(request, &allowance).await)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let deadline = async {
        sleep(PATIENCE).await;
        sleep(allowance.get()).await;
    };
    tokio::select! {
        _ = connection => {}
        () = deadline => {}
    }
}
