//! Downloads debug files from debuginfod servers, and caches them on disk.
//!
//! Only the servers that `DEBUGINFOD_URLS` names are contacted. Without that variable, nothing is
//! downloaded and the cache is not read.

use std::{
    env, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;

use super::debuginfod_urls::{self, Server};

/// The size, in bytes, of the largest debug file that is downloaded, unless `DEBUGINFOD_MAXSIZE` sets one.
const MAX_BYTES: u64 = 2 << 30;
/// How long a debuginfod server may take to accept a connection, and then to start its response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the whole download of a debug file may take, unless `DEBUGINFOD_MAXTIME` says.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(90);

/// A client for the debuginfod servers that the environment names.
pub struct Debuginfod {
    /// The servers to ask. One that fails is removed, so that it is not asked again.
    servers: Vec<Server>,
    /// Why some entries of `DEBUGINFOD_URLS` are not used. This is logged when a download is first needed.
    warnings: Vec<String>,
    /// The folder of downloaded debug files. It has the layout that elfutils uses, so gdb and perf share it.
    cache: Option<PathBuf>,
    max_bytes: u64,
    timeout: Duration,
}

impl Debuginfod {
    pub fn from_environment() -> Self {
        // As in elfutils, an empty variable counts as unset, and so does a limit of zero.
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let limit = |name| variable(name)?.to_str()?.parse().ok().filter(|&limit: &u64| limit != 0);
        let list = variable("DEBUGINFOD_URLS");
        let (servers, warnings) =
            debuginfod_urls::parse(&list.clone().unwrap_or_default().to_string_lossy());
        let in_home = |name| Some(env::home_dir()?.join(name));
        let caches = || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| in_home(".cache"));
        let cache = (variable("DEBUGINFOD_CACHE_PATH").map(PathBuf::from))
            .or_else(|| in_home(".debuginfod_client_cache").filter(|older| older.exists()))
            .or_else(|| Some(caches()?.join("debuginfod_client")));
        Self {
            servers,
            warnings,
            cache: list.and(cache),
            max_bytes: limit("DEBUGINFOD_MAXSIZE").unwrap_or(MAX_BYTES),
            timeout: limit("DEBUGINFOD_MAXTIME").map_or(DOWNLOAD_TIMEOUT, |seconds| {
                Duration::from_secs(seconds.min(u32::MAX.into()))
            }),
        }
    }

    /// Returns the path of the debug file with this build id, and downloads it first if it is not cached.
    pub fn fetch(&mut self, build_id: &str) -> Option<PathBuf> {
        let folder = self.cache.as_ref()?.join(build_id);
        let (path, route) = (folder.join("debuginfo"), format!("buildid/{build_id}/debuginfo"));
        // An empty file in the cache is elfutils' record of a failed search.
        let existing = |path: &Path| {
            fs::metadata(path).is_ok_and(|file| file.len() != 0).then(|| path.to_owned())
        };
        let mut found = existing(&path);
        if found.is_none() {
            self.warnings.drain(..).for_each(|warning| log::warn!("{warning}"));
        }
        let limits = (self.max_bytes, self.timeout);
        self.servers.retain(|server| match server {
            _ if found.is_some() => true,
            Server::Folder(folder) => {
                found = existing(&folder.join(&route));
                true
            }
            Server::Http { url, host } => download(&format!("{url}/{route}"), &folder, &path, limits)
                .map(|()| found = existing(&path))
                .inspect_err(|error| {
                    log::warn!("a download from debuginfod at {host} failed, so that server is not asked again: {error:#}")
                })
                .is_ok(),
        });
        found
    }
}

/// Downloads a URL to `path`, through a temporary file in `folder`. If the server does not have the
/// file, or the file is too large, nothing is written and the result is still `Ok`.
fn download(
    url: &str,
    folder: &Path,
    path: &Path,
    (max_bytes, timeout): (u64, Duration),
) -> Result<()> {
    let request = ureq::get(url)
        .config()
        .timeout_connect(Some(RESPONSE_TIMEOUT))
        .timeout_recv_response(Some(RESPONSE_TIMEOUT))
        .timeout_global(Some(timeout));
    let body = match request.build().call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(()),
        response => response?.into_body(),
    };
    if body.content_length().is_none_or(|length| length <= max_bytes) {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        if io::copy(&mut body.into_reader().take(max_bytes.saturating_add(1)), &mut file)?
            <= max_bytes
        {
            file.persist(path)?;
            return Ok(());
        }
    }
    log::warn!(
        "a debug file of more than {max_bytes} bytes is not downloaded; raise DEBUGINFOD_MAXSIZE"
    );
    Ok(())
}
