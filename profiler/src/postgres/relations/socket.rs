//! Opens the socket through which `--connect` talks to a server.

use std::{
    ffi::OsStr,
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixStream},
        },
    },
    path::Path,
};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    conninfo::{DEFAULT_PORT, Endpoint},
    owner::{self, Owner},
};

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub struct Socket {
    pub stream: Box<dyn Stream>,
    /// Whether the kernel says that the traced postmaster listens at the other end.
    pub is_direct: bool,
    /// The names by which a password file may refer to the server.
    pub hosts: Vec<String>,
    pub port: u16,
}

const CANNOT_CONNECT: &str = "cannot connect";

/// Connects to an endpoint. A Unix socket that the user has named is opened as the server's owner only if
/// `is_for_owner`, and only if that works. The server's own socket is always opened as its owner.
pub async fn open(endpoint: &Endpoint, postmaster: u32, is_for_owner: bool) -> Result<Socket> {
    let port = endpoint.port.unwrap_or(DEFAULT_PORT);
    if let Some(host) = endpoint.tcp_host() {
        let stream = tokio::net::TcpStream::connect((host.as_str(), port)).await;
        let hosts = vec![endpoint.host.clone().unwrap_or(host)];
        let stream = Box::new(stream.context(CANNOT_CONNECT)?);
        return Ok(Socket { stream, is_direct: false, hosts, port });
    }

    let (stream, folder, port) = match &endpoint.host {
        None => open_own(postmaster, endpoint.port)?,
        Some(folder) => {
            let open = || {
                connect(Path::new(folder), port, |path| UnixStream::connect(path))
                    .context(CANNOT_CONNECT)
            };
            let as_owner = is_for_owner.then(|| Owner::of(postmaster)?.act(|_| open()));
            (as_owner.and_then(Result::ok).map_or_else(open, Ok)?, folder.clone(), port)
        }
    };
    stream.set_nonblocking(true)?;
    let stream = tokio::net::UnixStream::from_std(stream)?;
    let is_direct = stream.peer_cred()?.pid() == Some(postmaster as i32);
    // Nothing, and above all no password, is sent to a program that the user did not name.
    ensure!(
        is_direct || endpoint.host.is_some() || endpoint.port.is_some(),
        "another program listens on the socket that the server's postmaster.pid names"
    );
    let hosts = vec![folder, "localhost".to_owned()];
    Ok(Socket { stream: Box::new(stream), is_direct, hosts, port })
}

/// Connects to the socket that the server's `postmaster.pid` names, or to one for another port in the same folder.
fn open_own(postmaster: u32, port: Option<u16>) -> Result<(UnixStream, String, u16)> {
    Owner::of(postmaster)?.act(|folders| {
        let file = folders.read("postmaster.pid").context("cannot read postmaster.pid")?;
        let (folder, own_port) =
            owner::parse_pid_file(&file).context("postmaster.pid names no socket")?;
        ensure!(
            !folder.as_os_str().is_empty(),
            "the server has no Unix socket; give --connect a host"
        );
        let port = port.unwrap_or(own_port);
        let stream = connect(folder, port, |path| {
            let found = folders.find(path)?;
            UnixStream::connect(owner::path_of(&found))
        });
        Ok((stream.context(CANNOT_CONNECT)?, folder.to_string_lossy().into_owned(), port))
    })
}

/// Connects to PostgreSQL's socket in a folder. A folder that starts with `@` is in the abstract namespace.
fn connect(
    folder: &Path,
    port: u16,
    by_path: impl Fn(&Path) -> io::Result<UnixStream>,
) -> io::Result<UnixStream> {
    let path = [folder.as_os_str().as_bytes(), format!("/.s.PGSQL.{port}").as_bytes()].concat();
    match path.strip_prefix(b"@") {
        Some(name) => UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?),
        None => by_path(Path::new(OsStr::from_bytes(&path))),
    }
}
