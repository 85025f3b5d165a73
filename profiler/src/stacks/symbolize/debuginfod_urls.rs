//! Parses `DEBUGINFOD_URLS`, the list of debuginfod servers, as elfutils does.
//!
//! Besides URLs, the list can hold tags. `ima:enforcing` demands a valid signature on every file from the servers
//! that follow it, up to an `ima:ignore`. The profiler cannot verify signatures, so it leaves those servers out.
//! Downloading from them anyway would also defeat the check for gdb, which trusts the cache that both share.

use std::path::PathBuf;

use ureq::http::Uri;

#[derive(Debug, PartialEq)]
pub enum Server {
    /// The base URL of a server, and its host. Only the host is logged, because a URL can contain a password.
    Http { url: String, host: String },
    /// A `file://` URL's folder, which is laid out like a server.
    Folder(PathBuf),
}

/// Returns the servers that can be used, and a warning for each entry that is left out.
pub fn parse(list: &str) -> (Vec<Server>, Vec<String>) {
    let (mut servers, mut warnings, mut is_enforcing) = (Vec::new(), Vec::new(), false);
    for (entry, number) in list.split_whitespace().zip(1..) {
        let problem = match (entry.strip_prefix("ima:"), server(entry)) {
            (Some(policy @ ("enforcing" | "ignore")), _) => {
                is_enforcing = policy == "enforcing";
                continue;
            }
            (Some(_), _) => "the only tags are ima:enforcing and ima:ignore",
            (None, None) => "it is not an http, https or file URL",
            (None, Some(_)) if is_enforcing => {
                "it follows ima:enforcing, and the profiler cannot verify signatures; fetch the files with \
                 `debuginfod-find debuginfo PROGRAM` as the same user, or remove the tag to accept them unverified"
            }
            (None, Some(server)) => {
                servers.extend((!servers.contains(&server)).then_some(server));
                continue;
            }
        };
        warnings.push(format!("entry {number} of DEBUGINFOD_URLS is not used, because {problem}"));
    }
    (servers, warnings)
}

fn server(entry: &str) -> Option<Server> {
    // elfutils passes each URL to curl, which takes one without a scheme for HTTP.
    let (scheme, rest) = entry.split_once("://").unwrap_or(("http", entry));
    match &*scheme.to_ascii_lowercase() {
        "file" => rest.starts_with('/').then(|| Server::Folder(rest.into())),
        scheme @ ("http" | "https") => {
            let url = format!("{scheme}://{}", rest.trim_end_matches('/'));
            let host = url.parse::<Uri>().ok()?.host().filter(|host| !host.is_empty())?.to_owned();
            Some(Server::Http { url, host })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn http(url: &str, host: &str) -> Server {
        Server::Http { url: url.to_owned(), host: host.to_owned() }
    }

    #[test]
    fn servers_that_need_signatures_are_left_out_until_the_next_known_tag() {
        let (servers, warnings) =
            parse("http://a ima:enforcing https://b/ ima:typo http://c ima:ignore http://d");
        assert_eq!(servers, [http("http://a", "a"), http("http://d", "d")]);
        let causes = [
            "3 of DEBUGINFOD_URLS is not used, because it follows ima:enforcing",
            "only tags",
            "entry 5",
        ];
        assert!(
            warnings.len() == 3
                && warnings.iter().zip(causes).all(|(it, cause)| it.contains(cause)),
            "{warnings:?}"
        );
    }

    #[test]
    fn each_form_of_url_is_read_once_and_no_password_is_shown() {
        let (servers, warnings) =
            parse("a:8002 http://a:8002/\nHTTPS://me:secret@b/v1.0 file:///srv ftp://me:secret@c");
        let expected = [
            http("http://a:8002", "a"),
            http("https://me:secret@b/v1.0", "b"),
            Server::Folder("/srv".into()),
        ];
        assert_eq!(servers, expected);
        assert!(warnings.len() == 1 && !warnings[0].contains("secret"));
    }

    #[test]
    fn fuzz_no_server_is_used_under_enforcement() {
        crate::fuzz::run(&["https://me:pw@a.b:1/c ima:ignore file:///d e"], 1, |bytes| {
            let list = String::from_utf8_lossy(bytes);
            assert!(
                list.contains("ima:ignore") || parse(&format!("ima:enforcing {list}")).0.is_empty()
            );
            !parse(&list).0.is_empty()
        });
    }
}
