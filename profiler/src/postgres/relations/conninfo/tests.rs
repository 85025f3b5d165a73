use super::*;

/// Resolves a string in an environment that has only these variables, and an empty home folder by default.
fn resolve(text: &str, variables: &[(&str, &str)]) -> Result<Conninfo> {
    let variables =
        [variables, &[("HOME", "/nonexistent"), ("PGSYSCONFDIR", "/nonexistent")]].concat();
    Conninfo::new(text, &|name| Some(variables.iter().find(|(it, _)| *it == name)?.1.to_owned()))
}

#[test]
fn the_string_overrides_the_service_which_overrides_the_variables() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join(".pg_service.conf"), "[s]\nuser=service\ndbname=service\n").unwrap();
    let variables = [
        ("HOME", home.path().to_str().unwrap()),
        ("PGSERVICE", "s"),
        ("PGUSER", "variable"),
        ("PGDATABASE", "variable"),
        ("PGOPTIONS", "variable"),
        ("PGHOST", "variable"),
    ];
    let found = resolve("user=string host=''", &variables).unwrap();
    assert_eq!(
        [found.user, found.database, found.options].map(Option::unwrap),
        ["string", "service", "variable"]
    );
    assert_eq!(found.endpoints[0].host, None);
}

#[test]
fn hosts_pair_with_their_addresses_and_ports() {
    let found = resolve("host=/run,a,b hostaddr=,,::1 port=1,,3", &[]).unwrap().endpoints;
    let found: Vec<_> = found.iter().map(|it| (it.tcp_host(), it.port)).collect();
    assert_eq!(found, [(None, Some(1)), (Some("a".into()), None), (Some("::1".into()), Some(3))]);
}

#[test]
fn what_cannot_be_honoured_is_refused_without_quoting_it() {
    for (text, variables, expected) in [
        ("host=secret sslmode=require", &[][..], "no TLS"),
        ("host=secret", &[("PGSSLMODE", "verify-full")], "PGSSLMODE"),
        ("host=a sslrootcert=secret", &[], "sslrootcert"),
        ("channel_binding=require", &[], "disable or prefer"),
        ("", &[("PGREQUIREPEER", "secret")], "PGREQUIREPEER"),
        ("password=a secret=b", &[], "no such keyword"),
        ("service=secret", &[], "pg_service.conf"),
        ("postgresql://a:secret/b", &[], "port"),
        ("host=a,b,c port=1,2", &[], "length"),
        ("hostaddr=secret", &[], "IP address"),
        ("connect_timeout=secret", &[], "connect_timeout"),
    ] {
        let message = format!("{:#}", resolve(text, variables).err().unwrap());
        assert!(message.contains(expected) && !message.contains("secret"), "{text}: {message}");
    }
    // libpq does not encrypt a Unix socket, whatever the mode.
    assert!(resolve("host=/run", &[("PGSSLMODE", "require")]).is_ok());
}

#[test]
fn a_password_file_that_others_can_read_is_ignored_with_a_warning() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join(".pgpass");
    fs::write(&file, "localhost:1:*:u:listed\n").unwrap();
    let find = |mode, text| {
        fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
        let found = resolve(text, &[("HOME", home.path().to_str().unwrap())]).unwrap();
        (found.password(&["localhost"], 1, "d", "u"), found.warning.is_some())
    };
    assert_eq!(find(0o600, ""), (Some("listed".into()), false));
    assert_eq!(find(0o600, "password=given"), (Some("given".into()), false));
    assert_eq!(find(0o640, ""), (None, true));
}
