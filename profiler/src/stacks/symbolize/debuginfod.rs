//! Downloads debug files from debuginfod servers, and caches them on disk.
//!
//! Only the servers that `DEBUGINFOD_URLS` names are contacted. Without that variable, nothing is
//! downloaded and the cache is not read.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;

/// The size, in bytes, of the largest debug file that is downloaded.
const MAX_BYTES: u64 = 2 << 30;
/// How long a debuginfod server may take to accept a connection, and then to start its response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the whole download of a debug file may take.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(90);

/// A client for the debuginfod servers that the environment names.
pub struct Debuginfod {
    /// The base URLs of the debuginfod servers. A server that fails is removed, so that it is not
    /// asked again.
    urls: Vec<String>,
    /// The folder of downloaded debug files. It has the layout that elfutils uses, so gdb and perf share it.
    cache: Option<PathBuf>,
}

impl Debuginfod {
    pub fn from_environment() -> Self {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let urls: Vec<_> =
            urls.split_whitespace().map(|url| url.trim_end_matches('/').to_owned()).collect();
        let caches = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = env::var_os("DEBUGINFOD_CACHE_PATH").map(PathBuf::from);
        let cache = cache.or(caches.map(|caches| caches.join("debuginfod_client")));
        Self { cache: cache.filter(|_| !urls.is_empty()), urls }
    }

    /// Returns the path of the debug file with this build id, and downloads it first if it is not cached.
    pub fn fetch(&mut self, build_id: &str) -> Option<PathBuf> {
        let folder = self.cache.as_ref()?.join(build_id);
        let path = folder.join("debuginfo");
        let is_cached = || fs::metadata(&path).is_ok_and(|file| file.len() != 0);
        self.urls.retain(|server| {
            let url = format!("{server}/buildid/{build_id}/debuginfo");
            let result = if is_cached() { Ok(()) } else { download(&url, &folder, &path) };
            // Only the debuginfod server's host is logged, because its URL can contain a password.
            let host = server
                .rsplit(['@', '/'])
                .find(|part| part.contains(['.', ':']))
                .unwrap_or_default();
            result
                .inspect_err(|error| {
                    log::warn!("a download from debuginfod at {host} failed, so that server is not asked again: {error:#}")
                })
                .is_ok()
        });
        is_cached().then_some(path)
    }
}

/// Downloads a URL to `path`, through a temporary file in `folder`. If the server does not have the
/// file, nothing is written and the result is still `Ok`.
fn download(url: &str, folder: &Path, path: &Path) -> Result<()> {
    let request = ureq::get(url)
        .config()
        .timeout_connect(Some(RESPONSE_TIMEOUT))
        .timeout_recv_response(Some(RESPONSE_TIMEOUT))
        .timeout_global(Some(DOWNLOAD_TIMEOUT));
    let mut body = match request.build().call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(()),
        response => response?.into_body(),
    };
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut body.with_config().limit(MAX_BYTES).reader(), &mut file)?;
    file.persist(path)?;
    Ok(())
}
