//! Decides where and as whom `--connect` logs in, from its string, a service file and libpq's variables.
//!
//! They take precedence in that order, as in libpq. Whatever asks for something that the profiler cannot do, such
//! as TLS, is refused. No message quotes a value, and nothing here implements `Debug`.

mod syntax;

use std::{
    collections::BTreeMap,
    fs,
    net::IpAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

pub const DEFAULT_PORT: u16 = 5432;

/// What becomes of one of libpq's keywords.
#[derive(Clone, Copy)]
enum Support {
    Honoured,
    /// The keyword changes nothing for a connection that lasts milliseconds and is not encrypted.
    Irrelevant,
    /// The keyword may have only these values.
    Only(&'static [&'static str]),
    /// The keyword is about encryption, which libpq uses only over TCP. There it may have only these values.
    OverTcpOnly(&'static [&'static str]),
}

/// Each keyword of libpq 18, with its environment variable if it has one.
const KEYWORDS: &[(&str, &str, Support)] = {
    use Support::*;
    &[
        ("host", "PGHOST", Honoured),
        ("hostaddr", "PGHOSTADDR", Honoured),
        ("port", "PGPORT", Honoured),
        ("dbname", "PGDATABASE", Honoured),
        ("user", "PGUSER", Honoured),
        ("password", "PGPASSWORD", Honoured),
        ("passfile", "PGPASSFILE", Honoured),
        ("service", "PGSERVICE", Honoured),
        ("options", "PGOPTIONS", Honoured),
        ("connect_timeout", "PGCONNECT_TIMEOUT", Honoured),
        ("application_name", "PGAPPNAME", Honoured),
        ("fallback_application_name", "", Irrelevant),
        ("client_encoding", "PGCLIENTENCODING", Irrelevant),
        ("keepalives", "", Irrelevant),
        ("keepalives_idle", "", Irrelevant),
        ("keepalives_interval", "", Irrelevant),
        ("keepalives_count", "", Irrelevant),
        ("tcp_user_timeout", "", Irrelevant),
        ("load_balance_hosts", "PGLOADBALANCEHOSTS", Irrelevant),
        ("max_protocol_version", "PGMAXPROTOCOLVERSION", Irrelevant),
        ("sslcompression", "PGSSLCOMPRESSION", Irrelevant),
        ("sslsni", "PGSSLSNI", Irrelevant),
        ("sslpassword", "", Irrelevant),
        ("sslkeylogfile", "", Irrelevant),
        ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", Irrelevant),
        ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", Irrelevant),
        ("krbsrvname", "PGKRBSRVNAME", Irrelevant),
        ("gsslib", "PGGSSLIB", Irrelevant),
        ("gssdelegation", "PGGSSDELEGATION", Irrelevant),
        ("sslmode", "PGSSLMODE", OverTcpOnly(&["disable", "allow", "prefer"])),
        ("requiressl", "PGREQUIRESSL", OverTcpOnly(&["0"])),
        ("sslnegotiation", "PGSSLNEGOTIATION", OverTcpOnly(&["postgres"])),
        ("sslcert", "PGSSLCERT", OverTcpOnly(&[])),
        ("sslkey", "PGSSLKEY", OverTcpOnly(&[])),
        ("sslrootcert", "PGSSLROOTCERT", OverTcpOnly(&[])),
        ("sslcrl", "PGSSLCRL", OverTcpOnly(&[])),
        ("sslcrldir", "PGSSLCRLDIR", OverTcpOnly(&[])),
        ("sslcertmode", "PGSSLCERTMODE", Only(&["disable", "allow"])),
        ("gssencmode", "PGGSSENCMODE", Only(&["disable", "prefer"])),
        ("channel_binding", "PGCHANNELBINDING", Only(&["disable", "prefer"])),
        ("target_session_attrs", "PGTARGETSESSIONATTRS", Only(&["any", "prefer-standby"])),
        ("min_protocol_version", "PGMINPROTOCOLVERSION", Only(&["3.0"])),
        ("replication", "", Only(&["0", "false", "off", "no"])),
        ("require_auth", "PGREQUIREAUTH", Only(&[])),
        ("requirepeer", "PGREQUIREPEER", Only(&[])),
        ("scram_client_key", "", Only(&[])),
        ("scram_server_key", "", Only(&[])),
        ("oauth_issuer", "", Only(&[])),
        ("oauth_client_id", "", Only(&[])),
        ("oauth_client_secret", "", Only(&[])),
        ("oauth_scope", "", Only(&[])),
    ]
};

/// Reads an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Conninfo {
    /// The places to try, in order. There is at least one.
    pub endpoints: Vec<Endpoint>,
    pub user: Option<String>,
    /// The database to ask for the names of the others.
    pub database: Option<String>,
    pub options: Option<String>,
    pub application: Option<String>,
    pub timeout: Option<Duration>,
    password: Option<String>,
    /// The contents of the password file.
    passwords: String,
    /// Why the password file is not used, if there is a reason that the user should hear.
    pub warning: Option<&'static str>,
}

#[derive(Clone, Default)]
pub struct Endpoint {
    /// A host's name, or a socket's folder. Without it and `address`, the traced server's own folder is meant.
    pub host: Option<String>,
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
}

impl Endpoint {
    /// The host to reach over TCP, unless the endpoint is a Unix socket.
    pub fn tcp_host(&self) -> Option<String> {
        let name = || self.host.clone().filter(|host| !host.starts_with(['/', '@']));
        self.address.map(|address| address.to_string()).or_else(name)
    }
}

impl Conninfo {
    pub fn new(text: &str, environment: Environment) -> Result<Self> {
        let mut values = gather(text, environment)?;
        let endpoints = endpoints(&values)?;
        let may_encrypt = endpoints.iter().any(|endpoint| endpoint.tcp_host().is_some())
            && values.get("sslmode").is_none_or(|mode| mode != "disable");
        refuse_unsupported(&values, may_encrypt)?;

        let timeout = values.get("connect_timeout").map(|seconds| seconds.trim().parse::<i32>());
        let timeout = timeout.transpose().ok().context("connect_timeout is not a whole number")?;
        let password = values.remove("password");
        let passwords = match password {
            Some(_) => Ok(String::new()),
            None => read_passwords(values.remove("passfile"), environment),
        };
        Ok(Self {
            endpoints,
            user: values.remove("user"),
            database: values.remove("dbname"),
            options: values.remove("options"),
            application: values.remove("application_name"),
            timeout: timeout.filter(|&s| s > 0).map(|seconds| Duration::from_secs(seconds as u64)),
            password,
            warning: passwords.as_ref().err().copied(),
            passwords: passwords.unwrap_or_default(),
        })
    }

    /// The password for a login. `hosts` are the names by which a password file may refer to the server.
    pub fn password(&self, hosts: &[&str], port: u16, db: &str, user: &str) -> Option<String> {
        let listed = || {
            syntax::find_password(&self.passwords, [hosts, &[&port.to_string()], &[db], &[user]])
        };
        self.password.clone().or_else(listed)
    }
}

type Values = BTreeMap<String, String>;

/// The value of each keyword that has one. An empty value overrides the next source, and then means the default.
fn gather(text: &str, environment: Environment) -> Result<Values> {
    let given = syntax::parse(text)?;
    let variables = KEYWORDS.iter().filter(|(_, variable, _)| !variable.is_empty());
    let mut values: Values = variables
        .filter_map(|&(keyword, variable, _)| Some((keyword.to_owned(), environment(variable)?)))
        .collect();
    values.extend(given.iter().cloned());
    if let Some(name) = values.get("service").filter(|name| !name.is_empty()) {
        let service = read_service(name, environment)?;
        values.extend(service.into_iter().chain(given));
    }
    ensure!(
        values.keys().all(|given| KEYWORDS.iter().any(|(keyword, ..)| keyword == given)),
        "libpq has no such keyword; the usual ones are host, port, dbname, user and password"
    );
    values.retain(|_, value| !value.is_empty());
    Ok(values)
}

fn refuse_unsupported(values: &Values, may_encrypt: bool) -> Result<()> {
    for &(keyword, variable, support) in KEYWORDS {
        let Some(value) = values.get(keyword).map(String::as_str) else { continue };
        let (allowed, advice) = match support {
            Support::Only(allowed) => (allowed, ""),
            Support::OverTcpOnly(allowed) if may_encrypt => (
                allowed,
                "; the profiler has no TLS, so leave out the host to use the server's socket",
            ),
            Support::OverTcpOnly(_) | Support::Honoured | Support::Irrelevant => continue,
        };
        let variable = if variable.is_empty() { String::new() } else { format!(" ({variable})") };
        match allowed {
            [] => bail!("{keyword}{variable} is not supported{advice}"),
            _ if allowed.contains(&value) => {}
            _ => bail!("{keyword}{variable} can only be {}{advice}", allowed.join(" or ")),
        }
    }
    Ok(())
}

fn endpoints(values: &Values) -> Result<Vec<Endpoint>> {
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|keyword| {
        values.get(keyword).map_or(Vec::new(), |list| list.split(',').map(str::trim).collect())
    });
    let count = hosts.len().max(addresses.len()).max(1);
    ensure!(
        [&hosts, &addresses].iter().all(|list| [0, count].contains(&list.len()))
            && [0, 1, count].contains(&ports.len()),
        "the lists in host, hostaddr and port differ in length"
    );
    let endpoint = |index: usize| {
        let port_index = if ports.len() == 1 { 0 } else { index };
        let [host, address, port] = [hosts.get(index), addresses.get(index), ports.get(port_index)]
            .map(|item| item.copied().filter(|item| !item.is_empty()));
        let (address, port) =
            (address.map(str::parse).transpose(), port.map(str::parse).transpose());
        Ok(Endpoint {
            host: host.map(str::to_owned),
            address: address.ok().context("hostaddr (PGHOSTADDR) is not an IP address")?,
            port: (port.ok().filter(|&port| port != Some(0)))
                .context("port (PGPORT) is not a number from 1 to 65535")?,
        })
    };
    (0..count).map(endpoint).collect()
}

fn in_home(name: &str, environment: Environment) -> Option<PathBuf> {
    let listed = || Some(nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()??.dir);
    Some(environment("HOME").map(PathBuf::from).or_else(listed)?.join(name))
}

fn read_text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn read_service(name: &str, environment: Environment) -> Result<syntax::Pairs> {
    let personal = environment("PGSERVICEFILE").map(PathBuf::from);
    let personal = personal.or_else(|| in_home(".pg_service.conf", environment));
    // The default folder is compiled into libpq. These are Debian's and Red Hat's.
    let folders = environment("PGSYSCONFDIR").map_or_else(
        || vec!["/etc/postgresql-common".to_owned(), "/etc/sysconfig/pgsql".to_owned()],
        |folder| vec![folder],
    );
    let shared = folders.iter().map(|folder| Path::new(folder).join("pg_service.conf"));
    let files = personal.into_iter().chain(shared).filter(|path| path.is_file());
    files
        .filter_map(|path| read_text(&path))
        .find_map(|file| syntax::parse_service(&file, name).transpose())
        .context("no pg_service.conf defines the service (PGSERVICE); PGSERVICEFILE can name one")?
}

fn read_passwords(named: Option<String>, environment: Environment) -> Result<String, &'static str> {
    const UNREADABLE: &str = "the password file is ignored, because it cannot be read";
    let is_named = named.is_some();
    let path = named.map(PathBuf::from).or_else(|| in_home(".pgpass", environment));
    let path = path.unwrap_or_default();
    match path.metadata() {
        Err(_) if !is_named => Ok(String::new()),
        Ok(file) if file.is_file() && file.permissions().mode() & 0o077 != 0 => {
            Err("the password file is ignored, because others have access to it; use chmod 600")
        }
        Ok(file) if file.is_file() => read_text(&path).ok_or(UNREADABLE),
        _ => Err(UNREADABLE),
    }
}

#[cfg(test)]
mod tests;
